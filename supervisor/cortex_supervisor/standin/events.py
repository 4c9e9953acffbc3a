"""Trace events, which are stored as triples."""

from typing import Any

from cortex_supervisor.cortex.bodies import EVENTS
from cortex_supervisor.cortex.events import FIELDS, as_triples
from cortex_supervisor.standin.graph import Graph
from cortex_supervisor.standin.messages import Request, Response, Routes, answer

Event = dict[str, Any]

_MAX_CHAIN = 50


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
        triples = list(as_triples(batch))
        self._graph.insert(triples)
        return answer({"stored": len(batch["events"]), "triples_created": len(triples)}, 201)

    def _list(self, request: Request) -> Response:
        wanted = request.query
        events = [
            event
            for event in self._events(request).values()
            if wanted.get("type") in (None, event["event_type"])
            and wanted.get("agent") in (None, event["agent_id"])
            and wanted.get("from", "") <= event["timestamp"] <= wanted.get("to", event["timestamp"])
        ][: max(request.count("limit", 100), 1)]
        return answer({"events": events, "total": len(events)})

    def _chain(self, request: Request) -> Response:
        events = self._events(request)
        chain: list[Event] = []
        event = events.get(request.id)
        while event and len(chain) < _MAX_CHAIN:
            link = {key: event[key] for key in ("event_type", "agent_id", "timestamp")}
            chain.insert(0, {"event_id": event["id"], **link, "summary": f"{event['event_type']} event"})
            event = events.get(event["parent_event"])
        return answer({"chain": chain})

    def _events(self, request: Request) -> dict[str, Event]:
        namespace = request.query.get("namespace", "mayros")
        prefix = f"{namespace}:event:"
        values: dict[str, dict[str, str]] = {}
        for subject, predicate, value in self._graph.find().values():
            if predicate.startswith(prefix):
                found = values.setdefault(subject.removeprefix(prefix), {})
                found[predicate.removeprefix(prefix)] = value["node"] if isinstance(value, dict) else str(value)
        return {name: _as_event(namespace, name, found) for name, found in values.items() if "type" in found}


def _as_event(namespace: str, name: str, values: dict[str, str]) -> Event:
    event: Event = {"id": name}
    for field, (predicate, kind) in FIELDS.items():
        value = values.pop(predicate, None)
        event[field] = value.removeprefix(f"{namespace}:{kind}:") if value and kind else value
    duration = event["duration_ms"] or ""
    return event | {
        "agent_id": event["agent_id"] or "",
        "timestamp": event["timestamp"] or "",
        "duration_ms": int(duration) if duration.isdecimal() else None,
        "fields": values,
    }
