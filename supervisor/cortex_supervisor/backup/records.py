"""Reads the archive, or a copy of it, on a connection of its own, so that the daemon is never kept waiting."""

import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor import sqlite
from cortex_supervisor.archive.database import read_facts
from cortex_supervisor.backup.spans import Span, key_of
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import bare
from cortex_supervisor.errors import SupervisorError

_FIRST_PENDING = 1 << 62
_PAGE_EVENTS = 200
NEWEST_EVENTS = 5000
"""About this many are sorted ahead of the rest, so that a pager has something to show at once."""
_NEXT_DELETE = "SELECT rowid FROM pending WHERE id = {0}.id AND +store = {0}.store AND content IS NULL AND {1}"
# The entries as they will be once the pending changes have been applied. `place` keeps their order.
_SPANS = f"""
    CREATE TEMP VIEW spans AS
    SELECT e.n AS place, e.store, e.id, e.subject, e.predicate, e.content, e.began, e.began_by,
        coalesce(e.ended, max(e.began, d.at)) AS ended, coalesce(e.ended_by, d.client) AS ended_by
    FROM entries AS e
    LEFT JOIN pending AS d ON d.rowid = ({_NEXT_DELETE.format("e", "e.ended IS NULL")} ORDER BY seq)
    WHERE e.content IS NOT NULL
    UNION ALL
    SELECT {_FIRST_PENDING} + p.seq, p.store, p.id, p.subject, p.predicate, p.content, p.at, p.client,
        max(p.at, d.at), d.client
    FROM pending AS p
    LEFT JOIN pending AS d ON d.rowid = ({_NEXT_DELETE.format("p", "seq > p.seq")} ORDER BY seq)
    WHERE p.content IS NOT NULL AND coalesce(
        (SELECT content IS NULL FROM pending WHERE id = p.id AND +store = p.store AND seq < p.seq ORDER BY seq DESC),
        NOT EXISTS (SELECT 1 FROM entries WHERE store = p.store AND id = p.id AND ended IS NULL)
    )
"""
_COLUMNS = ", ".join(Span._fields)
# Sorting a long history is quicker without the entries, so only those that are about to move are copied.
_EVENTS = f"""
    SELECT {{at}} AS at, '{{action}}' AS action, {{at}}_by AS client, place,
        iif(place < {_FIRST_PENDING}, NULL, json_array(store, id, subject, predicate, content)) AS copied
    FROM spans WHERE {{at}} BETWEEN :since AND :until AND (:client IS NULL OR {{at}}_by = :client)
    AND (:subject IS NULL OR subject IN (:subject, :bare))
"""
# Only a guess at when the newest events begin, as entries are not stored strictly in the order of their times.
_NEWEST_BEGIN = """
    SELECT max(
        coalesce((SELECT began FROM entries WHERE began <= :until ORDER BY n DESC LIMIT 1 OFFSET :count), -1),
        coalesce((SELECT ended FROM entries WHERE ended <= :until ORDER BY ended DESC LIMIT 1 OFFSET :count), -1)
    )
"""
_PAGE_OF_EVENTS = """
    SELECT at, action, client, copied, store, id, subject, predicate, content
    FROM shown LEFT JOIN entries ON n = place WHERE shown.rowid BETWEEN ? AND ? ORDER BY shown.rowid
"""

Keyed = Iterator[tuple[str, Span]]
"""Spans with their keys: in the order of those, and oldest first among equals."""


class Event(NamedTuple):
    at: float
    action: str
    client: str | None
    span: Span


class Events(NamedTuple):
    longest_client: int
    """Among the newest."""
    newest_first: Iterator[Event]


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
        connection.execute(_SPANS)
        connection.execute("BEGIN")
        self.is_filled = set(read_facts(connection).get("filled", ())) >= set(Store)
        self.history_begins: float = connection.execute("SELECT at FROM history_begins").fetchone()[0]

    def count(self, *, ended: bool = False) -> dict[str, int]:
        sql = "SELECT store, count(*) FROM spans WHERE (ended IS NOT NULL) = ? GROUP BY store"
        return {store.value: 0 for store in Store} | dict(self._connection.execute(sql, [ended]))

    def present(self) -> Iterator[Span]:
        return map(Span._make, self._connection.execute(f"SELECT {_COLUMNS} FROM spans WHERE ended IS NULL"))

    def holds(self, store: str, entry_id: str) -> bool:
        sql = "SELECT 1 FROM present WHERE store = ? AND id = ?"
        return self._connection.execute(sql, [store, entry_id]).fetchone() is not None

    def as_of(self, at: float) -> Keyed:
        return self._keyed("began <= :at AND (ended IS NULL OR ended > :at)", at)

    def changed_since(self, at: float) -> Keyed:
        return self._keyed("began > :at OR ended > :at", at)

    def clients_since(self, at: float) -> list[str]:
        sql = "SELECT began_by FROM spans WHERE began > :at UNION SELECT ended_by FROM spans WHERE ended > :at"
        return [name for (name,) in self._connection.execute(sql, {"at": at}) if name is not None]

    def events(self, since: float, until: float, subject: str | None, client: str | None) -> Events | None:
        """It gives up this moment: a pager may stay open for days, and would keep the archive's log from emptying."""
        self._connection.execute("COMMIT")
        names = {"client": client, "subject": subject and as_json(subject), "bare": subject and as_json(bare(subject))}
        [(cut,)] = self._connection.execute(_NEWEST_BEGIN, {"until": until, "count": NEWEST_EVENTS})
        periods = [(math.nextafter(cut, math.inf), until), (since, cut)] if cut >= since else [(since, until)]
        parts = (self._sorted({"since": start, "until": end, **names}) for start, end in periods)
        if not (newest := next(filter(None, parts), None)):
            return None
        older = (event for part in parts if part for event in part.newest_first)
        return Events(newest.longest_client, chain(newest.newest_first, older))

    def copy_to(self, path: Path) -> None:
        """As of a later moment. Free pages are left behind, and with them the remains of what was erased."""
        self._connection.execute("COMMIT")
        self._connection.execute("VACUUM INTO ?", [str(path)])

    def _sorted(self, arguments: dict[str, object]) -> Events | None:
        """They can be read until the next call."""
        halves = _EVENTS.format(at="began", action="stored"), _EVENTS.format(at="ended", action="deleted")
        self._connection.execute("DROP TABLE IF EXISTS temp.shown")
        self._connection.execute(
            f"CREATE TEMP TABLE shown AS {' UNION ALL '.join(halves)} ORDER BY at DESC, place DESC, action", arguments
        )
        sql = "SELECT count(*), coalesce(max(length(client)), 0) FROM shown"
        [(total, longest_client)] = self._connection.execute(sql)
        return Events(longest_client, self._events(total)) if total else None

    def _events(self, total: int) -> Iterator[Event]:
        for first in range(1, total + 1, _PAGE_EVENTS):
            page = self._connection.execute(_PAGE_OF_EVENTS, [first, first + _PAGE_EVENTS - 1]).fetchall()
            for at, action, client, copied, *parts in page:
                if copied or parts[-1] is not None:  # Or it has been erased meanwhile.
                    yield Event(at, action, client, Span(*(json.loads(copied) if copied else parts)))

    def _keyed(self, condition: str, at: float) -> Keyed:
        key = "iif(store = 'triples', id, key_of(store, id, subject, content))"
        sql = f"SELECT {key} AS key, {_COLUMNS} FROM spans WHERE {condition} ORDER BY key, place"
        return ((row[0], Span(*row[1:])) for row in self._connection.execute(sql, {"at": at}))
