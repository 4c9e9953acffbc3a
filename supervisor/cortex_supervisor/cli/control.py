"""`restart`, `stop` and `reload`. Each waits for its result."""

from pathlib import Path

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import config_option, examples, json_option
from cortex_supervisor.cli.terminal import Progress, report

_UNCHANGED = "No setting has changed. Any token or certificate files have been read again."
_DATA_DIR = "cortex.dataDir"


@click.command(epilog=examples("restart", "restart --daemon"))
@config_option
@click.option("--daemon", "whole", is_flag=True, help="Have the installed version take over from the running daemon.")
@json_option
def restart(config: Path | None, whole: bool, as_json: bool) -> None:
    """Restart Cortex safely, or the daemon too.

    The daemon stays, and holds requests meanwhile. This also ends the failed state. With --daemon, no connection is
    refused, and if the installed version cannot start, the running one serves on.
    """
    if whole:
        from cortex_supervisor.launch.replace import replace

        with Progress("Replacing the daemon"):
            answer = replace(config)
    else:
        with Progress("Restarting Cortex"):
            answer = client.connect(client.layout_of(config)).post("restart")
    report(answer, str(answer["message"]), as_json=as_json)


@click.command(epilog=examples("stop"))
@config_option
@json_option
def stop(config: Path | None, as_json: bool) -> None:
    """Stop the daemon and its Cortex safely.

    Waits until the daemon has gone, and says how many writes are still queued. With no daemon, says so and exits 0.
    """
    from cortex_supervisor.launch import stop as stopping

    layout = client.layout_of(config)
    with Progress("Stopping"):
        outcome = stopping.stop(config)
    report(outcome, stopping.describe(outcome, layout), as_json=as_json)


@click.command(epilog=examples("reload"))
@config_option
@json_option
def reload(config: Path | None, as_json: bool) -> None:
    """Have the daemon read its settings again.

    Names the keys that changed, and those that need a restart. If the settings are wrong, the old ones stay.
    """
    with Progress("Reloading"):
        answer = client.connect(client.layout_of(config)).post("reload")
    cortex, daemon = answer["needCortexRestart"], answer["needDaemonRestart"]
    groups = {
        "Now in force": [key for key in answer["changed"] if key not in cortex + daemon],
        "In force after `cortex-supervisor restart`": cortex,
        "In force after `cortex-supervisor restart --daemon`": [key for key in daemon if key != _DATA_DIR],
        "In force once the daemon is stopped and started again": [key for key in daemon if key == _DATA_DIR],
    }
    lines = [f"{heading}: {', '.join(keys)}" for heading, keys in groups.items() if keys]
    report(answer, "\n".join(lines) or _UNCHANGED, as_json=as_json)
