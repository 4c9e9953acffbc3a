"""The archive's tables, and every statement that changes them. Everything here blocks.

Each call into SQLite gives up the GIL and has to win it back from a busy event loop. So rows go in by the hundred,
and come out as one JSON text.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from cortex_supervisor.archive.changes import Change, ending
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.sqlite import ANY_OF, listing, size_of

FORMATS = (
    """
    -- One row for each time that a triple, memory or proof was there. `Change` says what the parts hold.
    CREATE TABLE entries (
        n INTEGER PRIMARY KEY AUTOINCREMENT,
        store TEXT NOT NULL,
        id TEXT NOT NULL,
        subject TEXT,
        predicate TEXT,
        content TEXT,       -- NULL in a row that only says that this id must not come back
        began REAL NOT NULL,
        began_by TEXT,      -- the client; NULL if we found it in Cortex
        ended REAL,
        ended_by TEXT
    );
    CREATE UNIQUE INDEX live_by_id ON entries (store, id) WHERE ended IS NULL;
    CREATE INDEX live_by_subject ON entries (store, subject) WHERE ended IS NULL;
    CREATE INDEX live_by_predicate ON entries (store, predicate) WHERE ended IS NULL;
    CREATE INDEX ended_by_id ON entries (id) WHERE ended IS NOT NULL;
    CREATE INDEX ended_by_time ON entries (ended) WHERE ended IS NOT NULL;
    -- The changes of acknowledged writes that Cortex has not taken and saved. `seq` is the journal's.
    CREATE TABLE pending (
        seq INTEGER NOT NULL,
        store TEXT NOT NULL,
        id TEXT NOT NULL,
        subject TEXT,
        predicate TEXT,
        content TEXT,
        at REAL NOT NULL,
        client TEXT,
        UNIQUE (seq, id)
    );
    CREATE INDEX pending_by_id ON pending (id, seq);
    CREATE INDEX pending_by_subject ON pending (store, subject);
    CREATE INDEX pending_by_predicate ON pending (store, predicate);
    -- The contents with every acknowledged write.
    CREATE VIEW present AS
        SELECT store, id, subject, predicate, content, began, began_by FROM entries AS e
        WHERE ended IS NULL AND NOT EXISTS (SELECT 1 FROM pending WHERE id = e.id AND +store = e.store)
        UNION ALL
        SELECT store, id, subject, predicate, content, at, client FROM pending AS p
        WHERE content IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM pending WHERE id = p.id AND +store = p.store AND seq > p.seq);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    -- One row: every delete since then is known.
    CREATE TABLE history_begins AS SELECT (julianday('now') - 2440587.5) * 86400 AS at;
    CREATE TRIGGER history_expires AFTER DELETE ON entries WHEN old.ended IS NOT NULL AND old.content IS NOT NULL
    BEGIN UPDATE history_begins SET at = max(at, old.ended); END;
    """,
)
_SCRATCH = """
    CREATE TEMP TABLE listed (id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TEMP TABLE touched (id TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_SETTLED = "id NOT IN touched AND id NOT IN (SELECT id FROM pending)"
"""No write has come near it since the comparison began."""
_ROWS_AT_ONCE = 120  # Within the oldest limit on a statement's arguments.
_EXPIRED_AT_ONCE = 5000


class Database:
    facts: dict[str, Any]

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        connection.executescript(_SCRATCH)
        self._comparing = False
        self._read_back()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self.connection:
                self.connection.execute("BEGIN IMMEDIATE")
                yield
        except BaseException:
            self._read_back()
            raise
        self.size = size_of(self.connection)

    def note(self, facts: Mapping[str, object]) -> None:
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        self._insert("INSERT OR REPLACE INTO facts VALUES {}", rows)
        self.facts = self.facts | dict(facts)

    def note_unsaved(self, store: str, writes: int) -> None:
        self.note({f"unsaved_{store}": self.facts.get(f"unsaved_{store}", 0) + writes})

    # Feeding.

    def stage(self, rows: Sequence[tuple[object, ...]]) -> None:
        """Each row is a sequence number followed by a change."""
        self._insert("INSERT OR IGNORE INTO pending VALUES {}", rows)

    def unstage(self, seqs: Iterable[int]) -> None:
        self.connection.execute(f"DELETE FROM pending WHERE seq IN {ANY_OF}", [listing(seqs)])

    def staged_seqs(self) -> list[int]:
        return self.column("SELECT DISTINCT seq FROM pending")

    def apply_all_staged(self) -> int:
        self.apply([Change(*row[1:]) for row in self.connection.execute("SELECT * FROM pending ORDER BY seq")])
        return self.connection.execute("DELETE FROM pending").rowcount

    def apply(self, changes: Sequence[Change], *, found: bool = False) -> None:
        """In order. Applying the same changes again leaves the same contents. A comparison's own are `found`."""
        for (store, begins), run in groupby(changes, lambda change: (change.store, change.content is not None)):
            if begins:
                self._begin(store, list(run))
            else:
                self._end(store, list(run))
        if self._comparing and not found:
            self.touch(change.id for change in changes)

    def rename(self, store: str, earlier: Sequence[str], new: str, at: float) -> None:
        """Cortex has named an entry anew."""
        arguments = [new, store, listing(earlier)]
        if self.ids(store, among=[new]):  # We found it in Cortex before we knew what it was.
            sql = f"DELETE FROM entries WHERE store = ? AND ended IS NULL AND id IN {ANY_OF}"
            self.counts[store] -= self.connection.execute(sql, arguments[1:]).rowcount
        sql = f"SET id = ? WHERE store = ? AND id IN {ANY_OF}"
        self.connection.execute(f"UPDATE entries {sql} AND ended IS NULL", arguments)
        self.connection.execute(f"UPDATE pending {sql}", arguments)
        self._end(store, [ending(store, each, at, None) for each in earlier])

    def expire(self, before: float) -> bool:
        """Says whether there may be more."""
        sql = "DELETE FROM entries WHERE n IN (SELECT n FROM entries WHERE ended < ? LIMIT ?)"
        return self.connection.execute(sql, [before, _EXPIRED_AT_ONCE]).rowcount == _EXPIRED_AT_ONCE

    # What it holds, leaving pending changes aside.

    def ids(self, store: str, *, among: Iterable[str] | None = None, up_to: int = 2**62) -> set[str]:
        sql = "SELECT id FROM entries WHERE store = ? AND ended IS NULL AND +n <= ?"
        if among is None:
            return set(self.column(sql, store, up_to))
        return set(self.column(f"{sql} AND id IN {ANY_OF}", store, up_to, listing(among)))

    def ended_ids(self, store: str, *, among: Iterable[str] | None = None) -> set[str]:
        """Some may have begun again."""
        sql = "SELECT id FROM entries WHERE ended IS NOT NULL AND +store = ?"
        return set(
            self.column(sql, store)
            if among is None
            else self.column(f"{sql} AND id IN {ANY_OF}", store, listing(among))
        )

    def entries(self, store: str, ids: Iterable[str]) -> list[Change]:
        """Oldest first."""
        rows = "json_group_array(json_array(store, id, subject, predicate, content, began, began_by))"
        sql = f"SELECT {rows} FROM entries WHERE store = ? AND ended IS NULL AND id IN {ANY_OF} AND json_valid(content)"
        found = json.loads(self.connection.execute(sql, [store, listing(ids)]).fetchone()[0])
        return sorted(map(Change._make, found), key=lambda change: change.at)

    def last_row(self) -> int:
        return int(self.column("SELECT coalesce(max(n), 0) FROM entries")[0])

    def pending_ids(self, store: str, most: int) -> list[str]:
        return self.column("SELECT DISTINCT id FROM pending WHERE store = ? LIMIT ?", store, most)

    # Comparing with a listing of the graph, while writes go on.

    def begin_comparison(self) -> None:
        self.end_comparison()
        self._comparing = True

    def end_comparison(self) -> None:
        self._comparing = False
        self.connection.executescript("DELETE FROM listed; DELETE FROM touched")

    def touch(self, ids: Iterable[str]) -> None:
        self.connection.execute(f"INSERT OR IGNORE INTO touched {ANY_OF[1:-1]}", [listing(ids)])

    def take_listed(self, ids: Collection[str]) -> set[str]:
        """Returns those that we do not hold."""
        self.connection.execute(f"INSERT OR IGNORE INTO listed {ANY_OF[1:-1]}", [listing(ids)])
        return self.untouched(set(ids) - self.ids(Store.TRIPLES, among=ids))

    def untouched(self, ids: Iterable[str]) -> set[str]:
        if not self._comparing:
            raise sqlite3.OperationalError("it was replaced during a comparison")
        return set(self.column(f"SELECT id FROM (SELECT value AS id FROM json_each(?)) WHERE {_SETTLED}", listing(ids)))

    def unlisted(self, after: str, most: int) -> list[str]:
        sql = f"SELECT id FROM entries WHERE store = ? AND ended IS NULL AND id > ? AND id NOT IN listed AND {_SETTLED}"
        return sorted(self.column(f"{sql} ORDER BY id LIMIT ?", Store.TRIPLES, after, most))

    def column(self, sql: str, *arguments: object) -> list[Any]:
        query = f"WITH found(value) AS ({sql}) SELECT json_group_array(value) FROM found"
        values: list[Any] = json.loads(self.connection.execute(query, arguments).fetchone()[0])
        return values

    def _begin(self, store: str, changes: Sequence[Change]) -> None:
        if store != Store.TRIPLES:  # Only a triple's id can begin twice.
            ended = self.ended_ids(store, among=[change.id for change in changes])
            changes = [change for change in changes if change.id not in ended]
            # It may have been found in Cortex a moment ago, and a client's request holds more than Cortex shows.
            sql = """UPDATE entries SET content = column3 FROM (VALUES {})
                WHERE store = column1 AND id = column2 AND ended IS NULL AND began_by IS NULL"""
            self._insert(sql, [(store, each.id, each.content) for each in changes if each.client is not None])
        columns = "store, id, subject, predicate, content, began, began_by"
        self.counts[store] += self._insert(f"INSERT OR IGNORE INTO entries ({columns}) VALUES {{}}", changes)

    def _end(self, store: str, changes: Sequence[Change]) -> None:
        first = {change.id: (store, change.id, change.at, change.client) for change in reversed(changes)}
        unknown = first.keys() - self.ids(store, among=first) - self.ended_ids(store, among=first)
        sql = "INSERT INTO entries (store, id, began, ended, ended_by) SELECT *, column3, NULL FROM (VALUES {})"
        self._insert(sql, [first[each][:3] for each in unknown])
        sql = """UPDATE entries SET ended = max(began, column3), ended_by = column4 FROM (VALUES {})
            WHERE store = column1 AND id = column2 AND ended IS NULL"""
        self.counts[store] -= self._insert(sql, list(first.values()))

    def _insert(self, sql: str, rows: Sequence[Sequence[object]]) -> int:
        """Runs a statement that has `{}` in place of its rows, and says how many it changed."""
        changed = 0
        for at in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[at : at + _ROWS_AT_ONCE]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            changed += self.connection.execute(sql.format(places), [value for row in some for value in row]).rowcount
        return changed

    def _read_back(self) -> None:
        self.facts = read_facts(self.connection)
        self.counts = count_live(self.connection)
        self.size = size_of(self.connection)


def read_facts(connection: sqlite3.Connection) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in connection.execute("SELECT * FROM facts")}


def count_live(connection: sqlite3.Connection) -> Counter[str]:
    return Counter(dict(connection.execute("SELECT store, count(*) FROM entries WHERE ended IS NULL GROUP BY store")))
