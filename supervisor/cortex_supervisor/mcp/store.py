"""One graph's triples, read and written through the daemon. Everything here blocks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

from cortex_supervisor.cortex.messages import BODY_LIMIT, as_json
from cortex_supervisor.cortex.routes import API
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.mcp.graph import Graph, Names, Row
from cortex_supervisor.mcp.link import Link, Reply

T = TypeVar("T")

_ENTITIES = "/_supervisor/entities"
_NAMES_AT_ONCE = 128
_SMALLEST_BATCH = 100
"""A batch makes Cortex read its whole graph, which can cost as much as this many single writes."""

Part = tuple[list[str], Graph]
"""Some names, and a graph that has all that is stored under them."""


class Store:
    """For one call of a tool."""

    def __init__(self, link: Link, names: Names) -> None:
        self.is_complete = True
        """Whether the daemon was sure of every answer so far."""
        self.may_have_written = False
        self._link = link
        self._names = names

    def load(self, names: Iterable[str], *, incoming: bool = False) -> Graph:
        """With `incoming`, also the relations that point to them."""
        parts = self._named(dict.fromkeys(names), incoming)
        return Graph(self._names, [row for _, rows in parts for row in rows])

    def named(self, names: Iterable[str]) -> Iterator[Part]:
        return ((some, Graph(self._names, rows)) for some, rows in self._named(names, incoming=True))

    def listed(self, start: str | None) -> Iterator[Part]:
        """Every name, or all from this one on, with the relations that begin there."""
        while True:
            subject = "" if start is None else self._names.subject(start)
            names, rows = self._read({"start": subject, "limit": _NAMES_AT_ONCE + 1})
            yield names[:_NAMES_AT_ONCE], Graph(self._names, rows)
            if len(names) <= _NAMES_AT_ONCE:
                return
            start = names[-1]

    def found(self, query: str, offset: int) -> Iterator[Part]:
        """Best first."""
        while True:
            names, rows = self._read({"query": query, "offset": offset, "limit": _NAMES_AT_ONCE, "incoming": True})
            yield names, Graph(self._names, rows)
            if len(names) < _NAMES_AT_ONCE:
                return
            offset += len(names)

    def search_everything(self, query: str, offset: int, limit: int) -> tuple[int, list[dict[str, Any]]]:
        parameters = urlencode({"q": query, "offset": offset, "limit": limit})
        found = self._look_up("GET", f"/_supervisor/search?{parameters}")
        return found["total"], found["results"]

    def add(self, triples: Sequence[Triple]) -> None:
        """In order."""
        for some in _within_a_request([triple._asdict() for triple in triples], most=len(triples)):
            if len(some) >= _SMALLEST_BATCH:
                self._write("POST", f"{API}/triples/batch", {"triples": some})
            else:
                for triple in some:
                    self._write("POST", f"{API}/triples", triple)

    def delete(self, rows: Iterable[Row]) -> None:
        """In order."""
        for triple_id in dict.fromkeys(row.triple.id() for row in rows):
            self._write("DELETE", f"{API}/triples/{triple_id}")

    def _named(self, names: Iterable[str], incoming: bool) -> Iterator[tuple[list[str], list[Row]]]:
        for subjects in _within_a_request(map(self._names.subject, names), most=_NAMES_AT_ONCE):
            yield self._read({"subjects": subjects, "incoming": incoming})

    def _read(self, asked: dict[str, object]) -> tuple[list[str], list[Row]]:
        found = self._look_up("POST", _ENTITIES, {"prefix": self._names.prefix, **asked})
        rows = [
            Row(subject, predicate, value, (at, n), bool(is_ours))
            for subject, predicate, value, at, n, is_ours in found["triples"]
        ]
        return list(map(self._names.name, found["subjects"])), rows

    def _look_up(self, method: str, target: str, body: object = None) -> dict[str, Any]:
        reply = self._link.ask(method, target, body)
        if reply.status != 200 or "complete" not in reply.fields:
            raise _refusal(reply)
        self.is_complete &= reply.fields["complete"]
        return reply.fields

    def _write(self, method: str, target: str, body: object = None) -> None:
        """To find that it is done already is a success."""
        had_written, self.may_have_written = self.may_have_written, True
        reply = self._link.ask(method, target, body)
        is_duplicate = str(reply.fields.get("error")).startswith("Graph error: duplicate:")
        if not (reply.status < 300 or is_duplicate or (method, reply.status) == ("DELETE", 404)):
            self.may_have_written = had_written
            raise _refusal(reply)


def _within_a_request(items: Iterable[T], most: int) -> Iterator[list[T]]:
    some, size = list[T](), 0
    for item in items:
        more = len(as_json(item).encode()) + 1
        if some and (len(some) == most or size + more > BODY_LIMIT // 2):
            yield some
            some, size = [], 0
        some.append(item)
        size += more
    if some:
        yield some


def _refusal(reply: Reply) -> SupervisorError:
    said = reply.fields.get("error", f"status {reply.status}")
    match reply.status, reply.fields.get("code"):
        case 401, _:
            why = "the daemon does not accept the token. Ask the user to check --token-file."
        case 403, "FORBIDDEN" if "read-only" in said:
            why = "this client's token is read-only, so it can look things up and cannot change them."
        case 200 | 404 | 405, _:
            why = "the server is not a cortex-supervisor of version 0.3.0 or later. Ask the user to upgrade it."
        case _:
            why = f"the memory's daemon answered: {said}"
    return SupervisorError(why)
