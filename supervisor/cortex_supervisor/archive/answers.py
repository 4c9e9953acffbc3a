"""What Cortex would answer to a look-up, made from the archive's present contents. Everything here blocks.

Triples are sorted and written out by SQLite, which needs no GIL for it.
"""

import json
import math
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cortex_supervisor.archive.recall_candidates import candidates
from cortex_supervisor.cortex import bodies, events, recall
from cortex_supervisor.cortex.lookups import MOST_MATCHES, PATTERN, parameters, text_id
from cortex_supervisor.cortex.messages import JSON_HEADER, Answer, Request, as_json
from cortex_supervisor.cortex.numbers import I64_MAX
from cortex_supervisor.cortex.routes import API, Route, hex_id
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.files import identity
from cortex_supervisor.policy.budget import SMALL
from cortex_supervisor.sqlite import ANY_OF, listing

_PAGE = 100
_PAST_A_LIMIT = {sqlite3.SQLITE_INTERRUPT: TimeoutError, sqlite3.SQLITE_TOOBIG: OverflowError}
_TRIPLES = "FROM entries WHERE store = 'triples' AND live"


def _bracketed(name: str) -> str:
    """The SQL for a name as answers show it, from the SQL for its JSON text."""
    return f"""'"<' || substr({name}, 2, length({name}) - 2) || '>"'"""


def _value(column: str, path: str = "$") -> str:
    """SQLite's text ends at a NUL, so its neighbour stands in for it in comparisons."""
    return rf"json_extract(replace({column}, '\u0000', '\u0001'), '{path}')"


def _node_order(name: str) -> str:
    """Cortex's key for a node begins with its length: one byte below 251, and little-endian from there on."""
    size = f"length(CAST({name} AS BLOB))"
    return f"{size} >= 251, {size} % 256, {size}, {name}"


_NODE_TEXT = "substr(content, 9, length(content) - 9)"  # Of {"node":"..."}
_SHOWN = f"""'{{"id":"' || id || '","subject":' || {_bracketed("subject")}
    || ',"predicate":' || {_bracketed("predicate")}
    || ',"object":' || iif(content LIKE '{{%', '{{"node":' || {_bracketed(_NODE_TEXT)} || '}}', content)
    || ',"created_at":"' || strftime('%Y-%m-%dT%H:%M:%f', created_at, 'unixepoch') || '+00:00"}}'"""
_KIND = """CASE json_type(content)
    WHEN 'object' THEN 0 WHEN 'text' THEN 1 WHEN 'integer' THEN 2 WHEN 'real' THEN 3 ELSE 4 END"""
_BY_OBJECT = f"{_KIND}, {_node_order(_value('content', '$.node'))}, content != '-0.0', {_value('content')}"
# Cortex walks an index, so what is asked for decides the order. Where that leaves ties, it is random in Cortex.
_ORDERS: dict[tuple[str, ...], str] = {
    ("subject",): f"{_value('predicate')}, id",
    ("predicate",): f"{_BY_OBJECT}, id",
    ("content",): f"{_node_order(_value('subject'))}, id",
}


class Answers:
    """Use it inside one transaction. Each method raises InvalidBody for a request that Cortex would refuse."""

    def __init__(self, connection: sqlite3.Connection, request: Request) -> None:
        self._connection = connection
        self._request = request

    def triple(self) -> Answer:
        if not (triple_id := hex_id(given := text_id(self._request))):
            raise bodies.InvalidBody(400, "INVALID_INPUT", f"Invalid input: Invalid triple ID: {given}")
        if shown := self._joined(f"SELECT {_SHOWN} AS item {_TRIPLES} AND id = ?", triple_id):
            return _ok(shown)
        return Answer.error(404, "NOT_FOUND", f"Triple not found: Triple {given} not found")

    def triples(self) -> Answer:
        asked = parameters(self._request.target, "subject", "predicate", "object", "limit", "offset")
        limit, offset = asked["limit"], asked["offset"]
        page, total = self._find(asked | {"object": None}, limit, offset)  # Cortex ignores that one here.
        return _ok(b'{"triples":[', page, b'],"total":%d,"limit":%d,"offset":%d}' % (total, limit, offset))

    def query(self) -> Answer:
        asked = bodies.read(PATTERN, self._request.content_type, self._request.body)
        page, total = self._find(asked, min(asked["limit"], MOST_MATCHES), 0)
        pattern = as_json({part: asked[part] for part in Triple._fields}).encode()
        return _ok(b'{"matches":[', page, b'],"total":%d,"pattern":%b}' % (total, pattern))

    def subjects(self) -> Answer:
        return self._names("subject", by="predicate")

    def predicates(self) -> Answer:
        return self._names("predicate", by="subject")

    def events(self) -> Answer:
        asked = parameters(self._request.target, *events.FILTERS)
        return _ok(as_json(events.listing(asked, self._event_types(asked), self._about)).encode())

    def chain(self) -> Answer:
        asked = parameters(self._request.target, *events.FILTERS)
        return _ok(as_json(events.chain(text_id(self._request), asked, self._about)).encode())

    def recall(self) -> Answer:
        ranking = recall.Ranking(bodies.read(recall.QUERY, self._request.content_type, self._request.body), time.time())
        most = self._connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
        return _ok(recall.recall(ranking, candidates(self._connection, ranking), most))

    def _find(self, asked: dict[str, Any], limit: int, offset: int) -> tuple[bytes, int]:
        where, wanted = _matching(asked)
        rows = f"SELECT * {where} ORDER BY {_ORDERS.get(tuple(wanted), 'id')} LIMIT ? OFFSET ?"
        bounds = min(limit, I64_MAX), min(offset, I64_MAX)
        sql = f"SELECT CAST(group_concat({_SHOWN}) AS BLOB), count(*) FROM ({rows})"
        page, shown = self._connection.execute(sql, (*wanted.values(), *bounds)).fetchone()
        is_everything = shown < limit and not offset
        return page or b"", shown if is_everything else self._one(f"SELECT count(*) {where}", *wanted.values())

    def _names(self, part: str, *, by: str) -> Answer:
        asked = parameters(self._request.target, by, "limit")
        where, wanted = _matching(asked)
        names = f"FROM (SELECT DISTINCT {part} {where})"
        sql = f"SELECT {_bracketed(part)} AS item {names} ORDER BY {_value(part)} || '>' LIMIT ?"
        page = self._joined(sql, *wanted.values(), min(asked["limit"], I64_MAX))
        total = self._one(f"SELECT count(*) {names}", *wanted.values())
        return _ok(b'{"%bs":[' % part.encode(), page, b'],"total":%d}' % total)

    def _event_types(self, asked: dict[str, Any]) -> Iterator[Triple]:
        """In pages, by type and then newest first. It leaves out only events that the filters would."""
        namespace, of_type = events.namespace_of(asked), asked["type"]
        predicate = f"{namespace}:event:type"
        if of_type in (None, events.UNKNOWN_TYPE):
            distinct = f"SELECT DISTINCT content {_TRIPLES} AND predicate = ?"
            values = self._joined(f"SELECT content AS item FROM ({distinct}) ORDER BY {_BY_OBJECT}", as_json(predicate))
        else:
            values = as_json(of_type).encode()
        has = f"AND EXISTS (SELECT 1 {_TRIPLES} AND subject = typed.subject AND +predicate = ? AND"
        filters, wanted = "", list[str]()
        if agent := asked["agent"]:
            filters += f" {has} content IN (?, ?))"
            nodes = (as_json({"node": name}) for name in (agent, f"{namespace}:agent:{agent}"))
            wanted += as_json(f"{namespace}:event:agent"), *nodes
        if since := asked["from"]:
            filters += f" {has} {_value('content')} >= ?)"
            wanted += as_json(f"{namespace}:event:timestamp"), since
        rows = "FROM entries AS typed WHERE store = 'triples' AND live AND predicate = ? AND content = ? AND n < ?"
        sql = f"SELECT '[' || n || ',' || subject || ']' AS item {rows}{filters} ORDER BY n DESC LIMIT {_PAGE}"
        for value in json.loads(b"[%b]" % values):
            before = I64_MAX
            while page := json.loads(b"[%b]" % self._joined(sql, as_json(predicate), as_json(value), before, *wanted)):
                yield from (Triple(subject, predicate, value) for _, subject in page)
                before = page[-1][0] if len(page) == _PAGE else 0

    def _about(self, subjects: Sequence[str]) -> list[Triple]:
        return self._triples(f"subject IN {ANY_OF} ORDER BY {_ORDERS['subject',]}", listing(map(as_json, subjects)))

    def _triples(self, condition: str, argument: str) -> list[Triple]:
        sql = f"SELECT '[' || subject || ',' || predicate || ',' || content || ']' AS item {_TRIPLES} AND {condition}"
        return list(map(Triple._make, json.loads(b"[%b]" % self._joined(sql, argument))))

    def _joined(self, items: str, *arguments: object) -> bytes:
        return self._one(f"SELECT CAST(group_concat(item) AS BLOB) FROM ({items})", *arguments) or b""

    def _one(self, sql: str, *arguments: object) -> Any:
        return self._connection.execute(sql, arguments).fetchone()[0]


BY_PATH: dict[str, Callable[[Answers], Answer]] = {
    f"{API}/triples": Answers.triples,
    f"{API}/triples/{{id}}": Answers.triple,
    f"{API}/query": Answers.query,
    f"{API}/query/subjects": Answers.subjects,
    f"{API}/query/predicates": Answers.predicates,
    f"{API}/events": Answers.events,
    f"{API}/events/{{id}}/chain": Answers.chain,
    f"{API}/memory/recall": Answers.recall,
}


class Reader:
    """A connection of its own, which reads beside the one that writes."""

    def __init__(self, path: Path, *, may_block: bool) -> None:
        self.file = identity(path)
        self._deadline = math.inf
        uri = f"{path.absolute().as_uri()}?mode=ro"
        self._connection = connection = sqlite3.connect(
            uri, timeout=5.0 if may_block else 0.0, isolation_level=None, uri=True
        )
        connection.execute("SELECT 1 FROM entries LIMIT 0")  # Reads the schema, before there is a limit on lengths.
        # In a thread, each look at the clock has to wait for the GIL.
        connection.set_progress_handler(lambda: time.monotonic() > self._deadline, 200_000 if may_block else 1000)

    def answer(self, route: Route, request: Request, most_bytes: int, deadline: float) -> Answer:
        """Raises TimeoutError or OverflowError past a limit."""
        connection, self._deadline = self._connection, deadline
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max(most_bytes, SMALL), 2**31 - 1))
        try:
            connection.execute("BEGIN")
            answer = BY_PATH[route.path](Answers(connection, request))
        except sqlite3.Error as error:
            raise _PAST_A_LIMIT.get(getattr(error, "sqlite_errorcode", 0), error) from None
        finally:
            self._deadline = math.inf
            connection.rollback()
        if len(answer.body) > most_bytes:
            raise OverflowError
        return answer

    def has_subject_from(self, prefix: str) -> bool:
        start = as_json(prefix)[:-1]
        sql = f"SELECT 1 {_TRIPLES} AND subject >= ? AND subject < ? LIMIT 1"
        return bool(self._connection.execute(sql, (start, f"{start}\U0010ffff")).fetchall())

    def names_of(self, triple_id: str) -> list[str]:
        """Its subject and predicate, also if it has been deleted. None of them if it was never seen."""
        sql = "SELECT subject, predicate FROM entries WHERE store = 'triples' AND id = ? AND content NOT NULL"
        return [json.loads(name) for row in self._connection.execute(sql, (triple_id,)).fetchall() for name in row]

    def close(self) -> None:
        self._connection.close()


def _matching(asked: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """The FROM and WHERE for a pattern, and what each column must hold."""
    parts = zip(("subject", "predicate", "content"), map(asked.get, Triple._fields), strict=True)
    wanted = {column: as_json(value) for column, value in parts if value is not None}
    # Only the first may use its index: a subject has fewer triples than a predicate.
    return _TRIPLES + "".join(f" AND {'+' * bool(at)}{column} = ?" for at, column in enumerate(wanted)), wanted


def _ok(*parts: bytes) -> Answer:
    return Answer(200, JSON_HEADER, b"".join(parts))
