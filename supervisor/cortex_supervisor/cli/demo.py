"""`demo`: the daemon on throwaway data, with things to try."""

import json
import os
import shlex
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from cortex_supervisor.cli.common import FILE, PROGRAM, examples, scratch_folder
from cortex_supervisor.cli.terminal import Progress, say
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.layers import PREFIX, Values, merge

_TRIPLE = {"subject": "demo:sky", "predicate": "demo:colour", "object": "blue"}


@click.command(epilog=examples("demo"))
@click.option("--config", type=FILE, metavar="FILE", help="Settings to try out. Their address and data are not used.")
def demo(config: Path | None) -> None:
    """Try it out, on throwaway data and free ports.

    Uses the real Cortex if it is installed, and a stand-in otherwise. Your own settings and data are left alone,
    and Ctrl-C removes everything.
    """
    from cortex_supervisor import daemon, standin
    from cortex_supervisor.cortex.binary import locate

    with scratch_folder("cortex-demo-") as folder, ExitStack() as starting:
        hidden = _hide_own_settings(folder)
        wanted = _read_settings(config) if config else {}
        wanted.get("supervisor", {}).pop("upstreamPort", None)
        configured = wanted.get("cortex", {}).get("binaryPath")
        if binary := locate(Path(configured) if configured else None):
            which = f"the real Cortex ({binary})"
        else:
            binary = standin.install(folder / "stand-in")
            which = "a stand-in for Cortex, as the real one is not installed"
        settings = folder / "settings.json5"
        settings.write_text(json.dumps(merge([wanted, _throwaway_settings(folder, binary)]), indent=2))
        say(f"Starting the demo on {which}.")
        starting.enter_context(Progress("Starting"))

        def announce(url: str) -> None:
            # To the daemon SIGHUP means reload. Here it means that the terminal has closed.
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
            starting.close()
            say(_things_to_try(url, settings, hidden))

        daemon.run(settings, {}, log_file=Layout(folder / "data").log, on_ready=announce, replaceable=False)
    say("The demo has stopped, and its data is removed.")


def _hide_own_settings(folder: Path) -> list[str]:
    """Returns the variables that were hidden."""
    hidden = [name for name in os.environ if name.startswith(PREFIX)]
    for name in hidden:
        del os.environ[name]
    nothing = folder / "mayros.json"
    nothing.write_text("{}")
    os.environ["MAYROS_CONFIG_PATH"] = str(nothing)
    os.environ["XDG_STATE_HOME"] = str(folder / "state")
    return hidden


def _read_settings(config: Path) -> Values:
    from cortex_supervisor.settings.documents import read_text
    from cortex_supervisor.settings.layers import file_layer
    from cortex_supervisor.settings.load import load

    file = load(config).file or config  # Loading reports faults against the user's file, not our copy of it.
    return file_layer(file, read_text(file)).values


def _throwaway_settings(folder: Path, binary: Path) -> Values:
    from cortex_supervisor.settings.models import Supervisor

    # Through a script of ours, an `update` cannot replace the user's binary, and one kill command works every time.
    script = folder / "aingle-cortex"
    note_pid = f'[ "$1" = --version ] || echo $$ > {shlex.quote(str(folder / "cortex.pid"))}'
    script.write_text(f'#!/bin/sh\n{note_pid}\nexec {shlex.quote(str(binary))} "$@"\n')
    script.chmod(0o700)
    with ExitStack() as held:
        port, upstream, spare = (
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)
        )
    # Unset, `upstreamPort` hides the demo's Cortex, but would have it attach to one that runs on the default port.
    fixed = {"upstreamPort": upstream}
    with suppress(OSError), socket.create_server(("127.0.0.1", Supervisor().upstream_port)):
        fixed = {}
    return {
        "cortex": {"host": "127.0.0.1", "port": port, "dataDir": str(folder / "data"), "binaryPath": str(script)},
        "supervisor": {**fixed, "sparePort": spare, "backup": {"folder": None}},
    }


def _things_to_try(url: str, settings: Path, hidden: list[str]) -> str:
    curl = "curl -w '\\n'"
    if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        curl += " --noproxy '*'"
    # In full, as the other terminal may have another PATH.
    script = Path(sys.argv[0]).absolute()
    program = [str(script)] if script.name == PROGRAM else [sys.executable, "-m", "cortex_supervisor"]
    unset = ["env", *(word for name in hidden for word in ("-u", name))] if hidden else []
    pid = f"$(cat {shlex.quote(str(settings.with_name('cortex.pid')))})"
    read = f"{curl} -D - '{url}/api/v1/triples?subject={_TRIPLE['subject']}'"
    return f"""
Serving at {url}. Try these in another terminal.

1. Write a triple.
  {curl} {url}/api/v1/triples -H 'Content-Type: application/json' -d '{json.dumps(_TRIPLE)}'

2. Freeze Cortex, and read the triple. It comes from the archive, as X-Cortex-Fallback says.
  kill -STOP {pid}
  {read}

3. Delete Cortex's graph, and kill it. The next Cortex has the triple again, and this read insists on its answer.
  rm -r {shlex.quote(str(Layout(settings.with_name("data")).database))}; kill -9 {pid}
  {read} -H 'X-Cortex-Fallback: off'

4. See what happened. With `logs` in place of `status`, you get the daemon's log.
  {shlex.join([*unset, *program, "status", "--config", str(settings)])}

The dashboard is at {url}/_supervisor/
Ctrl-C stops the demo and removes its data.
"""
