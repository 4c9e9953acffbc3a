"""The memory snapshot and the journal."""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from cortex_supervisor import sqlite
from cortex_supervisor.admin.advice import ADVICE
from cortex_supervisor.cortex.snapshot import Snapshot
from cortex_supervisor.doctor.findings import Finding, Installation, fault, ok, warning
from cortex_supervisor.journal.database import FORMATS, count_by_state
from cortex_supervisor.supervise.snapshot_guard import LOST
from cortex_supervisor.update.binaries import signature
from cortex_supervisor.words import counted

_REWRITE_SECONDS = 0.2
_BEGIN_ANEW = "Start the supervisor, which sets the journal aside for you and begins anew. Its writes are not sent."


def examine_snapshot(installation: Installation) -> Iterator[Finding]:
    layout = installation.layout
    snapshot = Snapshot.in_folder(layout.data)
    if snapshot and not snapshot.is_whole and installation.occupants.has_cortex:
        time.sleep(_REWRITE_SECONDS)  # Cortex rewrites it in place, and may have been halfway.
        snapshot = Snapshot.in_folder(layout.data)
    copies = (layout.trial_snapshot, layout.saved_snapshot, layout.loaded_snapshot)
    has_copy = any(map(Snapshot.in_copy, copies))
    if installation.status and installation.status["cortex"]["pid"]:
        mend = "Run `cortex-supervisor restart`. Cortex saves a new one as it stops."
    elif has_copy:
        mend = "Start the supervisor, which puts its good copy in place. Cortex alone would start with no memories."
    else:
        mend = "Restore it from a backup. Otherwise the supervisor sets it aside, and resends the memories that it saw."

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
    elif sqlite.has_unusable_log(layout.journal):
        yield fault(
            "journal_corrupt", f"{sqlite.log_of(layout.journal)} is damaged, or has lost its journal.", _BEGIN_ANEW
        )
    elif layout.journal.exists():
        files = (layout.journal, sqlite.log_of(layout.journal))
        before = [signature(file) for file in files]
        findings = list(_read_journal(installation))
        if before != [signature(file) for file in files]:
            findings = [warning("journal_busy", "It changed while it was being read.", "Run doctor again.")]
        yield from findings
    else:
        yield ok("None yet.")
    for path in sorted(layout.set_aside.glob("journal.*")):
        message = f"A damaged journal was set aside as {path}, and its writes were not delivered."
        yield fault("journal_damaged", message, ADVICE["journal_damaged"][1])


def _read_journal(installation: Installation) -> Iterator[Finding]:
    path = installation.layout.journal
    try:
        with _untouched(path) as database:
            if sqlite.is_damaged(database):
                yield fault("journal_corrupt", f"{path} is damaged.", _BEGIN_ANEW)
            elif (version := sqlite.version_of(database)) > len(FORMATS):
                message = f"A newer cortex-supervisor wrote {path} (format {version})."
                yield fault("journal_newer", message, "Run that release again.")
            else:
                rows, size = count_by_state(database) if version else {}, sqlite.size_of(database)
                yield from _judge_counts(installation, rows.get("pending", 0), rows.get("rejected", 0), size)
    except sqlite3.Error as error:
        yield fault("journal_unreadable", f"cannot open {path}: {error}.", "Check its owner and permissions.")


@contextmanager
def _untouched(path: Path) -> Iterator[sqlite3.Connection]:
    """Even a read-only connection makes files beside the journal. An immutable one does not, but ignores its log."""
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
