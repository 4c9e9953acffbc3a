"""The journal's tables, and every statement on them.

A method that is not awaited makes a note: see `Commits`.
"""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import Store, lookup
from cortex_supervisor.journal.commits import Commits, Statement
from cortex_supervisor.journal.write import Write
from cortex_supervisor.sqlite import ANY_OF, listing, scrub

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
        sent_at REAL,               -- set before a send whose repeat does harm
        -- A row for triples stays pending until it is archived: resending those in order is harmless.
        state TEXT NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'rejected')),
        error TEXT
    );
    CREATE INDEX writes_by_id ON writes (id) WHERE id != '';
    -- Ids that clients were given, for entries that Cortex has since named anew.
    CREATE TABLE aliases (given TEXT PRIMARY KEY, latest TEXT NOT NULL) WITHOUT ROWID;
    CREATE INDEX aliases_by_latest ON aliases (latest);
    -- Memories that Cortex holds, as far as we know. Any other is new.
    CREATE TABLE known_memories (id TEXT PRIMARY KEY) WITHOUT ROWID;
    -- Written and emptied again, to learn whether a full disk has room.
    CREATE TABLE trial (filler BLOB);
    """,
    # A delivered row now waits only for the archive, so a release that has none must not open the file.
    """
    CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
    UPDATE writes SET state = 'pending' WHERE state = 'delivered' AND sent_at IS NOT NULL;
    DROP INDEX writes_by_id;
    """,
)
_ROWS_PER_INSERT = 96  # Within the oldest limit on a statement's arguments.


def count_by_state(connection: sqlite3.Connection) -> dict[str, int]:
    return dict(connection.execute("SELECT state, count(*) FROM writes GROUP BY state"))


class Database(Commits):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self.counters = Counter[str](dict(connection.execute("SELECT name, value FROM counters")))
        self.next_seq: int = 1 + max(self.counters["seq"], *self._column("SELECT coalesce(max(seq), 0) FROM writes"))

    # For start-up, since they block.

    def seqs_at_start(self, store: Store, state: str, *, marked: bool | None = None) -> list[int]:
        sql = "SELECT seq FROM writes WHERE store = ? AND state = ? AND coalesce((sent_at IS NOT NULL) = ?, true)"
        return self._column(sql, store, state, marked)

    def aliases_at_start(self) -> list[tuple[str, str]]:
        return self._connection.execute("SELECT given, latest FROM aliases").fetchall()

    # Writes.

    def take_seq(self) -> int:
        self.next_seq += 1
        return self.next_seq - 1

    async def load(self, seqs: Iterable[int], max_bytes: int) -> list[Write]:
        """The first of these writes whose bodies fit in `max_bytes`; at least one, if any has a row."""
        sizes = f"SELECT seq, length(body) + 1 AS size FROM writes WHERE seq IN {ANY_OF}"
        sums = f"SELECT seq, size, sum(size) OVER (ORDER BY seq) AS total FROM ({sizes})"
        page = f"SELECT seq FROM ({sums}) WHERE total <= ? OR total = size"
        columns = "seq, method, target, hex(headers), hex(body), id, sent_at, accepted_at, error"
        writes = []
        for seq, method, target, headers, body, *rest in await self._rows(columns, page, listing(seqs), max_bytes):
            request = Request(method, target, bytes.fromhex(headers), bytes.fromhex(body))
            writes.append(Write(seq, lookup(method, request.path), request, *rest))
        return writes

    async def kinds_and_ids(self, seqs: Iterable[int]) -> list[tuple[int, str, str]]:
        return await self._rows("seq, kind, id", ANY_OF[1:-1], listing(seqs))

    def insert(self, write: Write) -> None:
        """For a write that is recorded only once Cortex has taken it."""
        self._note(*self._inserts([write])[0])

    def mark(self, seqs: Iterable[int], sent_at: float) -> None:
        self._note(f"UPDATE writes SET sent_at = ? WHERE seq IN {ANY_OF}", [sent_at, listing(seqs)])

    def set_delivered(self, write: Write) -> None:
        self._note(
            "UPDATE writes SET state = 'delivered', id = ?, sent_at = ? WHERE seq = ?",
            [write.id, write.sent_at, write.seq],
        )

    def set_rejected(self, seq: int, why: str) -> None:
        self._note("UPDATE writes SET state = 'rejected', sent_at = NULL, error = ? WHERE seq = ?", [why, seq])

    def renumber(self, seq: int, new_seq: int) -> None:
        self._note("UPDATE writes SET seq = ?, state = 'pending', error = NULL WHERE seq = ?", [new_seq, seq])

    def remove(self, seqs: Iterable[int]) -> None:
        self._note(f"DELETE FROM writes WHERE seq IN {ANY_OF}", [listing(seqs)])
        self.set_counter("seq", self.next_seq - 1)

    def set_counter(self, name: str, value: int) -> None:
        self.counters[name] = value
        self._note("INSERT OR REPLACE INTO counters VALUES (?, ?)", [name, value])

    async def scrub(self) -> bool:
        await self.settle()
        return await self._in_thread(lambda: scrub(self._connection))

    # Ids.

    def add_alias(self, old: str, new: str) -> None:
        self._note("UPDATE aliases SET latest = ? WHERE latest = ?", [new, old])
        self._note("INSERT OR REPLACE INTO aliases VALUES (?, ?)", [old, new])

    def drop_aliases(self, latest: Iterable[str]) -> None:
        self._note(f"DELETE FROM aliases WHERE latest IN {ANY_OF}", [listing(latest)])

    async def known_memories(self) -> set[str]:
        await self.settle_if_possible()
        [ids] = await self._in_thread(lambda: self._column("SELECT json_group_array(id) FROM known_memories"))
        return set(json.loads(ids))

    async def count_known_memories(self) -> int:
        await self.settle()
        return int((await self._in_thread(lambda: self._column("SELECT count(*) FROM known_memories")))[0])

    def add_known_memories(self, ids: Iterable[str]) -> None:
        self._note("INSERT OR IGNORE INTO known_memories SELECT value FROM json_each(?)", [listing(ids)])

    def drop_known_memories(self, ids: Iterable[str]) -> None:
        self._note(f"DELETE FROM known_memories WHERE id IN {ANY_OF}", [listing(ids)])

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

    async def _rows(self, columns: str, seqs: str, *arguments: object) -> list[Any]:
        """In order. They come as one text, since each step of a query has to win the GIL back from a busy loop."""
        sql = f"SELECT json_group_array(json_array({columns})) FROM writes WHERE seq IN ({seqs})"
        return sorted(json.loads((await self._in_thread(lambda: self._column(sql, *arguments)))[0]))

    def _column(self, sql: str, *arguments: object) -> list[Any]:
        return [value for (value,) in self._connection.execute(sql, arguments)]
