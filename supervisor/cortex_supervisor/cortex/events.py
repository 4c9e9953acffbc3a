"""The triples that Cortex makes of trace events."""

from collections.abc import Iterator, Mapping
from typing import Any

from cortex_supervisor.cortex.triples import Triple

# For each field of an event: the last part of its predicate, and the kind of node that it names, if any.
FIELDS = {
    "event_type": ("type", None),
    "agent_id": ("agent", "agent"),
    "timestamp": ("timestamp", None),
    "session": ("session", "session"),
    "parent_event": ("parent_event", "event"),
    "duration_ms": ("duration_ms", None),
}


def as_triples(batch: Mapping[str, Any]) -> Iterator[Triple]:
    """`batch` is a body as `bodies.EVENTS` reads it."""
    namespace = batch["namespace"]
    prefix = f"{namespace}:event:"
    for event in batch["events"]:
        for field, (predicate, kind) in FIELDS.items():
            if (value := event[field]) is not None:
                stored = {"node": f"{namespace}:{kind}:{value}"} if kind else str(value)
                yield Triple(prefix + event["id"], prefix + predicate, stored)
        for predicate, value in event["fields"].items():
            yield Triple(prefix + event["id"], prefix + predicate, value)
