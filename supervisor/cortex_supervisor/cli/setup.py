"""`setup`: preparing a client for the supervisor."""

from pathlib import Path

import click

from cortex_supervisor.cli.archive import confirm, dry_run_option, yes_option
from cortex_supervisor.cli.common import config_option, examples
from cortex_supervisor.cli.terminal import say
from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.launch.drift import mayros_spawns_on
from cortex_supervisor.settings.mayros import plugin_blocks


@click.group(epilog=examples("setup mayros"))
def setup() -> None:
    """Prepare a client to use the supervisor."""


@setup.command(epilog=examples("setup mayros", "setup mayros --dry-run", "setup mayros --yes"))
@config_option
@dry_run_option
@yes_option
def mayros(config: Path | None, dry_run: bool, yes: bool) -> None:
    """Stop Mayros from starting a Cortex of its own.

    Sets autoStart to false in Mayros's settings file, which it finds as Mayros does. Shows the change and asks first,
    and keeps a copy beside the file. Comments and layout stay as they are. Included files are not changed: the setting
    goes in the main file, where it overrides them.
    """
    from cortex_supervisor.launch.mayros_setup import SETTING, carry_out, plan
    from cortex_supervisor.settings.load import load

    found = plugin_blocks()
    if found.file is None:
        raise ConfigurationError(
            "Mayros has no settings file here, such as ~/.mayros/mayros.json. Set Mayros up first. If it has one "
            "elsewhere, run this as its user, or name the file in MAYROS_CONFIG_PATH."
        )
    change = plan(found.file)
    for note in found.notes:
        say(f"note: {note}", err=True)
    if (port := mayros_spawns_on(found)) is None:
        say(f"Nothing to change: with {found.file} as it is, Mayros starts no Cortex of its own.")
        return
    if port != (ours := load(config).settings.cortex.port):
        raise ConfigurationError(
            f"Mayros looks for Cortex on port {port}, and this profile serves on {ours}, so Mayros would be left with "
            f"none. Make cortex.port the same here and in {found.file}, or name another profile with --config."
        )
    say(f"To set {SETTING}, line {change.line} of {found.file} gets:\n  {change.written}")
    if dry_run:
        say("Nothing has changed, since this is a dry run.")
        return
    if not yes:
        confirm("Go ahead?")
    say(
        f"Done. The old file is kept as {carry_out(change)}.\n"
        "Run `cortex-supervisor ensure`, then restart Mayros. From now on it needs the supervisor to be running: "
        "`cortex-supervisor service install` sees to that."
    )
