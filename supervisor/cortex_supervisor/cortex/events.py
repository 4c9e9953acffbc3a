"""The triples that Cortex makes of trace events, and the events that it reads from triples."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from cortex_supervisor.cortex.numbers import U64_MAX
from cortex_supervisor.cortex.triples import Triple

Event = dict[str, Any]
About = Callable[[Sequence[str]], Sequence[Triple]]
"""Gives the triples of some subjects."""

FILTERS = ("agent", "type", "from", "to", "limit", "namespace")
DEFAULT_NAMESPACE = "mayros"
LONGEST_CHAIN = 50
UNKNOWN_TYPE = "unknown"
_PAGE = 100
_MISSING = {"event_type": UNKNOWN_TYPE, "agent_id": "", "timestamp": ""}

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


def listing(asked: Mapping[str, Any], types: Iterable[Triple], about: About) -> Event:
    """The answer to a listing. `asked` has the `FILTERS`, and `types` are the triples that give events their types.

    Those, and what `about` gives, are in Cortex's order.
    """
    found = (
        event
        for event in _events(namespace_of(asked), asked["type"], types, about)
        if asked["agent"] in (None, event["agent_id"])
        and event["timestamp"] >= (asked["from"] or "")
        and (asked["to"] is None or event["timestamp"] <= asked["to"])
    )
    events = list(islice(found, min(max(asked["limit"], 1), sys.maxsize)))  # Cortex counts only after each one.
    return {"events": events, "total": len(events)}


def chain(event_id: str, asked: Mapping[str, Any], about: About) -> Event:
    """The answer that gives an event and its ancestors, oldest first."""
    namespace, links = namespace_of(asked), list[Event]()
    name: str | None = event_id
    while name is not None and len(links) < LONGEST_CHAIN and (triples := about([f"{namespace}:event:{name}"])):
        event = event_of(namespace, triples)
        link = {key: event[key] for key in ("event_type", "agent_id", "timestamp")}
        links.insert(0, {"event_id": name, **link, "summary": f"{event['event_type']} event"})
        name = event["parent_event"]
    return {"chain": links}


def namespace_of(asked: Mapping[str, Any]) -> str:
    return DEFAULT_NAMESPACE if asked["namespace"] is None else str(asked["namespace"])


def _events(namespace: str, of_type: str | None, types: Iterable[Triple], about: About) -> Iterator[Event]:
    """One for each triple that gives a type, so a subject with two types is two events."""
    named = ((subject, value if isinstance(value, str) else UNKNOWN_TYPE) for subject, _, value in types)
    typed = ((subject, event_type) for subject, event_type in named if of_type in (None, event_type))
    while page := list(islice(typed, _PAGE)):
        triples = defaultdict[str, list[Triple]](list)
        for triple in about([subject for subject, _ in page]):
            triples[triple.subject].append(triple)
        for subject, event_type in page:
            yield event_of(namespace, triples[subject]) | {"event_type": event_type}


def event_of(namespace: str, triples: Sequence[Triple]) -> Event:
    prefix = f"{namespace}:event:"
    values = [(name.removeprefix(prefix), value) for _, name, value in triples if name.startswith(prefix)]
    first = dict(reversed(values))
    event: Event = {"id": triples[0].subject.removeprefix(prefix)}
    for field, (predicate, kind) in FIELDS.items():
        value = first.get(predicate)
        if kind and isinstance(value, dict):
            event[field] = value["node"].removeprefix(f"{namespace}:{kind}:")
        else:
            event[field] = value if not kind and isinstance(value, str) else _MISSING.get(field)
    duration = re.fullmatch(r"\+?0*([0-9]{1,20})", event["duration_ms"] or "")
    known = {predicate for predicate, _ in FIELDS.values()}
    return event | {
        "duration_ms": int(duration[1]) if duration and int(duration[1]) <= U64_MAX else None,
        "fields": {name: value for name, value in values if name not in known and isinstance(value, str)},
    }
