"""Copies of the stores in use, for a new version's trial. It may convert them, after which there is no way back."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from cortex_supervisor import sqlite
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout

_ROOM = 3
"""Times their size: the copy, its converted rows, and those again in its log."""
_SHUT_OUT = ("SQLITE_BUSY", "SQLITE_IOERR_SHM")


def copy_stores(real: Layout, trial: Layout) -> None:
    """Only reads `real`, whose daemon goes on writing. Raises SupervisorError."""
    # The journal goes first, or the archive could be behind it and be taken for an older copy.
    stores = [path for path in (real.journal, real.archive) if path.exists()]
    try:
        needed = _ROOM * sum(part.stat().st_size for path in stores for part in _parts(path))
        if shutil.disk_usage(trial.data).free < needed:  # A full disk would have the running daemon refuse writes.
            raise SupervisorError(f"its trial needs {needed / 2**20:,.0f} MiB of free space in {real.ours}.")
        for path in stores:
            _copy(path, trial.ours / path.name)
        for record in (real.last_run, real.incidents):
            with suppress(OSError):  # A start does without one that it cannot read.
                shutil.copyfile(record, trial.ours / record.name)
    except OSError as error:
        raise SupervisorError(f"cannot open {error.filename or real.ours}: {error.strerror}.") from error


def _parts(path: Path) -> list[Path]:
    return [part for part in (path, sqlite.log_of(path)) if part.exists()]


def _copy(path: Path, copy: Path) -> None:
    for part in _parts(path):
        os.close(os.open(part, os.O_RDWR))  # As the real start will.
    for part in _parts(copy):
        part.unlink()
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source:
            source.execute("BEGIN")
            sqlite.version_of(source)  # Fails on a lock, for which `backup` would wait for ever.
            with closing(sqlite3.connect(copy)) as target:
                source.backup(target)
    except sqlite3.Error as error:
        if not (sqlite.is_corruption(error) or error.sqlite_errorname.startswith(_SHUT_OUT)):
            raise SupervisorError(f"cannot copy {path} for the trial: {error}.") from error
        # A start deals with damage, and with a file system that allows only one connection.
        for part in _parts(path):
            shutil.copyfile(part, copy.with_name(part.name))
