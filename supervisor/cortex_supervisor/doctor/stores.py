"""The memory snapshot, the journal and the archive."""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from cortex_supervisor import sqlite
from cortex_supervisor.admin.advice import ADVICE
from cortex_supervisor.archive import file as archive
from cortex_supervisor.archive.formats import FORMATS as ARCHIVE_FORMATS
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.snapshot import Snapshot
from cortex_supervisor.doctor.findings import Finding, Installation, fault, ok, warning
from cortex_supervisor.journal.file import FORMATS, count_by_state
from cortex_supervisor.supervise.snapshot_guard import LOST
from cortex_supervisor.update.binaries import signature
from cortex_supervisor.words import counted, describe_archive

_REWRITE_SECONDS = 0.2
_AFTER_DAMAGE = {
    "journal": "Start the supervisor, which sets it aside and begins anew. Writes that only it holds are not sent.",
    "archive": "Start the supervisor, which sets it aside and fills a new one from Cortex. Its history is not kept.",
}


def examine_snapshot(installation: Installation) -> Iterator[Finding]:
    layout = installation.layout
    snapshot = Snapshot.in_folder(layout.data)
    if snapshot and not snapshot.is_whole and installation.occupants.has_cortex:
        time.sleep(_REWRITE_SECONDS)  # Cortex rewrites it in place, and may have been halfway.
        snapshot = Snapshot.in_folder(layout.data)
    has_copy = any(map(Snapshot.in_copy, layout.snapshot_copies()))
    if installation.status and installation.status["cortex"]["pid"]:
        mend = "Run `cortex-supervisor restart`. Cortex saves a new one as it stops."
    elif has_copy:
        mend = "Start the supervisor, which puts its good copy in place. Cortex alone would start with no memories."
    else:
        mend = (
            "Start the supervisor, which sets it aside and puts back the archive's memories. Get others from a backup."
        )

    if snapshot is None:
        yield warning("snapshot_missing", f"{layout.snapshot} is missing.", mend) if has_copy else ok("None yet.")
    elif not snapshot.is_whole:
        yield fault("snapshot_unreadable", f"{layout.snapshot} is cut short or unreadable.", mend)
    elif snapshot.ids is None:
        mend = "Start the supervisor, which checks that Cortex loads it."
        yield warning("snapshot_unfamiliar", f"{layout.snapshot} is whole, but not of the form that we know.", mend)
    else:
        yield ok(f"It is whole. Memories in it: {len(snapshot.ids):,}.")
    for path in sorted(layout.set_aside.glob(f"{LOST}.*")):
        message = f"A snapshot that did not load, and had no good copy, was set aside as {path}."
        yield fault("snapshot_damaged", message, ADVICE["snapshot_damaged"][1])


def examine_journal(installation: Installation) -> Iterator[Finding]:
    layout = installation.layout
    if status := installation.status:
        journal = status["journal"]
        yield from _judge_counts(installation, journal["pending"], journal["rejected"], journal["bytes"])
    else:
        yield from _examine_file(installation, layout.journal, len(FORMATS), _read_journal)
    for path in sorted(layout.set_aside.glob("journal.*")):
        message = f"A damaged journal was set aside as {path}, so writes that had not reached the archive may be lost."
        yield fault("journal_damaged", message, ADVICE["journal_damaged"][1])


def examine_archive(installation: Installation) -> Iterator[Finding]:
    if not (status := installation.status):
        yield from _examine_file(installation, installation.layout.archive, len(ARCHIVE_FORMATS), _read_archive)
    else:
        yield ok(f"It is {describe_archive(status['archive'])}.")


_Reader = Callable[[Installation, sqlite3.Connection], Iterator[Finding]]


def _examine_file(installation: Installation, path: Path, newest: int, read: _Reader) -> list[Finding]:
    """One of our SQLite files, with no daemon to ask."""
    name, files = path.stem, (path, sqlite.log_of(path))
    if sqlite.has_unusable_log(path):
        return [fault(f"{name}_corrupt", f"{files[1]} is damaged, or has lost its {name}.", _AFTER_DAMAGE[name])]
    if not path.exists():
        return [ok("None yet.")]
    before = [signature(file) for file in files]
    try:
        with untouched(path) as database:
            if sqlite.is_damaged(database):
                findings = [fault(f"{name}_corrupt", f"{path} is damaged.", _AFTER_DAMAGE[name])]
            elif (version := sqlite.version_of(database)) > newest:
                message = f"A newer cortex-supervisor wrote {path} (format {version})."
                findings = [fault(f"{name}_newer", message, "Run that release again.")]
            else:
                findings = list(read(installation, database)) if version else [ok("It is empty.")]
    except sqlite3.Error as error:
        findings = [fault(f"{name}_unreadable", f"cannot open {path}: {error}.", "Check its owner and permissions.")]
    if before != [signature(file) for file in files]:
        return [warning(f"{name}_busy", "It changed while it was being read.", "Run doctor again.")]
    return findings


def _read_journal(installation: Installation, database: sqlite3.Connection) -> Iterator[Finding]:
    rows = count_by_state(database)
    yield from _judge_counts(installation, rows.get("pending", 0), rows.get("rejected", 0), sqlite.size_of(database))


def _read_archive(installation: Installation, database: sqlite3.Connection) -> Iterator[Finding]:
    if sqlite.version_of(database) < len(ARCHIVE_FORMATS):
        yield ok("An earlier release wrote it, and the next start converts it.")
        return
    facts, counts, graph = archive.read_facts(database), archive.count_live(database), installation.layout.database
    state = "ready" if set(facts.get("filled", ())) >= set(Store) else "filling"
    held = {store.value: counts[store] for store in Store}
    yield ok(f"It is {describe_archive({'state': state, 'bytes': sqlite.size_of(database), **held})}.")
    if counts[Store.TRIPLES] and facts.get("origin") == "folder" and not (graph / "db").exists():
        message = f"{graph} is missing or empty, though the archive holds {counted(counts[Store.TRIPLES], 'triple')}."
        yield fault("graph_missing", message, "Start the supervisor, which puts them back.")


@contextmanager
def untouched(path: Path) -> Iterator[sqlite3.Connection]:
    """Even a read-only connection makes files beside it. An immutable one does not, but ignores its log."""
    with ExitStack() as stack:
        uri = f"{path.as_uri()}?immutable=1"
        if sqlite.log_of(path).exists():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for file in (path, sqlite.log_of(path)):
                shutil.copyfile(file, folder / file.name)
            uri = (folder / path.name).as_uri()
        yield stack.enter_context(closing(sqlite3.connect(uri, uri=True)))


def _judge_counts(installation: Installation, pending: int, rejected: int, size: int) -> Iterator[Finding]:
    limits, status = installation.settings.supervisor.journal, installation.status
    if status:  # Its limits may not be those of the file.
        full = any(reason["code"] == "journal_full" for reason in status["reasons"])
    else:
        full = pending + rejected >= limits.max_writes or size >= limits.max_bytes
    if full:
        yield fault("journal_full", "It is full, so new writes are refused.", ADVICE["journal_full"][1])
    if rejected:
        message = f"Cortex refused {counted(rejected, 'queued write')}."
        yield fault("writes_rejected", message, ADVICE["writes_rejected"][1])
    if pending and not status:
        message = f"It holds {counted(pending, 'write')} that Cortex may not have."
        yield warning("writes_pending", message, "Start the supervisor, which delivers them.")
    elif not (full or rejected):
        yield ok(f"Writes waiting: {pending:,}. None was rejected.")
