"""`doctor`: what is wrong, and how to mend it."""

from pathlib import Path

import click

from cortex_supervisor.cli.common import config_option, examples, json_option
from cortex_supervisor.cli.terminal import Progress, coloured, print_json, printable
from cortex_supervisor.words import counted

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@click.command(epilog=examples("doctor", "doctor --notify", "doctor --json"))
@config_option
@click.option("--notify", is_flag=True, help="Also send a trial to each target of supervisor.notify.")
@json_option
@click.pass_context
def doctor(ctx: click.Context, config: Path | None, notify: bool, as_json: bool) -> None:
    """Find what is wrong, and say how to mend it.

    Looks at the settings, the daemon if one runs, the binary, the ports, the lock, the data folder, the snapshot, the
    journal, Mayros's settings and the lanes. It changes nothing, except that looking at a port that systemd holds
    starts the daemon. Exits 1 if it finds a fault; a warning is something that the supervisor copes with.
    """
    from cortex_supervisor.doctor import examine

    with Progress("Examining"):
        examined = examine(config, notify=notify)
    findings = [(topic, finding) for topic, found in examined.items() for finding in found]
    levels = [finding.level for _, finding in findings]
    faults, warnings = levels.count("fault"), levels.count("warning")
    if as_json:
        listed = [{"topic": topic, **finding._asdict()} for topic, finding in findings]
        print_json({"faults": faults, "warnings": warnings, "findings": listed})
    else:
        for topic, (level, _, message, mend) in findings:
            click.echo(f"{coloured(f'{level:7}', _COLOURS[level])}  {topic:8}  {printable(message)}")
            if mend:
                click.echo(f"{'':17}  To mend: {printable(mend)}")
        click.echo(f"\n{counted(faults, 'fault')}, {counted(warnings, 'warning')}.")
    ctx.exit(1 if faults else 0)
