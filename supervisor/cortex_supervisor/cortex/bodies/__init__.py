"""Request bodies, read as Cortex reads them.

Each function takes a request's content type and body. It returns what Cortex would make of them, or raises `Refused`
with the status that Cortex would answer.
"""

from typing import Any, NamedTuple

from cortex_supervisor.cortex.bodies import shapes
from cortex_supervisor.cortex.bodies.hazards import find_hazard
from cortex_supervisor.cortex.bodies.shapes import Refused, list_of, optional, read, record, text
from cortex_supervisor.cortex.triples import Triple

__all__ = [
    "EVENTS",
    "MEMORY",
    "EventCounts",
    "Refused",
    "check_memory",
    "parse_batch",
    "parse_events",
    "parse_json",
    "parse_triple",
    "read",
    "snapshot_hazard",
]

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
MEMORY = shapes.in_full_as_array(
    record(
        {
            "entry_type": text,
            "data": shapes.anything,
            "tags": list_of(text),
            "importance": shapes.number,
            "embedding": optional(shapes.vector),
        },
        tags=(),
        importance=0.7,
        embedding=None,
    ),
    length=5,
)


class EventCounts(NamedTuple):
    stored: int
    triples_created: int


def parse_json(content_type: str, body: bytes) -> object:
    """The body of any route. Only what no route accepts is refused.

    Cortex overlooks an invalid string, a number out of range and deep nesting in a field that it does not know, so
    here each of those reads as None.
    """
    return read(shapes.skipped, content_type, body)


def parse_triple(content_type: str, body: bytes) -> Triple:
    return _named(read(_TRIPLE, content_type, body))


def parse_batch(content_type: str, body: bytes) -> list[Triple]:
    return [_named(row, index) for index, row in enumerate(read(_BATCH, content_type, body)["triples"])]


def parse_events(content_type: str, body: bytes) -> EventCounts:
    events = read(EVENTS, content_type, body)["events"]
    # One triple for each value but the id, which names their subject.
    triples = sum(
        len(event["fields"]) + sum(value is not None for key, value in event.items() if key not in ("id", "fields"))
        for event in events
    )
    return EventCounts(len(events), triples)


def check_memory(content_type: str, body: bytes) -> None:
    read(MEMORY, content_type, body)


def snapshot_hazard(content_type: str, body: bytes) -> str | None:
    """Why this `remember` would make the snapshot unloadable; None if it is harmless, or if Cortex refuses it."""
    try:
        return find_hazard(read(MEMORY, content_type, body))
    except Refused:
        return None


def _named(row: dict[str, Any], index: int | None = None) -> Triple:
    if row["subject"] and row["predicate"]:
        return Triple(row["subject"], row["predicate"], row["object"])
    field = "predicate" if row["subject"] else "subject"
    place = field.capitalize() if index is None else f"Triple [{index}]: {field}"
    raise Refused(400, "INVALID_INPUT", f"Invalid input: {place} cannot be empty")
