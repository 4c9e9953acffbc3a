"""Every statement that changes the archive's tables. Everything here blocks.

The table `changes` is the truth, and an entry is live if its latest change stores it. So a write is withdrawn by
deleting its changes, whatever was built on it since.

Each call into SQLite has to win the GIL back from a busy event loop. So rows go in by the hundred, and come out as one
JSON text.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from cortex_supervisor.archive.changes import Change, ending
from cortex_supervisor.archive.traces import is_mark
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.journal.write import Unsaved
from cortex_supervisor.sqlite import ANY_OF, in_few_sizes, listing, size_of

BLOCK = 512
"""Changes are noted for blocks of this many rows of `entries`, so that even a great many take little room."""

# Two clients that wait at once can be answered in the other order than that in which Cortex gets their writes. The
# journal's order counts, so a write is passed over for an entry that a later one has already changed the other way.
_TAKING_CHANGES = """
    CREATE TEMP VIEW incoming (number, write, store, id, subject, predicate, content, at, client)
    AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0;
    CREATE TEMP TRIGGER take_change INSTEAD OF INSERT ON incoming WHEN NOT EXISTS (
        SELECT 1 FROM entries WHERE store = new.store AND id = new.id
        AND (last_write = new.write OR (last_write > new.write AND live != (new.content NOT NULL)))
    ) BEGIN
        INSERT INTO entries VALUES (
            NULL, new.store, new.content NOT NULL, coalesce(new.write, 0), new.at,
            new.id, new.subject, new.predicate, new.content
        ) ON CONFLICT (store, id) DO UPDATE SET
            live = excluded.live,
            last_write = max(last_write, excluded.last_write),
            subject = coalesce(subject, new.subject),
            predicate = coalesce(predicate, new.predicate),
            -- A memory or proof that is put back keeps its date. A request's content replaces a listing's.
            created_at = iif(content ISNULL OR (store = 'triples' AND excluded.live > live), new.at, created_at),
            content = iif(live, coalesce(new.content, content), coalesce(content, new.content));
        -- As VALUES, since an INSERT with a SELECT that reads the same table makes a temporary one for each row.
        INSERT OR IGNORE INTO changes VALUES (
            new.number, (SELECT n FROM entries WHERE store = new.store AND id = new.id), new.content NOT NULL,
            (SELECT live = coalesce((SELECT stores FROM changes WHERE entry = n ORDER BY number DESC), 0)
                FROM entries WHERE store = new.store AND id = new.id),
            new.at, new.client, new.write
        );
    END;
    CREATE TEMP TABLE listed (id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TEMP TABLE touched (id TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_NOTING_BLOCKS = "CREATE TEMP TABLE changed_blocks (block INTEGER PRIMARY KEY);" + "".join(
    f"""CREATE TEMP TRIGGER note_{event} AFTER {event} ON entries WHEN {row}.n / {BLOCK} NOT IN changed_blocks
    BEGIN INSERT INTO changed_blocks VALUES ({row}.n / {BLOCK}); END;
    -- The triples of a subject may lie in several blocks, and this one can decide whether they are a trace.
    CREATE TEMP TRIGGER note_trace_{event} AFTER {event} ON entries WHEN {is_mark(f"{row}.predicate")} BEGIN
        INSERT INTO changed_blocks SELECT DISTINCT n / {BLOCK} FROM entries
        WHERE store = 'triples' AND live AND subject = {row}.subject AND n / {BLOCK} NOT IN changed_blocks;
    END;"""
    for event, row in (("insert", "new"), ("update", "new"), ("delete", "old"))
)
_IS_UNSAVED = "(write IN (SELECT value FROM json_each(?2)) OR write >= ?3)"
_UNSAVED_ENTRIES = f"entries WHERE +store = ?1 AND n IN (SELECT entry FROM changes WHERE {_IS_UNSAVED})"
_ROWS_AT_ONCE = 256
_EXPIRED_AT_ONCE = 5000

Numbered = tuple[int, int | None, Change]
"""A change, after its number and its write's sequence number."""


class Standing(NamedTuple):
    is_live: bool
    has_changed: bool
    ids: list[str]


class ArchiveFile:
    facts: dict[str, Any]

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        connection.executescript(_TAKING_CHANGES + _NOTING_BLOCKS)
        self._comparing = False
        self.facts = read_facts(connection)
        self._measure()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        facts = self.facts
        try:
            with self.connection:
                self.connection.execute("BEGIN IMMEDIATE")
                yield
        except BaseException:
            self.facts = facts
            raise
        self._measure()

    def note(self, **facts: object) -> None:
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        self._insert("INSERT OR REPLACE INTO facts", rows)
        self.facts = self.facts | facts

    # Changing the contents.

    def apply(self, changes: Sequence[Numbered]) -> None:
        """Of acknowledged writes, in order. A write may name a memory or proof by an id that it has since lost."""
        named = [change.id for _, _, change in changes if change.store != Store.TRIPLES]
        latest = (
            dict(self.pairs(f"SELECT id, latest FROM earlier_ids WHERE id IN {ANY_OF}", listing(named)))
            if named
            else {}
        )
        rows = [(number, seq, store, latest.get(name, name), *rest) for number, seq, (store, name, *rest) in changes]
        self._insert("INSERT INTO incoming", rows)
        if self._comparing:
            self.touch(change.id for _, _, change in changes)

    def apply_found(self, number: int, changes: Sequence[Change]) -> None:
        """Of what Cortex was found to hold or to lack. What fills a store is no change, so it gets the number 0."""
        filled = self.facts.get("filled", ())
        rows = [(number if each.store in filled or each.content is None else 0, None, *each) for each in changes]
        self._insert("INSERT INTO incoming", rows)

    def clear(self, number: int, seq: int, prefix: str, at: float, client: str) -> None:
        """Deletes every triple whose subject begins so, as Cortex does at the end of a sandbox."""
        sql = "SELECT id FROM entries WHERE store = 'triples' AND live AND subject >= ?1 AND subject < ?1 || x'ff'"
        ids = self.column(sql, as_json(prefix)[:-1])
        self.apply([(number, seq, ending(Store.TRIPLES, each, at, client)) for each in ids])

    def withdraw(self, seqs: Iterable[int]) -> None:
        run, writes = self.connection.execute, listing(seqs)
        entries = listing(self.column(f"SELECT DISTINCT entry FROM changes WHERE write IN {ANY_OF}", writes))
        run(f"DELETE FROM changes WHERE write IN {ANY_OF}", [writes])
        run(
            f"DELETE FROM entries WHERE n IN {ANY_OF} AND NOT EXISTS (SELECT 1 FROM changes WHERE entry = n)", [entries]
        )
        before = "SELECT stores FROM changes AS b WHERE b.entry = changes.entry AND b.number < changes.number"
        repeats = f"stores = coalesce(({before} ORDER BY number DESC), 0)"
        run(f"UPDATE changes SET repeats = {repeats} WHERE entry IN {ANY_OF}", [entries])
        live = "SELECT stores FROM changes WHERE entry = n ORDER BY number DESC"
        last_write = "SELECT coalesce(max(write), 0) FROM changes WHERE entry = n"
        run(f"UPDATE entries SET live = ({live}), last_write = ({last_write}) WHERE n IN {ANY_OF}", [entries])

    def rename(self, old: str, new: str) -> None:
        run, entry = self.connection.execute, "store IN ('memories', 'proofs') AND id ="
        names = {
            "given": old,
            "new": new,
            "old": (self.column("SELECT latest FROM earlier_ids WHERE id = ?", old) or [old])[0],
        }
        if names["old"] != new:
            # A listing may have added this entry under its new id before we learnt of the rename.
            only_listed = "NOT EXISTS (SELECT 1 FROM changes WHERE entry = entries.n AND client NOT NULL)"
            is_twin = f"SELECT live OR {only_listed} FROM entries AS old WHERE {entry} :old AND content NOT NULL"
            run(f"DELETE FROM entries WHERE {entry} :new AND ({is_twin})", names)
            run(f"UPDATE OR IGNORE entries SET id = :new WHERE {entry} :old", names)
            run("UPDATE earlier_ids SET latest = :new WHERE latest = :old", names)
            run("INSERT OR REPLACE INTO earlier_ids VALUES (:old, :new)", names)
            run("DELETE FROM earlier_ids WHERE id = :new", names)

    def date(self, store: str, dates: Mapping[str, float]) -> None:
        given = """SELECT coalesce(latest, key) AS name, value AS at
            FROM json_each(?2) LEFT JOIN earlier_ids AS e ON e.id = key"""
        dated = "json_set(content, '$.metadata.created_at', CAST(round(at * 1e6) AS INTEGER))"
        self.connection.execute(
            f"""WITH given AS MATERIALIZED ({given}) UPDATE entries SET created_at = at,
            content = iif(store = 'memories', {dated}, content)
            FROM given WHERE store = ?1 AND id = name AND at < created_at""",
            [store, json.dumps(dates)],
        )

    # Forgetting the past.

    def expire(self, up_to: int, unsaved: Unsaved) -> bool:
        """Forgets deletes up to that number with all before them, and stores that repeat the same client's.

        True if it should be called again.
        """
        again = """SELECT 1 FROM changes AS b
            WHERE b.entry = changes.entry AND b.number < changes.number AND b.stores AND b.client IS changes.client"""
        old = self.pairs(
            f"""SELECT entry, number FROM changes WHERE (repeats OR NOT stores) AND number <= ?1
            AND entry NOT IN (SELECT entry FROM changes WHERE {_IS_UNSAVED})
            AND (NOT stores OR EXISTS ({again})) ORDER BY number LIMIT {_EXPIRED_AT_ONCE}""",
            up_to,
            *_arguments(unsaved),
        )
        self._forget(old)
        if old:
            sql = f"DELETE FROM entries WHERE n IN {ANY_OF} AND NOT EXISTS (SELECT 1 FROM changes WHERE entry = n)"
            self.connection.execute(sql, [listing(entry for entry, _ in old)])
        return len(old) == _EXPIRED_AT_ONCE

    def erase_deleted(self, up_to: int, unsaved: Unsaved) -> tuple[int, int]:
        """Says how many deletes up to that number it has erased, and how many more wait for Cortex to save a write.

        The ids stay until they expire. Without them, what Cortex brings back after a crash would pass for new.
        """
        run, waits = self.connection.execute, f"entry IN (SELECT entry FROM changes WHERE {_IS_UNSAVED})"
        deletes = "FROM changes JOIN entries ON n = entry WHERE number <= ?1 AND NOT stores AND content NOT NULL"
        arguments = up_to, *_arguments(unsaved)
        counts = run(f"SELECT total(NOT {waits}), total({waits} AND NOT live) {deletes} AND NOT repeats", arguments)
        erased, waiting = map(int, counts.fetchone())
        last = self.pairs(f"SELECT entry, max(number) {deletes} AND NOT {waits} GROUP BY entry", *arguments)
        self._forget(last)
        touched = [listing(entry for entry, _ in last)]
        emptied = f"n IN {ANY_OF} AND NOT EXISTS (SELECT 1 FROM changes WHERE entry = n AND stores)"
        run(f"UPDATE entries SET subject = NULL, predicate = NULL, content = NULL WHERE {emptied}", touched)
        marks = "SELECT number, n, 0, 1, at, NULL, NULL FROM history_begins, entries"
        run(f"INSERT OR IGNORE INTO changes {marks} WHERE {emptied}", touched)
        return erased, waiting

    def _forget(self, changes: Sequence[tuple[int, int]]) -> None:
        """Each is an entry and a number. A delete takes all the entry's earlier changes with it."""
        given = "SELECT json_extract(value, '$[1]'), json_extract(value, '$[0]') FROM json_each(?1)"
        deletes = f"SELECT * FROM changes WHERE (number, entry) IN ({given}) AND NOT stores"
        for sql in (
            f"""UPDATE history_begins SET (at, number) = (
                SELECT max(at), max(number)
                FROM (SELECT at, number FROM ({deletes} AND NOT repeats) UNION ALL SELECT * FROM history_begins))""",
            f"""DELETE FROM changes WHERE (number, entry) IN (
                SELECT c.number, c.entry
                FROM (SELECT entry, max(number) AS number FROM ({deletes}) GROUP BY entry) AS d
                JOIN changes AS c ON c.entry = d.entry AND c.number < d.number UNION ALL {given})""",
        ):
            self.connection.execute(sql, [listing(changes)])

    # What it holds.

    def ids(self, store: str, *, among: Iterable[str] | None = None, live: bool = True) -> set[str]:
        sql = "SELECT id FROM entries WHERE store = ? AND live = ?"
        if among is None:
            return set(self.column(sql, store, live))
        return set(self.column(f"{sql} AND id IN {ANY_OF}", store, live, listing(among)))

    def known_ids(self, store: str, *, among: Sequence[str]) -> set[str]:
        sql = f"SELECT id FROM entries WHERE store = ?2 AND id IN {ANY_OF.replace('?', '?1')}"
        earlier = f"SELECT id FROM earlier_ids WHERE id IN {ANY_OF.replace('?', '?1')}"
        return set(self.column(f"{sql} UNION {earlier}", listing(among), store))

    def expected(self, store: str, unsaved: Unsaved) -> tuple[set[str], set[str]]:
        """The ids that Cortex should hold before it gets the unsaved writes, and those that it should no longer."""
        live, ended = self.ids(store), self.ids(store, live=False)
        saved = f"SELECT stores FROM changes WHERE entry = n AND NOT coalesce({_IS_UNSAVED}, 0) ORDER BY number DESC"
        for each, stores in self.pairs(f"SELECT id, ({saved}) FROM {_UNSAVED_ENTRIES}", store, *_arguments(unsaved)):
            live.discard(each)
            ended.discard(each)
            if stores is not None:
                (live if stores else ended).add(each)
        earlier = "SELECT earlier_ids.id FROM earlier_ids CROSS JOIN entries ON store = ? AND entries.id = latest"
        return live, ended.union(self.column(earlier, store))

    def unsaved_ids(self, store: str, unsaved: Unsaved, most: int = -1) -> list[str]:
        return self.column(f"SELECT id FROM {_UNSAVED_ENTRIES} LIMIT {most}", store, *_arguments(unsaved))

    def changed_since(self, store: str, number: int) -> list[str]:
        sql = "SELECT id FROM entries WHERE +store = ? AND n IN (SELECT entry FROM changes WHERE number > ?)"
        return self.column(sql, store, number)

    def standing(self, store: str, ids: Iterable[str], since: int) -> dict[str, Standing]:
        """For those of these ids, latest or earlier, that name an entry."""
        changed = "EXISTS (SELECT 1 FROM changes WHERE entry = n AND number > ?3)"
        earlier = "json((SELECT json_group_array(id) FROM earlier_ids WHERE latest = e.id))"
        sql = f"""SELECT given.value, json_array(live, {changed}, e.id, {earlier}) FROM json_each(?2) AS given
            CROSS JOIN entries AS e ON store = ?1
            AND e.id = coalesce((SELECT latest FROM earlier_ids WHERE id = given.value), given.value)"""
        rows = self._as_json(
            f"WITH found(a, b) AS ({sql}) SELECT json_group_array(json_array(a, json(b))) FROM found",
            [store, listing(ids), since],
        )
        return {each: Standing(live, changed, [latest, *earlier]) for each, (live, changed, latest, earlier) in rows}

    def first_dates(self) -> dict[str, int]:
        """In microseconds, of the memories that Cortex was given late, and so has dated later."""
        sql = """SELECT id, CAST(round(created_at * 1e6) AS INTEGER) FROM entries
            WHERE store = 'memories' AND id IN (SELECT latest FROM earlier_ids)"""
        return dict(self.pairs(sql))

    def written_by_clients(self, store: str, among: Iterable[str]) -> set[str]:
        sql = f"SELECT id FROM entries JOIN changes ON entry = n WHERE store = ? AND id IN {ANY_OF} AND client NOT NULL"
        return set(self.column(sql, store, listing(among)))

    def ever_deleted(self, store: str, among: Iterable[str]) -> set[str]:
        sql = f"SELECT id FROM entries JOIN changes ON entry = n WHERE store = ? AND id IN {ANY_OF} AND NOT stores"
        return set(self.column(sql, store, listing(among)))

    def entries(self, store: str, ids: Iterable[str]) -> list[Change]:
        """Oldest first, whether live or not."""
        rows = "json_group_array(json_array(store, id, subject, predicate, content, created_at, NULL))"
        sql = f"SELECT {rows} FROM entries WHERE store = ? AND id IN {ANY_OF} AND json_valid(content)"
        found = json.loads(self.connection.execute(sql, [store, listing(ids)]).fetchone()[0])
        return sorted(map(Change._make, found), key=lambda change: change.at)

    def earlier_ids(self) -> dict[str, str]:
        return dict(self.pairs("SELECT id, latest FROM earlier_ids"))

    def last_number(self) -> int:
        return int(self.column("SELECT coalesce(max(number), 0) FROM changes")[0])

    def last_time(self) -> float:
        return float(*self.column("SELECT at FROM changes ORDER BY number DESC LIMIT 1"))

    def blocks(self) -> range:
        return range(self.column("SELECT coalesce(max(n), 0) FROM entries")[0] // BLOCK + 1)

    def take_changed_blocks(self) -> set[int]:
        """Those in which a row has changed since the last call, or since the file was opened."""
        if blocks := set(self.column("SELECT block FROM changed_blocks")):
            self.connection.execute("DELETE FROM changed_blocks")
        return blocks

    # Comparing with a listing of the graph, while writes go on. A triple that a write touches is left out.

    def begin_comparison(self, unsaved: Unsaved) -> None:
        self.end_comparison()
        self._comparing = True
        sql = f"INSERT INTO touched SELECT id FROM {_UNSAVED_ENTRIES}"
        self.connection.execute(sql, [Store.TRIPLES, *_arguments(unsaved)])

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
        return set(self.column("SELECT value FROM json_each(?) WHERE value NOT IN touched", listing(ids)))

    def unlisted(self, after: str, most: int) -> list[str]:
        sql = "SELECT id FROM entries WHERE store = ? AND id > ? AND id NOT IN listed AND id NOT IN touched AND live"
        return sorted(self.column(f"{sql} ORDER BY id LIMIT ?", Store.TRIPLES, after, most))

    def column(self, sql: str, *arguments: object) -> list[Any]:
        return self._as_json(f"WITH found(value) AS ({sql}) SELECT json_group_array(value) FROM found", arguments)

    def pairs(self, sql: str, *arguments: object) -> list[Any]:
        return self._as_json(
            f"WITH found(a, b) AS ({sql}) SELECT json_group_array(json_array(a, b)) FROM found", arguments
        )

    def _as_json(self, sql: str, arguments: Sequence[object]) -> list[Any]:
        return list(json.loads(self.connection.execute(sql, arguments).fetchone()[0]))

    def _insert(self, into: str, rows: Sequence[Sequence[object]]) -> None:
        for some in in_few_sizes(rows, _ROWS_AT_ONCE):
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self.connection.execute(f"{into} VALUES {places}", [value for row in some for value in row])

    def _measure(self) -> None:
        self.counts = count_live(self.connection)
        self.size = size_of(self.connection)


def _arguments(unsaved: Unsaved) -> tuple[str, int]:
    """The second and third of a statement that has `_IS_UNSAVED`."""
    return listing(unsaved.seqs), unsaved.first_new


def read_facts(connection: sqlite3.Connection) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in connection.execute("SELECT * FROM facts")}


def count_live(connection: sqlite3.Connection) -> Counter[str]:
    return Counter(dict(connection.execute("SELECT store, live FROM counts")))
