"""Trace events, which are stored as triples."""

from collections.abc import Sequence

from cortex_supervisor.cortex import events
from cortex_supervisor.cortex.bodies import EVENTS
from cortex_supervisor.cortex.lookups import parameters
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.standin.graph import Graph
from cortex_supervisor.standin.messages import Request, Response, Routes, answer


class Events:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def routes(self) -> Routes:
        return {
            "POST /api/v1/events": self._store,
            "GET /api/v1/events": self._list,
            "GET /api/v1/events/{id}/chain": self._chain,
        }

    def _store(self, request: Request) -> Response:
        batch = request.read(EVENTS)
        triples = list(events.as_triples(batch))
        self._graph.insert(triples)
        return answer({"stored": len(batch["events"]), "triples_created": len(triples)}, 201)

    def _list(self, request: Request) -> Response:
        asked = parameters(request.target, *events.FILTERS)
        types = self._with_predicate(f"{events.namespace_of(asked)}:event:type")
        return answer(events.listing(asked, types, self._about))

    def _chain(self, request: Request) -> Response:
        return answer(events.chain(request.id, parameters(request.target, *events.FILTERS), self._about))

    def _with_predicate(self, predicate: str) -> list[Triple]:
        return list(self._graph.find(predicate=predicate).values())

    def _about(self, subjects: Sequence[str]) -> list[Triple]:
        wanted = set(subjects)
        return [triple for triple in self._graph.find().values() if triple.subject in wanted]
