"""What takes the room on the disk, and how to get it back."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from cortex_supervisor.archive.file import count_live
from cortex_supervisor.archive.traces import TRACES
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.doctor.findings import Finding, Installation, ok, warning
from cortex_supervisor.doctor.stores import untouched
from cortex_supervisor.settings.models import MIB
from cortex_supervisor.words import counted, mebibytes

MANY_TRACES = 10_000
MANY_BYTES = 256 * MIB

_PURGE = "`cortex-supervisor history purge`"


def examine(installation: Installation) -> Iterator[Finding]:
    layout = installation.layout
    parts = {
        "Cortex's graph and its history": _size_of(layout.database),
        "memories": _size_of(layout.snapshot, *layout.snapshot_copies()),
        "the archive": _size_of(*layout.ours.glob(f"{layout.archive.name}*")),
        "the search index": _size_of(*layout.ours.glob(f"{layout.search_index.name}*")),
        "copies for rolling back an update": _size_of(layout.rollback_copies, layout.proven_binary),
        "files set aside": (aside := _size_of(layout.set_aside)),
    }
    total = _size_of(layout.data)
    parts["the rest"] = total - sum(parts.values())
    largest = [f"{name} {mebibytes(size)}" for name, size in Counter(parts).most_common() if size > MIB]
    yield ok(f"The data folder takes {mebibytes(total)}{': ' * bool(largest)}{', '.join(largest)}.")
    if (folder := installation.settings.supervisor.backup.folder) and (backups := _size_of(folder)):
        yield ok(f"The backups in {folder} take {mebibytes(backups)}.")
    if aside > MANY_BYTES:
        message = f"Files that were set aside take {mebibytes(aside)}."
        yield warning("set_aside_large", message, f"Delete what you do not need from {layout.set_aside}.")
    if layout.archive.exists():
        with suppress(sqlite3.Error):  # The archive's own examination tells of that.
            yield from _examine_entries(installation)


def _examine_entries(installation: Installation) -> Iterator[Finding]:
    path = installation.layout.archive
    beside_the_daemon = f"{path.as_uri()}?mode=ro"
    with closing(sqlite3.connect(beside_the_daemon, uri=True)) if installation.status else untouched(path) as archive:
        live = count_live(archive)[Store.TRIPLES]
        [traces] = archive.execute(f"SELECT count(*) {TRACES}").fetchone()
        [deleted] = archive.execute(
            "SELECT count(content) FROM entries WHERE store = 'triples' AND NOT live"
        ).fetchone()
    if traces >= MANY_TRACES and installation.settings.supervisor.traces.keep_days is None:
        message = f"{counted(traces, 'trace')} are kept for ever. They fill Cortex's memory, and slow its start."
        mend = f"Set supervisor.traces.keepDays and reload. Once the older ones are deleted, {_PURGE} frees their room."
        yield warning("many_traces", message, mend)
    if deleted >= max(live, MANY_TRACES):
        message = f"{counted(deleted, 'deleted triple')} still take room, in Cortex's history and in the archive."
        yield warning("much_deleted", message, f"If you will not want them back, run {_PURGE}.")


def _size_of(*paths: Path) -> int:
    size = 0
    for file in (each for path in paths for each in (path, *path.rglob("*"))):
        with suppress(FileNotFoundError):  # A running Cortex may have just removed it.
            size += file.stat().st_size if file.is_file() else 0
    return size
