"""`service install` and `service uninstall`: systemd units for this installation."""

import os
import re
import shlex
from pathlib import Path

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import FILE, config_option, examples
from cortex_supervisor.cli.terminal import Progress, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import real, replacing
from cortex_supervisor.launch.units import folder_of, installed_units
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.layers import CONFIG_VARIABLE, DATA_DIR_VARIABLE


def _check_name(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise click.BadParameter("expected up to 64 letters, digits, - _ and . in ASCII, such as work")
    return name


_name_option = click.option(
    "--name", metavar="NAME", callback=_check_name, help="One of several services: cortex-supervisor-NAME.service."
)
_user_option = click.option("--user", is_flag=True, help="A unit of your own systemd, instead of the system's.")


@click.group(epilog=examples("service install --user", "service uninstall --user"))
def service() -> None:
    """Run the daemon under systemd."""


@service.command(
    epilog=examples(
        "service install --user",
        "service install --user --socket",
        "service install --user --name work --config work.json5",
        "service install --run-as cortex",
    )
)
@config_option
@_user_option
@_name_option
@click.option("--socket", is_flag=True, help="Also a socket unit, so that connections wait while the daemon restarts.")
@click.option("--run-as", metavar="USER", help="Whom the system unit runs as. Default: the data's owner.")
@click.option("--destination", type=FILE, metavar="FOLDER", help="Write the units here, instead of systemd's folder.")
def install(
    config: Path | None, user: bool, name: str | None, socket: bool, run_as: str | None, destination: Path | None
) -> None:
    """Write systemd units for this installation.

    Starts nothing, and prints the commands that do. Run it again after moving the installation or the binary,
    and with a socket unit after changing the address.
    """
    from cortex_supervisor.service import installation, installed, units

    if user and run_as:
        raise click.UsageError("--run-as is for the system unit: a user unit runs as you")
    usual = folder_of(user=user)
    folder = (destination or usual).absolute()
    names = units.Names.of(name)
    try:
        found = installation.for_user_unit(config) if user else installation.for_system_unit(config, run_as)
        for place in (usual, folder):
            installed.refuse_a_clash(place, names, found.data)
        # A socket unit that is there already would go on holding the port, so it has to stay right.
        socket = socket or (folder / names.socket).exists()
        texts = {names.service: units.service_unit(found, names, user=user, socket=socket)}
        if socket:
            texts[names.socket] = units.socket_unit(found.addresses())
        again = (usual / names.service).exists()
        for unit, text in texts.items():
            _write(folder / unit, text)
    except OSError as error:
        raise _cannot("install the units in", folder, error, user=user) from None
    if not user and not found.make_state_folder():
        say(f"note: the service needs {found.state} for its backups. Create it for {found.account.name}.", err=True)
    for note in found.notes():
        say(f"note: {note}", err=True)

    sudo = [] if user or (os.geteuid() == 0 and "SUDO_USER" not in os.environ) else ["sudo"]
    systemctl = [*sudo, "systemctl", *(["--user"] if user else [])]
    commands = []
    with Progress("Looking for a running daemon"):
        is_in_the_way = not again and _is_running(found.data)
    if is_in_the_way:  # That daemon would make the service exit with 78.
        as_owner = [] if found.account.uid == os.geteuid() else ["sudo", "-H", "-u", found.account.name]
        commands.append([*as_owner, *found.command("stop")])
    if folder != usual:
        commands += [[*sudo, "install", "-D", "-m", "644", str(folder / unit), str(usual / unit)] for unit in texts]
    commands.append([*systemctl, "daemon-reload"])
    if again:
        commands += [[*systemctl, "enable", names.service], [*systemctl, "restart", *texts]]
    else:
        commands.append([*systemctl, "enable", "--now", names.service])
    say(f"The service runs as {found.account.name}, on {found.data}. To start it:")
    say("\n".join(f"  {shlex.join(command)}" for command in commands))
    if not user and found.settings.supervisor.accounts == ():
        allowed = " and ".join(dict.fromkeys((found.account.name, "root")))
        say(
            f"Only {allowed} may connect. To let in the accounts that your clients run as, "
            'put `accounts: ["NAME"]` in the supervisor block of its settings, and reload.'
        )
    if user:
        say("To start it at boot, and keep it running when you log out:\n  loginctl enable-linger")


@service.command(epilog=examples("service uninstall --user", "service uninstall --user --name work"))
@config_option
@_user_option
@_name_option
@click.option("--destination", type=FILE, metavar="FOLDER", help="Only remove the units that were written here.")
def uninstall(config: Path | None, user: bool, name: str | None, destination: Path | None) -> None:
    """Stop a service, and remove its systemd units.

    It is the one with that --name, else the one for the data folder of that --config, else the one with no name.
    The data and the settings stay. With no such service, says so and exits 0.
    """
    from cortex_supervisor.service import installed, units

    usual = folder_of(user=user)
    folder = (destination or usual).absolute()
    present = installed_units(folder)
    if not name and (config or os.environ.get(CONFIG_VARIABLE) or os.environ.get(DATA_DIR_VARIABLE)):
        data = real(client.layout_of(config).data)
        unit, wanted = next((each for each in present if present[each] == data), None), f"service for {data}"
    else:
        unit = wanted = units.Names.of(name).service
    if unit is None or unit not in present:
        say(f"There is no {wanted} in {folder}.")
        for place, whose in ((folder_of(user=True), "with --user"), (folder_of(user=False), "for the system")):
            for other, data in installed_units(place).items():
                say(f"Installed {whose}: {other}, on {data}")
        return
    try:
        systemctl = ["systemctl", *(["--user"] if user else [])] if folder == usual else None
        steps = installed.remove(folder, units.Names.beside(unit), systemctl, lambda: _is_running(present[unit]))
        with Progress("Stopping the service"):
            for line in steps:
                say(line)
    except OSError as error:
        raise _cannot("remove the units from", folder, error, user=user) from None
    say(f"The data stays in {present[unit]}.")


def _cannot(what: str, folder: Path, error: OSError, *, user: bool) -> SupervisorError:
    needs_root = isinstance(error, PermissionError) and not user
    advice = "Run this with sudo, or pass --user." if needs_root else "Mend that, and run this again."
    return SupervisorError(f"cannot {what} {folder}: {error.filename or folder}: {error.strerror}. {advice}")


def _write(unit: Path, text: str) -> None:
    unit.parent.mkdir(parents=True, exist_ok=True)
    with replacing(unit) as draft:
        draft.write_text(text, encoding="utf-8")
        draft.chmod(0o644)
        if unit.is_file() and unit.read_bytes() != draft.read_bytes():
            say(f"Kept the earlier unit as {unit.replace(f'{unit}.old')}")
    say(f"Wrote {unit}")


def _is_running(data: Path) -> bool:
    try:
        return client.find(Layout(data)) is not None
    except SupervisorError as error:
        return isinstance(error, client.NoAnswer)
