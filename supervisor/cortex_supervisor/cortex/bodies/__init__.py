"""Request bodies, read as Cortex reads them.

Each function takes a request's content type and body. It returns what Cortex would make of them, or raises
`InvalidBody` with the status that Cortex would answer.
"""

from typing import Any

from cortex_supervisor.cortex.bodies import shapes
from cortex_supervisor.cortex.bodies.hazards import find_hazard
from cortex_supervisor.cortex.bodies.shapes import InvalidBody as InvalidBody
from cortex_supervisor.cortex.bodies.shapes import list_of, optional, record, text
from cortex_supervisor.cortex.bodies.shapes import read as read
from cortex_supervisor.cortex.events import as_triples
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import Kind
from cortex_supervisor.cortex.triples import Triple

_TRIPLE = record({"subject": text, "predicate": text, "object": shapes.triple_object})
_BATCH = record({"triples": list_of(_TRIPLE)})
_EVENT = record(
    {
        "id": text,
        "event_type": text,
        "agent_id": text,
        "timestamp": text,
        "session": optional(text),
        "parent_event": optional(text),
        "duration_ms": optional(shapes.count),
        "fields": shapes.map_of(text),
    },
    session=None,
    parent_event=None,
    duration_ms=None,
    fields={},
)
EVENTS = record({"namespace": text, "events": list_of(_EVENT)})
_OPTIONS = {"tags": list_of(text), "importance": shapes.number, "embedding": optional(shapes.vector)}
MEMORY = record({"entry_type": text, "data": shapes.anything} | _OPTIONS, tags=(), importance=0.7, embedding=None)
_PROOF = record({"proof_type": text, "proof_data": shapes.anything, "metadata": shapes.anything}, metadata=None)
PROOFS = record({"proofs": list_of(_PROOF)})


def parse_json(content_type: str, body: bytes) -> object:
    return read(shapes.anything, content_type, body)


def parse_triple(content_type: str, body: bytes) -> Triple:
    return _named(read(_TRIPLE, content_type, body))


def parse_batch(content_type: str, body: bytes) -> list[Triple]:
    return [_named(row, index) for index, row in enumerate(read(_BATCH, content_type, body)["triples"])]


def parse_events(content_type: str, body: bytes) -> dict[str, int]:
    batch = read(EVENTS, content_type, body)
    return {"stored": len(batch["events"]), "triples_created": sum(1 for _ in as_triples(batch))}


def created_triples(kind: Kind, request: Request) -> list[Triple]:
    body = (request.content_type, request.body)
    if kind is Kind.EVENTS:
        return list(as_triples(read(EVENTS, *body)))
    return [parse_triple(*body)] if kind is Kind.TRIPLE else parse_batch(*body) if kind is Kind.BATCH else []


def snapshot_hazard(content_type: str, body: bytes) -> str | None:
    """Why this `remember` would make the snapshot unloadable; None if it is harmless, or if Cortex refuses it."""
    try:
        return find_hazard(read(MEMORY, content_type, body))
    except InvalidBody as invalid:
        # Cortex may skip what is too deep for us, and take the rest.
        return "the body is nested too deeply to be checked" if invalid.message.endswith(shapes.TOO_DEEP) else None


def _named(row: dict[str, Any], index: int | None = None) -> Triple:
    if row["subject"] and row["predicate"]:
        return Triple(row["subject"], row["predicate"], row["object"])
    field = "predicate" if row["subject"] else "subject"
    place = field.capitalize() if index is None else f"Triple [{index}]: {field}"
    raise InvalidBody(400, "INVALID_INPUT", f"Invalid input: {place} cannot be empty")
