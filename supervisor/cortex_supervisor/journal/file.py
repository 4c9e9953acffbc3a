"""The journal's tables, and every statement on them.

A method that is not awaited makes a note: see `Commits`.
"""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from cortex_supervisor.cortex.messages import BODY_LIMIT, Key, Request, as_json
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
    """
    CREATE TABLE feed (
        number INTEGER PRIMARY KEY,
        news TEXT NOT NULL,         -- see `feed.News`
        seq INTEGER,                -- the write that is acknowledged
        at REAL,                    -- when that was
        detail TEXT NOT NULL        -- the id that this write had then; for any other news, JSON
    );
    CREATE INDEX feed_by_seq ON feed (seq);
    -- See `keys.Use`.
    CREATE TABLE keys (
        digest TEXT NOT NULL UNIQUE, fingerprint TEXT NOT NULL, at REAL NOT NULL, seq INTEGER, id TEXT NOT NULL,
        status INTEGER, fallback TEXT, body TEXT
    );
    CREATE INDEX keys_by_seq ON keys (seq);
    UPDATE counters SET name = 'applied' WHERE name = 'batch';
    INSERT INTO counters SELECT 'unsaved_' || store, count(*) FROM writes WHERE state = 'delivered' GROUP BY store;
    """,
)
PAGE_WRITES = 4000
PAGE_BYTES = BODY_LIMIT - 64
"""So that a page always fits in one batch."""
_WRITE = "seq, method, target, hex(headers), hex(body), id, sent_at, accepted_at, error"
_ROWS_PER_INSERT = 96


def count_by_state(connection: sqlite3.Connection) -> dict[str, int]:
    return dict(connection.execute("SELECT state, count(*) FROM writes GROUP BY state"))


class JournalFile(Commits):
    def __init__(self, connection: sqlite3.Connection, displacement: Callable[[], str | None]) -> None:
        super().__init__(connection, displacement)
        self.counters = Counter[str](dict(connection.execute("SELECT name, value FROM counters")))
        self.next_seq: int = 1 + max(self.counters["seq"], *self._column("SELECT coalesce(max(seq), 0) FROM writes"))

    # For start-up, since they block.

    def seqs_at_start(self, store: Store, state: str, *, marked: bool | None = None) -> list[int]:
        sql = "SELECT seq FROM writes WHERE store = ? AND state = ? AND coalesce((sent_at IS NOT NULL) = ?, true)"
        return self._column(sql, store, state, marked)

    def last_item_at_start(self) -> int:
        return int(self._column("SELECT coalesce(max(number), 0) FROM feed")[0])

    def unnumbered_at_start(self) -> list[tuple[str, int, str, float]]:
        """The store, sequence number, id and time of each write that a kill has kept out of the feed."""
        sql = """SELECT store, seq, id, max(accepted_at, (SELECT coalesce(max(at), 0) FROM feed)) FROM writes
            WHERE state != 'rejected' AND NOT EXISTS (SELECT 1 FROM feed WHERE seq = writes.seq)"""
        return self._connection.execute(f"{sql} ORDER BY seq").fetchall()

    def aliases_at_start(self) -> list[tuple[str, str]]:
        return self._connection.execute("SELECT given, latest FROM aliases").fetchall()

    # Writes.

    def take_seq(self) -> int:
        self.next_seq += 1
        return self.next_seq - 1

    async def load(self, seqs: Iterable[int], max_bytes: int = PAGE_BYTES) -> list[Write]:
        """The first of these writes whose bodies fit in `max_bytes`; at least one, if any has a row."""
        page = _page(f"SELECT seq AS place, length(body) + 1 AS size FROM writes WHERE seq IN {ANY_OF}")
        return [
            _write(*row) for row in await self._rows(_WRITE, f"writes WHERE seq IN {page}", listing(seqs), max_bytes)
        ]

    async def kinds_and_ids(self, seqs: Iterable[int]) -> list[tuple[int, str, str]]:
        return await self._rows("seq, kind, id", f"writes WHERE seq IN {ANY_OF}", listing(seqs))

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
        if key := write.request.key:
            self._note("UPDATE keys SET id = ? WHERE digest = ?", [write.id, key.digest])

    def set_rejected(self, seq: int, why: str) -> None:
        self._note("UPDATE writes SET state = 'rejected', sent_at = NULL, error = ? WHERE seq = ?", [why, seq])

    def renumber(self, seq: int, new_seq: int) -> None:
        self._note("UPDATE writes SET seq = ?, state = 'pending', error = NULL WHERE seq = ?", [new_seq, seq])
        self._note("UPDATE keys SET seq = ? WHERE seq = ?", [new_seq, seq])

    def remove(self, seqs: Collection[int]) -> None:
        self._note(f"DELETE FROM writes WHERE seq IN {ANY_OF}", [listing(seqs)])
        self.remove_acknowledgements(seqs)
        self.set_counter("seq", self.next_seq - 1)

    def set_counter(self, name: str, value: int) -> None:
        self.counters[name] = value
        self._note("INSERT OR REPLACE INTO counters VALUES (?, ?)", [name, value])

    async def scrub(self) -> bool:
        await self.settle()
        return await self._in_thread(lambda: scrub(self._connection))

    # The feed.

    def add_item(self, number: int, news: str, detail: str) -> None:
        self._note("INSERT INTO feed VALUES (?, ?, NULL, NULL, ?)", [number, news, detail])

    def add_acknowledgements(self, rows: Iterable[tuple[int, int, float, str]]) -> None:
        """Each is a number, a sequence number, a time and an id."""
        number, seq, at, entry_id = (f"json_extract(value, '$[{place}]')" for place in range(4))
        sql = f"INSERT INTO feed SELECT {number}, 'acknowledged', {seq}, {at}, {entry_id} FROM json_each(?)"
        self._note(sql, [listing(rows)])

    def remove_acknowledgements(self, seqs: Iterable[int]) -> None:
        self._note(f"DELETE FROM feed WHERE seq IN {ANY_OF}", [listing(seqs)])

    def trim_feed(self, applied: int) -> None:
        """An acknowledgement stays with its write, so that an archive which is filled again gets the queued ones."""
        self._note("DELETE FROM feed WHERE seq IS NULL AND number <= ?", [applied])
        self.set_counter("applied", applied)

    async def load_items(self, after: int) -> list[tuple[int, str, str, Write | None]]:
        """A page of numbers, each with its news, its detail and the write that it acknowledges."""
        source = "feed LEFT JOIN writes USING (seq) WHERE (seq IS NULL OR method IS NOT NULL)"
        sizes = f"SELECT number AS place, coalesce(length(body), 0) + 1 AS size FROM {source} AND number > ?"
        page = _page(f"{sizes} ORDER BY number LIMIT {PAGE_WRITES}")
        columns = _WRITE.replace(" id,", " detail,").replace("accepted_at", "printf('%.6f', at)")
        rows = await self._rows(f"number, news, detail, {columns}", f"{source} AND number IN {page}", after, PAGE_BYTES)
        return [(number, news, detail, row[0] and _write(*row)) for number, news, detail, *row in rows]

    async def last_item_about(self, subject: str, after: int, but_for: Iterable[int]) -> int:
        """A create can only have this subject if its body has that text, or has escapes that could spell it."""
        sql = r"""SELECT coalesce((
            SELECT number FROM feed LEFT JOIN writes USING (seq) WHERE number > ?1 AND (
                news IN ('withdrawn', 'cleared', 'dated') OR kind = 'delete-triple'
                OR (kind = 'events' AND instr(?2, ':event:'))
                OR (kind IN ('triple', 'batch') AND seq NOT IN (SELECT value FROM json_each(?5))
                    AND (instr(body, ?2) OR instr(body, ?3) OR instr(body, ?4)))
            ) ORDER BY number DESC), 0)"""
        arguments = after, as_json(subject).encode(), rb"\u", rb"\/", listing(but_for)
        return int((await self._in_thread(lambda: self._column(sql, *arguments)))[0])

    # Idempotency keys.

    async def find_key(self, digest: str, since: float) -> Any:
        sql = "SELECT fingerprint, at, seq, id, status, fallback, body FROM keys WHERE digest = ? AND at > ?"
        return await self._in_thread(lambda: self._connection.execute(sql, [digest, since]).fetchone())

    def begin_key(self, key: Key, likeness: str = "") -> None:
        """With no write, or with none any more."""
        self._note(*_begin_key(key, time.time(), None, likeness))

    async def has_rival(self, key: Key, likeness: str) -> bool:
        """Whether another request that looks the same in a listing has had no result either."""
        sql = "SELECT 1 FROM keys WHERE id = ? AND status IS NULL AND fingerprint != ?"
        return bool(await self._in_thread(lambda: self._column(sql, likeness, key.fingerprint)))

    def drop_keys_of(self, seqs: Iterable[int]) -> None:
        """Unless their clients have had an answer."""
        self._note(f"DELETE FROM keys WHERE seq IN {ANY_OF} AND status IS NULL", [listing(seqs)])

    def finish_key(self, key: Key, status: int, fallback: str | None, body: str | None) -> None:
        sql = """INSERT INTO keys VALUES (?1, ?2, ?3, NULL, '', ?4, ?5, ?6)
            ON CONFLICT (digest) DO UPDATE SET fingerprint = ?2, at = ?3, status = ?4, fallback = ?5, body = ?6"""
        self._note(sql, [key.digest, key.fingerprint, time.time(), status, fallback, body])

    def drop_key(self, key: Key) -> None:
        self._note("DELETE FROM keys WHERE digest = ?", [key.digest])

    def expire_keys(self, before: float, most: int) -> None:
        """The oldest come first, so this looks only at those that go."""
        first_kept = "coalesce((SELECT rowid FROM keys WHERE at >= ? ORDER BY rowid), 0)"
        sql = f"DELETE FROM keys WHERE rowid < max({first_kept}, (SELECT max(rowid) - ? FROM keys))"
        self._note(sql, [before, most])

    def blank_echoes(self) -> None:
        self._note("""UPDATE keys SET body = NULL WHERE instr(body, '"predicate"')""", [])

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
                values += (
                    write.seq,
                    write.route.store,
                    write.route.kind,
                    *write.request[:4],
                    now,
                    write.id,
                    write.sent_at,
                )
            places = ",".join(["(?,?,?,?,?,?,?,?,?,?)"] * len(rows))
            statements.append((f"INSERT INTO writes ({columns}) VALUES {places}", values))
        return statements + [
            _begin_key(each.request.key, now, each.seq, each.id) for each in writes if each.request.key
        ]

    def _write_trial(self, size: int) -> None:
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._apply([("INSERT INTO trial VALUES (zeroblob(?))", [size])])
        self._apply([("DELETE FROM trial", ())])

    async def _rows(self, columns: str, source: str, *arguments: object) -> list[Any]:
        """Sorted. They come as one text, since fetching each row apart would wait for the GIL each time."""
        sql = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        return sorted(json.loads((await self._in_thread(lambda: self._column(sql, *arguments)))[0]))

    def _column(self, sql: str, *arguments: object) -> list[Any]:
        return [value for (value,) in self._connection.execute(sql, arguments)]


def _begin_key(key: Key, now: float, seq: int | None, entry_id: str) -> Statement:
    values = key.digest, key.fingerprint, key.tried_at or now, seq, entry_id
    return "REPLACE INTO keys VALUES (?, ?, ?, ?, ?, NULL, NULL, NULL)", values


def _page(sizes: str) -> str:
    """The SQL for the first places of `sizes` that fit in one more argument's worth of bytes, and at least one."""
    sums = f"SELECT place, size, sum(size) OVER (ORDER BY place) AS total FROM ({sizes})"
    return f"(SELECT place FROM ({sums}) WHERE total <= ? OR total = size)"


def _write(
    seq: int, method: str, target: str, headers: str, body: str, entry_id: str, sent_at: Any, at: Any, error: Any
) -> Write:
    request = Request(method, target, bytes.fromhex(headers), bytes.fromhex(body))
    return Write(seq, lookup(method, request.path), request, entry_id, sent_at, float(at), error)
