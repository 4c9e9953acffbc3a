"""The data folder: its permissions and free space."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from cortex_supervisor.doctor.findings import Finding, Installation, fault, ok, warning
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.models import MIB

LEAST_FREE_BYTES = 64 * MIB

_ELSEWHERE = "or set another cortex.dataDir."


def examine(installation: Installation) -> Iterator[Finding]:
    layout = installation.layout
    nearest = next(path for path in (layout.data, *layout.data.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        yield fault("not_a_folder", f"{nearest} is not a folder.", f"Move it away, {_ELSEWHERE}")
        return
    if closed := next((path for path in _needed(nearest, layout) if not _is_usable(path)), None):
        mend = f"Run as its owner, or give it to this user with chown and chmod, {_ELSEWHERE}"
        yield fault("not_writable", f"This user cannot read and write {closed}.", mend)
    elif nearest != layout.data:
        yield ok(f"{layout.data} does not exist yet, and can be made.")
    elif layout.ours.exists() and (mode := stat.S_IMODE(layout.ours.stat().st_mode)) & 0o077:
        message = f"{layout.ours} has mode {mode:04o}. It holds the token and clients' writes, so it must be private."
        mend = f"Run `chmod 700 {shlex.quote(str(layout.ours))}`. With no modes, as on exFAT, mount with umask=077."
        yield fault("not_private", message, mend)
    elif all(folder.stat().st_mode & stat.S_IXOTH for folder in (layout.data, *layout.data.parents)):
        message = f"Every account on this machine can enter {layout.data}, where the graph and the memories are."
        yield warning("data_readable", message, f"Run `chmod 700 {shlex.quote(str(layout.data))}`.")
    else:
        yield ok(f"{layout.data} can be read and written.")
    yield _free_space(nearest, installation.settings.supervisor.journal.max_bytes)


def _needed(nearest: Path, layout: Layout) -> Iterator[Path]:
    """One run under sudo leaves files that are root's in a folder that is not."""
    yield nearest
    for path in (layout.ours, layout.guard, layout.journal, layout.snapshot, layout.database):
        if path.exists():
            yield path
    yield from layout.database.glob("*")


def _is_usable(path: Path) -> bool:
    # A running Cortex may have just removed it.
    return os.access(path, os.R_OK | os.W_OK | (os.X_OK if path.is_dir() else 0)) or not path.exists()


def _free_space(folder: Path, journal_limit: int) -> Finding:
    free = shutil.disk_usage(folder).free
    message = f"Its disk has {free // MIB:,} MiB free"
    if free < LEAST_FREE_BYTES:
        return fault("disk_full", f"{message}. With none, writes are refused.", f"Free some space, {_ELSEWHERE}")
    if free < journal_limit:
        mend = "Free some space, or lower supervisor.journal.maxBytes."
        return warning("disk_low", f"{message}, less than the journal may take in an outage.", mend)
    return ok(f"{message}.")
