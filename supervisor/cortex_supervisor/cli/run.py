"""`run`: the daemon, in the foreground."""

import signal
from pathlib import Path

import click

from cortex_supervisor.cli.common import FILE, config_option, examples

_KEYS = {
    "host": "cortex.host",
    "port": "cortex.port",
    "upstream_port": "supervisor.upstreamPort",
    "data_dir": "cortex.dataDir",
    "binary": "cortex.binaryPath",
}


@click.command(epilog=examples("run", "run --port 29090 --upstream-port 29092 --data-dir ./data"))
@config_option
@click.option("--host", metavar="HOST", help="Where clients connect (cortex.host).")
@click.option("--port", type=int, metavar="PORT", help="The port where clients connect (cortex.port).")
@click.option("--upstream-port", type=int, metavar="PORT", help="Where Cortex listens (supervisor.upstreamPort).")
@click.option("--data-dir", metavar="FOLDER", help="Cortex's data (cortex.dataDir).")
@click.option("--binary", metavar="FILE", help="The Cortex binary (cortex.binaryPath).")
@click.option("--log-file", type=FILE, metavar="FILE", help="Log to this file, rotated, instead of stderr.")
def run(config: Path | None, log_file: Path | None, **flags: object) -> None:
    """Run the daemon in the foreground.

    Exits 0 after a clean stop, 78 for what starting again cannot mend (bad settings or flags, a port held by a
    stranger, another supervisor), and 1 otherwise.
    """
    # A reload this early has nothing to do, and systemd would take death by SIGHUP for a clean exit.
    signal.signal(signal.SIGHUP, lambda *_: None)
    from cortex_supervisor import daemon

    daemon.run(config, {_KEYS[key]: value for key, value in flags.items() if value is not None}, log_file=log_file)
