"""The systemd units that are installed, and which data folder each is for."""

import os
from contextlib import suppress
from pathlib import Path

from cortex_supervisor.files import real

UNIT = "cortex-supervisor.service"
SYSTEM_UNITS = Path("/etc/systemd/system")


def folder_of(*, user: bool) -> Path:
    if not user:
        return SYSTEM_UNITS
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"


def installed_units(folder: Path) -> dict[str, Path]:
    """The names of our service units in `folder`, each with the real path of its data folder."""
    found = {}
    for unit in sorted(folder.glob(UNIT.replace(".", "*."))):
        with suppress(OSError):
            for key, _, value in (line.partition("=") for line in os.fsdecode(unit.read_bytes()).splitlines()):
                if key.strip() == "X-DataDir":
                    found[unit.name] = real(Path(value.strip()))
    return found


def unit_for(data: Path) -> tuple[list[str], str] | None:
    """The unit that is installed for this data folder, after the flags with which systemctl reaches it."""
    for user in (True, False):
        for unit, its_data in installed_units(folder_of(user=user)).items():
            if its_data == real(data):
                return ["--user"] if user else [], unit
    return None
