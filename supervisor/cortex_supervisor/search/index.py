"""The index's file. Everything here blocks.

It holds nothing that the archive does not, so one that cannot be used is deleted, and not set aside.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cortex_supervisor import sqlite
from cortex_supervisor.archive.file import BLOCK
from cortex_supervisor.backup.stored import Stored
from cortex_supervisor.files import identity
from cortex_supervisor.search import entity_index, mayros, ranking
from cortex_supervisor.search.query import Query
from cortex_supervisor.search.source import STAMP_LENGTH, Difference, Stamps, rows_of
from cortex_supervisor.search.text import words_of
from cortex_supervisor.sqlite import ANY_OF, listing

VERSION = 4
RESERVED_BYTES = 32 * 1024**2
"""The index leaves this much of the disk to the journal."""

_TABLES = f"""
    CREATE TABLE entries (
        n INTEGER PRIMARY KEY,  -- the number of its row in the archive
        stamp TEXT NOT NULL,
        key INTEGER NOT NULL,   -- its row in `postings`: see `ranking.key_of`
        subject TEXT,           -- of a triple
        words TEXT NOT NULL     -- FTS5 must be given them again to delete them. A protected entry has none
    );
    CREATE VIRTUAL TABLE postings USING fts5 (
        words, tokenize = 'porter ascii', content = '', detail = none, columnsize = 0
    );
    CREATE TABLE made_with (protected_names TEXT NOT NULL);
    {entity_index.TABLES}
    PRAGMA user_version = {VERSION};
"""


class Index:
    def __init__(self, path: Path, protected_names: Sequence[str]) -> None:
        self.protected_names = protected_names
        self._path = path
        self._connection = _open_if_usable(path, listing(protected_names)) or _make(path, listing(protected_names))
        self._identity = identity(path)
        self._size: int = self._connection.execute("SELECT count(*) FROM entries").fetchone()[0]

    @property
    def is_in_place(self) -> bool:
        return identity(self._path) == self._identity

    def has_room(self) -> bool:
        return shutil.disk_usage(self._path.parent).free >= RESERVED_BYTES

    def blocks(self) -> range:
        return range(self._connection.execute("SELECT coalesce(max(n), 0) FROM entries").fetchone()[0] // BLOCK + 1)

    def stamps(self, block: int) -> Stamps:
        sql = "SELECT json_group_array(json_array(n, stamp)) FROM entries WHERE n BETWEEN ? AND ?"
        return dict(json.loads(self._connection.execute(sql, rows_of(block)).fetchone()[0]))

    def apply(self, difference: Difference) -> None:
        """Each call into SQLite has to win the GIL back from the event loop, so a batch takes only a few."""
        rows = [self._row(n, entry) for n, entry in difference.add.items()]
        run, chosen = self._connection.execute, f"FROM entries WHERE n IN {ANY_OF}"
        removed, added = [listing(difference.remove)], [listing(difference.add)]
        with self._connection:
            run("BEGIN")
            if difference.remove:
                run(f"INSERT INTO postings (postings, rowid, words) SELECT 'delete', key, words {chosen}", removed)
                run(f"DELETE {chosen}", removed)
            if rows:
                places = ",".join(["(?, ?, ?, ?, ?)"] * len(rows))
                run(f"INSERT INTO entries VALUES {places}", [value for row in rows for value in row])
                run(f"INSERT INTO postings (rowid, words) SELECT key, words {chosen}", added)
            entity_index.apply(self._connection, difference.remove, difference.add, self.protected_names)
        self._size += len(rows) - len(difference.remove)

    def find(self, query: Query) -> ranking.Page:
        return ranking.rank(self._connection, self._size, query)

    def find_entities(self, prefix: str, query: str, wanted: int) -> list[str]:
        return entity_index.find(self._connection, self._size, prefix, query, wanted)

    def close(self) -> None:
        self._connection.close()

    def _row(self, n: int, entry: Stored) -> tuple[int, str, int, str | None, str]:
        fields = {} if entry.is_protected(self.protected_names) else entry.fields() or {}
        telling, is_bookkeeping = mayros.without_form(entity_index.without_form(fields))
        value = telling.get("object")
        said = [telling.get(name) for name in ("subject", "predicate", "entry_type", "tags", "data")]
        words = words_of(" ".join(_texts([*said, value.get("node") if isinstance(value, dict) else value])))
        key = ranking.key_of(n, entry.kind, len(words), is_bookkeeping=is_bookkeeping)
        return n, entry.id[-STAMP_LENGTH:], key, fields.get("subject"), " ".join(words)


def delete(path: Path) -> None:
    for part in (sqlite.log_of(path), path):
        part.unlink(missing_ok=True)


def _texts(values: list[object]) -> Iterator[str]:
    """All the names, strings and numbers in some JSON values."""
    while values:
        value = values.pop()
        if isinstance(value, dict):
            values += (*value, *value.values())
        elif isinstance(value, list):
            values += value
        elif value is not None:
            yield str(value)


def _open_if_usable(path: Path, protected_names: str) -> sqlite3.Connection | None:
    with suppress(sqlite3.Error, OSError, UnicodeError):
        connection = _connect(path)
        with suppress(sqlite3.Error, UnicodeError):
            is_ours = sqlite.version_of(connection) == VERSION and not sqlite.is_damaged(connection)
            if is_ours and connection.execute("SELECT * FROM made_with").fetchall() == [(protected_names,)]:
                for table in ("postings", "trigrams"):
                    connection.execute(f"INSERT INTO {table} ({table}) VALUES ('integrity-check')")
                return connection
        connection.close()
    return None


def _make(path: Path, protected_names: str) -> sqlite3.Connection:
    delete(path)
    connection = _connect(path)
    try:
        connection.executescript(_TABLES)
        connection.execute("INSERT INTO made_with VALUES (?)", [protected_names])
    except BaseException:
        connection.close()
        raise
    return connection


def _connect(path: Path) -> sqlite3.Connection:
    """A commit is not synced. A loss of power may undo the latest, and the next start makes those again."""
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=0)
    try:
        for pragma in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL"):
            connection.execute(f"PRAGMA {pragma}")
    except BaseException:
        connection.close()
        raise
    return connection
