"""`service install`: systemd units for this installation."""

import os
import shlex
from pathlib import Path

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import FILE, config_option, examples
from cortex_supervisor.cli.terminal import say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import replacing
from cortex_supervisor.layout import Layout


@click.group(epilog=examples("service install --user"))
def service() -> None:
    """Run the daemon under systemd."""


@service.command(
    epilog=examples("service install --user", "service install --user --socket", "service install --run-as cortex")
)
@config_option
@click.option("--user", is_flag=True, help="A unit for your own systemd, instead of the system's.")
@click.option("--socket", is_flag=True, help="Also a socket unit, so that connections wait while the daemon restarts.")
@click.option("--run-as", metavar="USER", help="Whom the system unit runs as. Default: the data's owner.")
@click.option("--destination", type=FILE, metavar="FOLDER", help="Write the units here, instead of systemd's folder.")
def install(config: Path | None, user: bool, socket: bool, run_as: str | None, destination: Path | None) -> None:
    """Write systemd units for this installation.

    Starts nothing, and prints the commands that do. Run it again after moving the installation, the data or the
    binary, and with a socket unit after changing the address.
    """
    from cortex_supervisor import launch
    from cortex_supervisor.service import installation, units

    if user and run_as:
        raise click.UsageError("--run-as is for the system unit: a user unit runs as you")
    usual = launch.user_units() if user else launch.SYSTEM_UNITS
    folder = (destination or usual).absolute()
    try:
        found = installation.for_user_unit(config) if user else installation.for_system_unit(config, run_as)
        # A socket unit that is there already would go on holding the port, so it has to stay right.
        socket = socket or (folder / units.SOCKET).exists()
        texts = {launch.UNIT: units.service_unit(found, user=user, socket=socket)}
        if socket:
            texts[units.SOCKET] = units.socket_unit(found.addresses())
        again = (usual / launch.UNIT).exists()
        for name, text in texts.items():
            _write(folder / name, text)
    except OSError as error:
        needs_root = isinstance(error, PermissionError) and not user
        advice = "Run this with sudo, or pass --user." if needs_root else "Mend that, and run this again."
        raise SupervisorError(
            f"cannot install the units in {folder}: {error.filename or folder}: {error.strerror}. {advice}"
        ) from None
    for note in found.notes():
        say(f"note: {note}", err=True)

    sudo = [] if user or (os.geteuid() == 0 and "SUDO_USER" not in os.environ) else ["sudo"]
    systemctl = [*sudo, "systemctl", *(["--user"] if user else [])]
    commands = []
    if not again and _is_running(found.data):
        as_owner = [] if found.account.uid == os.geteuid() else ["sudo", "-H", "-u", found.account.name]
        commands.append([*as_owner, *found.command("stop")])
    if folder != usual:
        commands += [[*sudo, "install", "-D", "-m", "644", str(folder / name), str(usual / name)] for name in texts]
    commands.append([*systemctl, "daemon-reload"])
    if again:
        commands += [[*systemctl, "enable", launch.UNIT], [*systemctl, "restart", *texts]]
    else:
        commands.append([*systemctl, "enable", "--now", launch.UNIT])
    say(f"The service runs as {found.account.name}, on {found.data}. To start it:")
    say("\n".join(f"  {shlex.join(command)}" for command in commands))
    if user:
        say("To start it at boot, and keep it running when you log out:\n  loginctl enable-linger")


def _write(unit: Path, text: str) -> None:
    unit.parent.mkdir(parents=True, exist_ok=True)
    with replacing(unit) as draft:
        draft.write_text(text, encoding="utf-8")
        draft.chmod(0o644)
        if unit.is_file() and unit.read_bytes() != draft.read_bytes():
            say(f"Kept the earlier unit as {unit.replace(f'{unit}.old')}")
    say(f"Wrote {unit}")


def _is_running(data: Path) -> bool:
    """A daemon that systemd did not start would make the service exit with 78."""
    try:
        return client.find(Layout(data)) is not None
    except SupervisorError:
        return False
