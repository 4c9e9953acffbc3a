"""The units that are there already: keeping a new one from clashing with them, and removing one."""

import errno
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import real
from cortex_supervisor.launch.units import installed_units
from cortex_supervisor.service.units import Names


def refuse_a_clash(folder: Path, names: Names, data: Path) -> None:
    """A unit has one data folder, and a data folder has one unit."""
    for unit, its_data in installed_units(folder).items():
        same_data = its_data == real(data)
        if unit == names.service and not same_data:
            raise SupervisorError(
                f"{folder / unit} is the service for {its_data}. Give the one for {data} a name of its own with "
                "--name, or if the data has moved, run `service uninstall` first."
            )
        if unit != names.service and same_data:
            raise SupervisorError(
                f"{folder / unit} is already the service for {data}. Pass the --name that it was installed with, "
                "or run `service uninstall` first. A second service needs a --config with another cortex.dataDir."
            )


def remove(
    folder: Path, names: Names, systemctl: Sequence[str] | None, is_running: Callable[[], bool]
) -> Iterator[str]:
    """Yields what it does. `systemctl` is None for a folder that systemd does not read."""
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    units = [unit for unit in names if (folder / unit).exists()]
    if systemctl:
        # Stopped while systemd still has the unit, which tells it to let the daemon finish.
        failure = _run([*systemctl, "disable", "--now", *units])
        if failure and is_running():
            raise SupervisorError(f"{failure}\nNothing was removed, because the daemon still runs. Stop it first.")
        yield f"note: {failure}" if failure else f"Stopped and disabled {names.service}"
    for unit in units:
        for file in (*folder.glob(f"*.wants/{unit}"), folder / unit):
            file.unlink()
            yield f"Removed {file}"
    if systemctl and not failure and (failure := _run([*systemctl, "daemon-reload"])):
        yield f"note: {failure}"
    for own in (folder / f"{unit}{ending}" for unit in names for ending in (".d", ".old")):
        if own.exists():
            yield f"Left {own}, which may hold changes of yours"


def _run(command: Sequence[str]) -> str | None:
    """What went wrong, or None."""
    try:
        done = subprocess.run(command, capture_output=True, errors="replace")
    except OSError as error:
        return f"cannot run {command[0]}: {error.strerror}"
    return f"`{shlex.join(command)}` exited with {done.returncode}: {done.stderr.strip()}" if done.returncode else None
