"""The scheduled backups, the record that notices a lost data folder, and the replica."""

import re
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cortex_supervisor.admin.advice import ADVICE
from cortex_supervisor.archive.file import count_live, read_facts
from cortex_supervisor.backup import witness
from cortex_supervisor.backup.file import extent
from cortex_supervisor.backup.series import Series, made_in, shares_disk
from cortex_supervisor.doctor.findings import Finding, Installation, ok, warning
from cortex_supervisor.doctor.stores import untouched
from cortex_supervisor.files import read_record
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.timetable import LONGEST_GRACE
from cortex_supervisor.words import duration

_SAFE_LITESTREAM = (0, 5, 17)
_SAFE_SQLITE, _BACKPORTS = (3, 51, 3), ((3, 50, 7), (3, 44, 6))


def examine(installation: Installation) -> Iterator[Finding]:
    if installation.status:  # Its verdict says if they fail, are late, or if data is missing.
        yield from _examine_schedule(installation, None)
    else:
        layout = installation.layout
        facts, now = _read_archive(layout)
        if witness.looks_lost(record := read_record(witness.record_path(layout)) or {}, layout, facts):
            message = witness.describe(record, installation.settings.supervisor.backup.folder)
            yield warning("data_missing", message, ADVICE["data_missing"][1])
        yield from _examine_schedule(installation, now)
    yield from _examine_replica(installation.layout)


def _read_archive(layout: Layout) -> tuple[Mapping[str, Any], dict[str, int] | None]:
    """Its own examination says what is wrong with one that cannot be read."""
    if not layout.archive.exists():  # Opening it would make it.
        return {}, None
    with suppress(sqlite3.Error, OSError, ValueError), untouched(layout.archive) as database:
        (change,) = database.execute("SELECT coalesce(max(number), 0) FROM changes").fetchone()
        return read_facts(database), extent(change, count_live(database))
    return {}, None


def _examine_schedule(installation: Installation, now: dict[str, int] | None) -> Iterator[Finding]:
    settings, series = installation.settings.supervisor.backup, Series(installation.layout)
    if (folder := settings.folder) is None:
        yield ok("None is scheduled, as supervisor.backup.folder is null.")
        return
    mend = "The daemon makes one while it runs. Start it, or run `cortex-supervisor backup FILE`."
    if not (made := made_in(folder, series.ending)):
        message = f"There is none of this data folder in {folder}."
        if now and now["entries"]:
            yield warning("backup_missing", message, mend)
        else:
            yield ok(f"{message} The daemon makes one within a minute of there being something to keep.")
        return
    message = f"The last was made {duration(age := time.time() - made[max(made)])} ago, in {folder}."
    if shares_disk(folder, installation.layout):
        message += " It shares a disk with the data; to outlive that disk, set supervisor.backup.folder."
    if now and now != series.noted(max(made)) and age > settings.interval_ms / 1000 + LONGEST_GRACE:
        yield warning("backup_old", message, mend)
    else:
        yield ok(message)


def _examine_replica(layout: Layout) -> Iterator[Finding]:
    """Only a second program that checkpoints the archive can meet SQLite's WAL-reset bug."""
    if not layout.archive.with_name(f".{layout.archive.name}-litestream").exists():
        return
    ours = sqlite3.sqlite_version_info
    if ours < _SAFE_SQLITE and not any(ours[:2] == fixed[:2] and ours >= fixed for fixed in _BACKPORTS):
        yield warning(
            "replica_sqlite",
            f"Litestream has been run on the archive, and this Python's SQLite {sqlite3.sqlite_version} is from before "
            "the fix of the WAL-reset bug, by which the two together can damage it.",
            "Install the supervisor with a Python that has SQLite 3.51.3 or later, 3.50.7 or 3.44.6.",
        )
    if (version := _litestream_version()) is None or version < _SAFE_LITESTREAM:
        which = (
            f"Litestream {'.'.join(map(str, version))} is" if version else "Litestream's version is unknown, and may be"
        )
        message = f"{which} one that can stop copying or damage the archive."
        yield warning("replica_litestream", message, "Use Litestream 0.5.17 or later, and have it on the PATH.")


def _litestream_version() -> tuple[int, ...] | None:
    with suppress(OSError, subprocess.TimeoutExpired):
        if program := shutil.which("litestream"):
            said = subprocess.run([program, "version"], capture_output=True, timeout=10).stdout
            if found := re.search(rb"(\d+)\.(\d+)\.(\d+)", said):
                return tuple(map(int, found.groups()))
    return None
