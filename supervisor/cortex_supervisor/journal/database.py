"""The journal's tables, and every statement on them.

A method that is not awaited makes a note: see `Commits`.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import Store, lookup
from cortex_supervisor.journal.commits import Commits, Statement
from cortex_supervisor.journal.write import Write

FORMATS = (
    """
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
    """,
)
# Needs no new format, since a release that does not know it leaves it alone.
_COUNTERS = "CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID"
_ANY_OF = "(SELECT value FROM json_each(?))"
_ROWS_PER_INSERT = 96  # Within the oldest limit on a statement's arguments.


def count_by_state(connection: sqlite3.Connection) -> dict[str, int]:
    return dict(connection.execute("SELECT state, count(*) FROM writes GROUP BY state"))


class Database(Commits):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        connection.execute(_COUNTERS)
        last = "SELECT max(seq) AS last FROM writes UNION SELECT value FROM counters WHERE name = 'seq'"
        self.next_seq: int = self._column(f"SELECT coalesce(max(last), 0) + 1 FROM ({last})")[0]

    # For start-up, since they block.

    def seqs_at_start(self, store: Store, state: str, *, marked: bool) -> list[int]:
        sql = "SELECT seq FROM writes WHERE store = ? AND state = ? AND (sent_at IS NOT NULL) = ?"
        return self._column(sql, store, state, marked)

    def aliases_at_start(self) -> list[tuple[str, str]]:
        return self._connection.execute("SELECT given, latest FROM aliases").fetchall()

    def known_memories_at_start(self) -> set[str]:
        return set(self._column("SELECT id FROM known_memories"))

    # Writes.

    def take_seq(self) -> int:
        self.next_seq += 1
        return self.next_seq - 1

    async def load(self, seqs: Iterable[int], max_bytes: int) -> list[Write]:
        """The first of these writes whose bodies fit in `max_bytes`; at least one, if any has a row."""
        wanted = _listing(seqs)

        def rows() -> list[Write]:
            writes: list[Write] = []
            room = max_bytes
            columns = "seq, method, target, headers, body, id, sent_at, accepted_at, error"
            sql = f"SELECT {columns} FROM writes WHERE seq IN {_ANY_OF} ORDER BY seq"
            with closing(self._connection.execute(sql, [wanted])) as cursor:
                for seq, method, target, headers, body, *rest in cursor:
                    room -= len(body) + 1
                    if room < 0 and writes:
                        break
                    request = Request(method, target, headers, body)
                    writes.append(Write(seq, lookup(method, request.path), request, *rest))
            return writes

        return await self._in_thread(rows)

    async def kinds_and_ids(self, seqs: Iterable[int]) -> list[tuple[int, str, str]]:
        sql, wanted = f"SELECT seq, kind, id FROM writes WHERE seq IN {_ANY_OF} ORDER BY seq", _listing(seqs)
        return await self._in_thread(lambda: self._connection.execute(sql, [wanted]).fetchall())

    def insert(self, write: Write) -> None:
        """For a write that is recorded only once Cortex has taken it."""
        self._note(*self._inserts([write])[0])

    def mark(self, seqs: Iterable[int], sent_at: float) -> None:
        self._note(f"UPDATE writes SET sent_at = ? WHERE seq IN {_ANY_OF}", [sent_at, _listing(seqs)])

    def set_delivered(self, write: Write) -> None:
        self._note("UPDATE writes SET state = 'delivered', id = ?, sent_at = NULL WHERE seq = ?", [write.id, write.seq])

    def set_pending(self, seqs: Iterable[int]) -> None:
        self._note(f"UPDATE writes SET state = 'pending' WHERE seq IN {_ANY_OF}", [_listing(seqs)])

    def set_rejected(self, seq: int, why: str) -> None:
        self._note("UPDATE writes SET state = 'rejected', sent_at = NULL, error = ? WHERE seq = ?", [why, seq])

    def renumber(self, seq: int, new_seq: int) -> None:
        self._note("UPDATE writes SET seq = ?, state = 'pending', error = NULL WHERE seq = ?", [new_seq, seq])

    def remove(self, seqs: Iterable[int]) -> None:
        self._note(f"DELETE FROM writes WHERE seq IN {_ANY_OF}", [_listing(seqs)])
        self._note("INSERT OR REPLACE INTO counters VALUES ('seq', ?)", [self.next_seq - 1])

    # Ids.

    def add_alias(self, old: str, new: str) -> None:
        self._note("UPDATE aliases SET latest = ? WHERE latest = ?", [new, old])
        self._note("INSERT OR REPLACE INTO aliases VALUES (?, ?)", [old, new])

    def drop_aliases(self, latest: Iterable[str]) -> None:
        self._note(f"DELETE FROM aliases WHERE latest IN {_ANY_OF}", [_listing(latest)])

    def add_known_memories(self, ids: Iterable[str]) -> None:
        self._note("INSERT OR IGNORE INTO known_memories SELECT value FROM json_each(?)", [_listing(ids)])

    def drop_known_memories(self, ids: Iterable[str]) -> None:
        self._note(f"DELETE FROM known_memories WHERE id IN {_ANY_OF}", [_listing(ids)])

    def _inserts(self, writes: Sequence[Write]) -> list[Statement]:
        columns = "seq, store, kind, method, target, headers, body, accepted_at, id, sent_at"
        now, statements = time.time(), list[Statement]()
        for at in range(0, len(writes), _ROWS_PER_INSERT):
            rows = writes[at : at + _ROWS_PER_INSERT]
            values: list[object] = []
            for write in rows:
                values += (write.seq, write.route.store, write.route.kind, *write.request, now, write.id, write.sent_at)
            places = ",".join(["(?,?,?,?,?,?,?,?,?,?)"] * len(rows))
            statements.append((f"INSERT INTO writes ({columns}) VALUES {places}", values))
        return statements

    def _write_trial(self, size: int) -> None:
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._apply([("INSERT INTO trial VALUES (zeroblob(?))", [size])])
        self._apply([("DELETE FROM trial", ())])

    def _column(self, sql: str, *arguments: object) -> list[Any]:
        return [value for (value,) in self._connection.execute(sql, arguments)]


def _listing(values: Iterable[object]) -> str:
    return json.dumps(list(values))
