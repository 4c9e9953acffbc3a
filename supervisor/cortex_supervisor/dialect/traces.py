"""Trace events, between the shape that Mayros emits and reads and the one that Cortex takes and lists."""

import io
import json
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl, urlencode

from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.events import DEFAULT_NAMESPACE, Event
from cortex_supervisor.cortex.lookups import parameters
from cortex_supervisor.cortex.messages import BODY_LIMIT, Request, as_json

_THEIR_NAMES = {"event_type": "type", "agent_id": "agentId", "parent_event": "parentEvent", "duration_ms": "durationMs"}
_OUR_NAMES = {theirs: ours for ours, theirs in _THEIR_NAMES.items()}
_SUBJECT = re.compile(r"(.*?):event:(.*)", re.DOTALL)
_LISTING = re.compile(r'\{"events":\[')


def to_store(request: Request) -> Request:
    """A body that is not in Mayros's shape is left for Cortex to judge."""
    try:
        batch = json.loads(request.body)
    except (ValueError, RecursionError):
        return request
    if not isinstance(batch, dict) or "namespace" in batch or not isinstance(batch.get("events"), list):
        return request
    events = [_to_store(index, event) for index, event in enumerate(batch["events"])]
    namespaces = {namespace for namespace, _ in events} or {DEFAULT_NAMESPACE}
    if len(namespaces) > 1:
        raise InvalidBody(422, "INVALID_SHAPE", "The events have several namespaces. Send one request for each.")
    # Text that was cut inside an emoji has half a surrogate pair, for which Cortex would refuse the whole batch.
    body = as_json({"namespace": namespaces.pop(), "events": [event for _, event in events]}).encode(errors="replace")
    if len(body) > BODY_LIMIT:
        raise InvalidBody(413, "PAYLOAD_TOO_LARGE", f"In Cortex's shape these events take over {BODY_LIMIT} bytes.")
    return request._replace(body=body)


def to_list(request: Request) -> Request:
    """Cortex filters by one type and not by session. For the rest it is asked for all, and `listed` chooses."""
    asked = parse_qsl(request.target.partition("?")[2], keep_blank_values=True)
    if not any(name in ("agentId", "types", "session") for name, _ in asked):
        return request
    types, session, _ = _filters(request)
    query = {"agent" if name == "agentId" else name: value for name, value in asked if name not in ("types", "session")}
    if len(types) == 1:
        query["type"] = types[0]
    if len(types) > 1 or session is not None:
        query["limit"] = str(sys.maxsize)
    return request._replace(target=f"{request.path}?{urlencode(query)}")


def listed(request: Request, body: bytes) -> bytes:
    text = body.decode()
    if not (start := _LISTING.match(text)):
        return body
    types, session, limit = _filters(request)
    namespace = parameters(request.target, "namespace")["namespace"] or DEFAULT_NAMESPACE
    wanted = (
        event
        for event in _items(text, start.end())
        if (not types or event["event_type"] in types) and session in (None, event["session"])
    )
    out, total = io.BytesIO(), 0
    out.write(b'{"events":[')
    for total, event in enumerate(islice(wanted, min(max(limit, 1), sys.maxsize)), 1):
        shown = {_THEIR_NAMES.get(name, name): value for name, value in event.items() if value is not None}
        out.write(b"," * (total > 1) + as_json({"subject": f"{namespace}:event:{event['id']}", **shown}).encode())
    out.write(b'],"total":%d}' % total)
    return out.getvalue()


def _to_store(index: int, given: Any) -> tuple[str, Event]:
    subject = given.get("subject") if isinstance(given, Mapping) else None
    if not (parts := _SUBJECT.fullmatch(subject) if isinstance(subject, str) else None):
        raise InvalidBody(422, "INVALID_SHAPE", f'events[{index}].subject must have the form "NAMESPACE:event:ID"')
    event = {_OUR_NAMES.get(name, name): value for name, value in given.items() if value is not None}
    del event["subject"]
    # Cortex takes only whole milliseconds, and only text in fields.
    if type(duration := event.get("duration_ms", "")) in (int, float) and abs(duration) < sys.maxsize:
        event["duration_ms"] = max(0, round(duration))
    if isinstance(fields := event.get("fields"), Mapping):
        event["fields"] = {name: value if isinstance(value, str) else as_json(value) for name, value in fields.items()}
    return parts[1], event | {"id": parts[2]}


def _filters(request: Request) -> tuple[list[str], str | None, int]:
    asked = parameters(request.target, "types", "session", "limit")
    return [each for each in (asked["types"] or "").split(",") if each], asked["session"], asked["limit"]


def _items(text: str, at: int) -> Iterator[Event]:
    """One at a time, so that a long listing is never in memory as objects."""
    decode = json.JSONDecoder().raw_decode
    while text[at] != "]":
        event, at = decode(text, at + (text[at] == ","))
        yield event
