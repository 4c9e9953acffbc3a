"""Reads the archive, or a copy of it, on a connection of its own, so that the daemon is never kept waiting."""

import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cortex_supervisor import sqlite
from cortex_supervisor.archive.file import count_live, read_facts
from cortex_supervisor.backup.differences import IMPORT, RESTORE, Cut, Life, Logged, undoer_of, was_live
from cortex_supervisor.backup.stored import Stored, key_of
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import bare
from cortex_supervisor.errors import SupervisorError

_PAGE = 500
_NEWEST = 5000
_EARLIER_IDS = (
    "iif(store = 'triples', '', (SELECT coalesce(group_concat(id), '') FROM earlier_ids WHERE latest = e.id))"
)
ENTRY = f"store, id, subject, predicate, content, created_at, {_EARLIER_IDS}"
_KEY = "iif(store = 'triples', id, key_of(store, id, subject, content)) AS key"
_EVENTS = f"""
    SELECT number, entry, at, iif(stores, 'stored', 'deleted'), client, {ENTRY}
    FROM changes CROSS JOIN entries AS e ON n = entry
    WHERE (number, entry) < (:number, :entry) AND NOT repeats AND content NOT NULL AND at BETWEEN :since AND :until
    AND (:client IS NULL OR client = :client) AND (:subject IS NULL OR subject IN (:subject, :bare))
    ORDER BY number DESC, entry DESC LIMIT {_PAGE}
"""

Keyed = Iterator[tuple[str, Stored]]
"""Entries with their keys: in the order of those, and oldest first among equals."""


class Event(NamedTuple):
    """A change that had an effect."""

    change: int
    at: float
    action: str
    client: str | None
    entry: Stored


@contextmanager
def reading(path: Path) -> Iterator["Records"]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)) as opened:
            yield Records(opened)
    except sqlite3.Error as error:
        if sqlite.is_corruption(error):
            hint = "It is damaged; the next start sets it aside and fills a new one"
        elif getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_IOERR_SHM")):
            hint = "Its file system may not let two programs share it; if so, put the data folder on a local disk"
        else:
            hint = "Check the free space there and in the temporary folder"
        raise SupervisorError(f"cannot work on {path}: {error}. {hint}.") from error


class Records:
    """Everything that it gives is as of one moment."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.create_function("key_of", 4, key_of, deterministic=True)
        connection.execute("BEGIN")
        facts = read_facts(connection)
        self.is_filled = set(facts.get("filled", ())) >= set(Store)
        self.being_purged: list[str] = (facts.get("purge") or {}).get("old", [])
        """The folders in `set-aside/` that an unfinished purge is to remove."""
        self.last_change: int = connection.execute("SELECT coalesce(max(number), 0) FROM changes").fetchone()[0]
        self.begins = Cut(*connection.execute("SELECT number + 1, at FROM history_begins").fetchone())
        """The earliest point that the history can go back to."""

    def count(self) -> dict[str, int]:
        counts = count_live(self._connection)
        return {store.value: counts[store] for store in Store}

    def count_deleted(self) -> dict[str, int]:
        sql = """SELECT store, count(*) FROM changes JOIN entries ON n = entry
            WHERE NOT stores AND NOT repeats AND content NOT NULL GROUP BY store"""
        return {store.value: 0 for store in Store} | dict(self._connection.execute(sql))

    def count_not_restorable(self) -> dict[str, int]:
        counts = Counter(entry.store for entry in self.present() if entry.body() is None)
        return {store.value: counts[store] for store in Store}

    def present(self) -> Iterator[Stored]:
        return map(Stored._make, self._connection.execute(f"SELECT {ENTRY} FROM entries AS e WHERE live ORDER BY n"))

    def triples_under(self, prefix: str, *, with_deleted: bool = False) -> Iterator[tuple[str, float, int]]:
        """Those whose subjects begin so: the three parts as a JSON list, the date, and the number of the row."""
        sql = f"""SELECT '[' || subject || ',' || predicate || ',' || content || ']', created_at, n FROM entries
            WHERE store = 'triples' AND {"content NOT NULL" if with_deleted else "live"}
            AND subject >= ?1 AND subject < ?1 || x'ff'"""
        return self._connection.execute(sql, [as_json(prefix)[:-1]])

    def is_taken(self, entry_id: str, by_other_than: Stored | None = None) -> bool:
        """Whether this id, as its latest or an earlier one, names a live memory or proof, or one unlike this."""
        sql = """SELECT live, key_of(store, id, subject, content) FROM entries WHERE store IN ('memories', 'proofs')
            AND id = coalesce((SELECT latest FROM earlier_ids WHERE id = ?1), ?1) AND content NOT NULL"""
        for live, key in self._connection.execute(sql, [entry_id]):
            return bool(live or (by_other_than and key != by_other_than.key))
        return False

    def as_of(self, cut: Cut | None = None) -> Keyed:
        if cut:
            return ((key, life.entry) for key, life in self._lives("true", cut) if was_live(life, cut))
        rows = self._connection.execute(f"SELECT {_KEY}, {ENTRY} FROM entries AS e WHERE live ORDER BY key, n")
        return ((row[0], Stored._make(row[1:])) for row in rows)

    def changed_since(self, cut: Cut) -> Iterator[tuple[str, Life]]:
        return self._lives("n IN (SELECT entry FROM changes WHERE number >= :number)", cut)

    def changed_by(self, client: str, cut: Cut, until: int) -> Iterator[tuple[str, Life]]:
        """With the memories and proofs that an import or a restore has added since, as those may be their twins."""
        since = "SELECT entry FROM changes WHERE number >= :number AND"
        its_own = f"{since} number <= :until AND client = :client"
        twins = f"{since} client IN ('{IMPORT}', '{RESTORE}', :undoer)"
        condition = f"n IN ({its_own} UNION SELECT n FROM entries WHERE store != 'triples' AND n IN ({twins}))"
        return self._lives(condition, cut, client=client, undoer=undoer_of(client), until=until)

    def select(self, sql: str, **arguments: object) -> list[Any]:
        return self._connection.execute(sql, arguments).fetchall()

    def clients_since(self, cut: Cut) -> list[str]:
        sql = "SELECT DISTINCT client FROM changes WHERE number >= ? AND client NOT NULL ORDER BY client"
        return [name for (name,) in self._connection.execute(sql, [cut.number])]

    def times(self) -> Iterator[tuple[int, float]]:
        """The number and time of each change that passed through the proxy, newest first."""
        sql = "SELECT number, at FROM changes WHERE client NOT NULL GROUP BY number ORDER BY number DESC"
        return self._connection.execute(sql)

    def longest_client(self) -> int:
        """Among the newest changes."""
        newest = f"SELECT client FROM changes ORDER BY number DESC LIMIT {_NEWEST}"
        return int(self._connection.execute(f"SELECT coalesce(max(length(client)), 0) FROM ({newest})").fetchone()[0])

    def events(
        self, since: float = 0, until: float = math.inf, subject: str | None = None, client: str | None = None
    ) -> Iterator[Event]:
        """Newest first. Each page is read on its own, so that a pager left open does not keep the log from emptying."""
        self._connection.execute("COMMIT")
        names = {"client": client, "subject": subject and as_json(subject), "bare": subject and as_json(bare(subject))}
        arguments = {"since": since, "until": until, "number": self.last_change + 1, "entry": 0, **names}
        while page := self._connection.execute(_EVENTS, arguments).fetchall():
            yield from [Event(row[0], row[2], row[3], row[4], Stored._make(row[5:])) for row in page]
            arguments |= {"number": page[-1][0], "entry": page[-1][1]}

    def copy_to(self, path: Path) -> None:
        """As of a later moment. Free pages are left behind, and with them the remains of what was erased."""
        self._connection.execute("COMMIT")
        self._connection.execute("VACUUM INTO ?", [str(path)])

    def _lives(self, condition: str, cut: Cut, **arguments: object) -> Iterator[tuple[str, Life]]:
        changes = "SELECT json_group_array(json_array(number, stores, at, client)) FROM changes WHERE entry = n"
        sql = f"SELECT {_KEY}, ({changes}), {ENTRY} FROM entries AS e WHERE content NOT NULL AND {condition}"
        for key, logged, *parts in self._connection.execute(f"{sql} ORDER BY key, n", cut._asdict() | arguments):
            yield key, Life(Stored(*parts), sorted(map(Logged._make, json.loads(logged))))
