"""The journal's file: its tables, and what becomes of one that cannot be trusted."""

import os
import sqlite3
from pathlib import Path

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import newer_format, stamped, sync
from cortex_supervisor.layout import Layout

VERSION = 1

_LOG_HEADER_BYTES = 32
_LOG_MAGIC = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")

_TABLES = f"""
BEGIN;
CREATE TABLE writes (
    seq INTEGER PRIMARY KEY,    -- the order of delivery
    store TEXT NOT NULL,        -- triples, memories or proofs
    kind TEXT NOT NULL,
    method TEXT NOT NULL,
    target TEXT NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL,
    accepted_at REAL NOT NULL,
    id TEXT NOT NULL,           -- the memory or proof that it made or deletes, by its latest id
    sent_at REAL,               -- set before a send whose repeat does harm, and cleared by its outcome
    -- A row for triples stays pending until it is removed: resending those in order is harmless.
    state TEXT NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'rejected')),
    error TEXT
);
CREATE INDEX writes_by_id ON writes (id) WHERE id != '';
-- Ids that clients were given, for entries that Cortex has since named anew.
CREATE TABLE aliases (given TEXT PRIMARY KEY, latest TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX aliases_by_latest ON aliases (latest);
-- Memories that Cortex holds or could load again. Any other is new.
CREATE TABLE known_memories (id TEXT PRIMARY KEY) WITHOUT ROWID;
-- Written and emptied again, to learn whether a full disk has room.
CREATE TABLE trial (filler BLOB);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class _Damaged(Exception):
    pass


def open_database(layout: Layout) -> tuple[sqlite3.Connection, Path | None]:
    """The journal, and where a damaged one was put if that was found in its place."""
    try:
        try:
            return _open(layout), None
        except _Damaged as damaged:
            return _open(layout), damaged.args[0]
    except (sqlite3.Error, OSError) as error:
        raise SupervisorError(
            f"cannot open the journal {layout.journal}: {error}. Check that folder's permissions and free space."
        ) from error


def is_damaged(database: sqlite3.Connection) -> bool:
    try:
        if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            return True
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return True
        raise
    except UnicodeDecodeError:  # SQLite's complaint quoted the damaged bytes.
        return True
    # Tables with no version are some other program's.
    return not version_of(database) and database.execute("SELECT 1 FROM sqlite_master").fetchone() is not None


def has_unusable_log(journal: Path) -> bool:
    """After a kill, the latest writes are in the write-ahead log. SQLite discards one like this without a word."""
    try:
        with journal.with_name(f"{journal.name}-wal").open("rb") as log:
            header = log.read(_LOG_HEADER_BYTES)
    except FileNotFoundError:
        return False
    is_orphaned = not journal.exists() or not journal.stat().st_size
    return len(header) == _LOG_HEADER_BYTES and (is_orphaned or not header.startswith(_LOG_MAGIC))


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _open(layout: Layout) -> sqlite3.Connection:
    if has_unusable_log(layout.journal):
        raise _Damaged(_set_aside(layout))
    os.close(os.open(layout.journal, os.O_CREAT | os.O_RDWR, 0o600))
    database = sqlite3.connect(layout.journal, isolation_level=None, check_same_thread=False)
    try:
        if is_damaged(database):
            raise _Damaged(_set_aside(layout))
        if (version := version_of(database)) > VERSION:
            raise newer_format(layout.journal, version)
        if not version:
            database.execute("PRAGMA auto_vacuum = FULL")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "journal_size_limit = 4194304"):
            database.execute(f"PRAGMA {pragma}")
        if not version:
            database.executescript(_TABLES)
            sync(layout.ours)
    except BaseException:
        database.close()
        raise
    return database


def _set_aside(layout: Layout) -> Path:
    # Before the connection closes, which would fold the write-ahead log into the damaged file.
    folder = stamped(layout.set_aside, "journal")
    folder.mkdir()
    for part in layout.ours.glob(f"{layout.journal.name}*"):
        part.rename(folder / part.name)
    return folder
