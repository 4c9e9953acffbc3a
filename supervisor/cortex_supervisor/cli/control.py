"""`restart`, `stop` and `reload`. Each waits for its result."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from cortex_supervisor import client, stopping
from cortex_supervisor.cli.common import config_option, examples, json_option
from cortex_supervisor.cli.terminal import report
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout

_POLL = 0.02


@click.command(epilog=examples("restart", "restart --daemon"))
@config_option
@click.option("--daemon", "whole", is_flag=True, help="Have the installed version take over from the running daemon.")
@json_option
def restart(config: Path | None, whole: bool, as_json: bool) -> None:
    """Restart Cortex safely, or the daemon too.

    The daemon stays, and holds requests meanwhile. This also ends the failed state. With --daemon, no connection is
    refused, and if the installed version cannot start, the running one serves on.
    """
    layout = client.layout_of(config)
    daemon = client.connect(layout)
    answer = _replace(daemon, layout) if whole else daemon.post("restart")
    report(answer, answer["message"], as_json=as_json)


def _replace(old: client.Daemon, layout: Layout) -> dict[str, Any]:
    pid, version = old.status["pid"], old.status["version"]
    if client.exchange("GET", f"{old.url}/_supervisor/handover", client.TIMEOUT)[0] == 404:
        raise SupervisorError(
            f"the running daemon ({version}) cannot hand over. This once, run `cortex-supervisor stop` and then "
            "`cortex-supervisor ensure`, or `systemctl restart` its unit. No write is lost, but connections are "
            "refused for a moment."
        )
    deadline = old.post("handover", {"python": sys.executable})["withinSeconds"] + time.monotonic()
    while _is_alive(pid) and time.monotonic() < deadline:
        with suppress(SupervisorError):  # It answers nothing while it starts.
            if (new := client.find(layout)) and new.token != old.token and new.status["ready"]:
                now = new.status["version"]
                message = f"Version {now} has taken over from {version} (PID {pid}), and is {new.status['status']}."
                return {"message": message, "from": version, "to": now, "pid": pid}
        time.sleep(_POLL)
    what = "is not serving yet" if _is_alive(pid) else "ended before the installed version served"
    raise SupervisorError(
        f"the daemon (PID {pid}) {what}. Accepted writes are in its journal. "
        "See `cortex-supervisor logs`, and start it with `cortex-supervisor ensure`."
    )


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@click.command(epilog=examples("stop"))
@config_option
@json_option
def stop(config: Path | None, as_json: bool) -> None:
    """Stop the daemon and its Cortex safely.

    Waits until the daemon has gone, and says how many writes are still queued. With no daemon, says so and exits 0.
    """
    layout = client.layout_of(config)
    outcome = stopping.stop(config)
    report(outcome, stopping.describe(outcome, layout), as_json=as_json)


@click.command(epilog=examples("reload"))
@config_option
@json_option
def reload(config: Path | None, as_json: bool) -> None:
    """Have the daemon read its settings again.

    Names the keys that changed, and those that need a restart. If the settings are wrong, the old ones stay.
    """
    answer = client.connect(client.layout_of(config)).post("reload")
    cortex, daemon = answer["needCortexRestart"], answer["needDaemonRestart"]
    groups = {
        "Now in force": [key for key in answer["changed"] if key not in cortex + daemon],
        "In force after `cortex-supervisor restart`": cortex,
        "In force once the daemon is stopped and started again": daemon,
    }
    lines = [f"{heading}: {', '.join(keys)}" for heading, keys in groups.items() if keys]
    report(answer, "\n".join(lines) or "Nothing has changed.", as_json=as_json)
