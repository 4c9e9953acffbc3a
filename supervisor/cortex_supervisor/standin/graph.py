"""The triples, and the routes that write and read them."""

from typing import Any

from cortex_supervisor.cortex.bodies import parse_batch, parse_triple
from cortex_supervisor.cortex.lookups import MOST_MATCHES, PATTERN
from cortex_supervisor.cortex.triples import Triple, Value
from cortex_supervisor.standin.history import ACTION, History
from cortex_supervisor.standin.messages import Request, Response, Routes, answer, error, not_found
from cortex_supervisor.standin.output import now
from cortex_supervisor.standin.table import Table


class Graph:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.history = History(table)
        self.rows = {key: row for key, row in table.rows.items() if not key.startswith(ACTION)}

    def routes(self) -> Routes:
        return {
            "POST /api/v1/triples": self._create,
            "GET /api/v1/triples": self._list,
            "POST /api/v1/triples/batch": self._create_batch,
            "GET /api/v1/triples/{id}": self._get,
            "DELETE /api/v1/triples/{id}": self._delete,
            "POST /api/v1/query": self._query,
            "GET /api/v1/query/subjects": lambda request: self._names(request, "subject", by="predicate"),
            "GET /api/v1/query/predicates": lambda request: self._names(request, "predicate", by="subject"),
        }

    def find(
        self, subject: str | None = None, predicate: str | None = None, object: Value | None = None
    ) -> dict[str, Triple]:
        return {
            key: Triple(*row[:3])
            for key, row in self.rows.items()
            if subject in (None, row[0])
            and predicate in (None, row[1])
            and (object is None or repr(object) == repr(row[2]))
        }

    def insert(self, triples: list[Triple]) -> int:
        """Returns how many were new."""
        before, created_at = len(self.rows), now()
        for triple in triples:
            if (key := triple.id()) not in self.rows:
                self.rows[key] = [*triple, created_at]
                self.table.put(key, self.rows[key])
        self.history.add("triple:create", [triple.id() for triple in triples])
        return len(self.rows) - before

    def remove(self, key: str) -> None:
        del self.rows[key]
        self.table.remove(key)

    def _shown(self, key: str) -> dict[str, object]:
        *triple, created_at = self.rows[key]
        return Triple(*triple).echo(created_at)

    def _create(self, request: Request) -> Response:
        triple = parse_triple(*request.content())
        key = triple.id()
        if key in self.rows:
            return error(500, "GRAPH_ERROR", f"Graph error: duplicate: triple {key[:16]} already exists")
        self.insert([triple])
        return answer(self._shown(key), 201)

    def _create_batch(self, request: Request) -> Response:
        triples = parse_batch(*request.content())
        new = self.insert(triples) if triples else 0
        created_at = now()
        inserted = [triple.echo(created_at, in_batch=True) for triple in triples]
        result = {"inserted": inserted, "total": len(triples), "duplicates": len(triples) - new}
        return answer(result, 201 if triples else 200)

    def _list(self, request: Request) -> Response:
        limit, offset = request.count("limit", 100), request.count("offset", 0)
        keys = sorted(self.find(request.query.get("subject"), request.query.get("predicate")))
        page = [self._shown(key) for key in keys[offset : offset + limit]]
        return answer({"triples": page, "total": len(keys), "limit": limit, "offset": offset})

    def _get(self, request: Request) -> Response:
        key = request.hex_id("triple")
        return answer(self._shown(key)) if key in self.rows else not_found(f"Triple {request.id}")

    def _delete(self, request: Request) -> Response:
        key = request.hex_id("triple")
        if key not in self.rows:
            return not_found(f"Triple {request.id}")
        self.remove(key)
        self.history.add("triple:delete", [key])
        return Response(204)

    def _query(self, request: Request) -> Response:
        pattern: dict[str, Any] = request.read(PATTERN)
        limit = min(pattern.pop("limit"), MOST_MATCHES)
        keys = list(self.find(**pattern))
        return answer({"matches": [self._shown(key) for key in keys[:limit]], "total": len(keys), "pattern": pattern})

    def _names(self, request: Request, part: str, *, by: str) -> Response:
        triples = self.find(**{by: request.query.get(by)}).values()
        names = sorted({f"<{getattr(triple, part)}>" for triple in triples})
        return answer({f"{part}s": names[: request.count("limit", 100)], "total": len(names)})
