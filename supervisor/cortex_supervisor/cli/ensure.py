"""`ensure` and `exec`: for whatever starts an agent."""

import os
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

import click

from cortex_supervisor.cli.common import SECONDS, config_option, examples, json_option
from cortex_supervisor.cli.terminal import Progress, report, say
from cortex_supervisor.launch.drift import mayros_notes
from cortex_supervisor.launch.start import TIMEOUT, find_or_start

_timeout_option = click.option(
    "--timeout", type=SECONDS, default=TIMEOUT, help=f"Give up after this long. Default: {TIMEOUT:g}."
)


@click.command(epilog=examples("ensure", "ensure --config project.json5 --timeout 10"))
@config_option
@_timeout_option
@json_option
def ensure(config: Path | None, timeout: float, as_json: bool) -> None:
    """Start the daemon unless it runs, and print its URL.

    Waits until it serves, and after 3 s says what it waits for. If a systemd unit is installed for the same data
    folder, starts that unit; otherwise the daemon goes into the background. If the start fails, prints the reason and
    exits with the daemon's code.
    """
    url = _ensure(config, timeout)
    report({"url": url}, url, as_json=as_json)


@click.command(
    "exec",
    context_settings={"allow_interspersed_args": False},
    epilog=examples("exec -- python agent.py", "exec -- sh -c 'curl $CORTEX_URL/api/v1/health'"),
)
@config_option
@_timeout_option
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def execute(config: Path | None, timeout: float, command: tuple[str, ...]) -> None:
    """Do as ensure does, then become COMMAND.

    COMMAND gets CORTEX_URL, CORTEX_HOST and CORTEX_PORT. The daemon outlives it. Exits 127 if there is no such
    command, and 126 if it cannot be run.
    """
    if not command[0]:
        raise click.UsageError("the command's name is empty")
    url = _ensure(config, timeout)
    address = urlsplit(url)
    variables = {"CORTEX_URL": url, "CORTEX_HOST": str(address.hostname), "CORTEX_PORT": str(address.port)}
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | variables)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}", err=True)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _ensure(config: Path | None, timeout: float) -> str:
    with Progress("Waiting for the daemon"):
        url, notes = find_or_start(config, timeout, lambda why: say(f"waiting for the daemon: {why}.", err=True))
    for note in (*notes, *mayros_notes(config)):
        say(f"note: {note}", err=True)
    return url
