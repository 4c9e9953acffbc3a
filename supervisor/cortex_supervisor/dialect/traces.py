"""Trace events, between the shape that Mayros emits and reads and the one that Cortex takes and lists."""

import io
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl, urlencode

from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.events import DEFAULT_NAMESPACE, Event, event_of
from cortex_supervisor.cortex.lookups import parameters, text_id
from cortex_supervisor.cortex.messages import BODY_LIMIT, Answer, Request, as_json
from cortex_supervisor.cortex.routes import API
from cortex_supervisor.cortex.triples import Triple, bare
from cortex_supervisor.dialect.documents import encoded, fields_of
from cortex_supervisor.dialect.scope import Scope

BATCH_LIMIT = 16 * BODY_LIMIT
"""Mayros sends all that it has in one request, and sends it all again if that is refused."""
CUT = " [cut]"

_MOST_BESIDES_FIELDS = 16 * 1024
_MOST_IN_FIELDS = BODY_LIMIT - 3 * _MOST_BESIDES_FIELDS
_MOST_NAMESPACES = 16
_THEIR_NAMES = {"event_type": "type", "agent_id": "agentId", "parent_event": "parentEvent", "duration_ms": "durationMs"}
_OUR_NAMES = {theirs: ours for ours, theirs in _THEIR_NAMES.items()}
_SUBJECT = re.compile(r"(.*?):event:(.*)", re.DOTALL)
_LISTING = re.compile(r'\{"events":\[')

# Storing.


def to_store(request: Request) -> Sequence[Request]:
    """As many requests as Cortex needs: each is within its limit, and has one namespace."""
    if "namespace" in (batch := fields_of(request)) or not isinstance(batch.get("events"), list):
        if len(request.body) > BODY_LIMIT:
            raise _too_large("The body")
        return (request,)
    by_namespace = defaultdict[str, list[bytes]](list)
    for index, given in enumerate(batch["events"]):
        namespace, event = _to_store(index, given)
        by_namespace[namespace] += _in_pieces(index, namespace, event)
    if len(by_namespace) > _MOST_NAMESPACES:
        raise InvalidBody(422, "INVALID_SHAPE", f"The events have more than {_MOST_NAMESPACES} namespaces.")
    parts = [
        request._replace(key=None, body=b'{"namespace":%b,"events":[%b]}' % (encoded(namespace), events))
        for namespace, pieces in (by_namespace or {DEFAULT_NAMESPACE: []}).items()
        for events in _packed(pieces, BODY_LIMIT - len(encoded(namespace)) - 32)
    ]
    return [*parts[:-1], parts[-1]._replace(key=request.key)]  # A key says that all of it is stored.


def stored(answers: Sequence[Answer]) -> Answer:
    """One answer for a batch, from the successes of its parts."""
    counts = {name: sum(each.fields().get(name, 0) for each in answers) for name in ("stored", "triples_created")}
    return max(answers, key=lambda each: each.fallback is not None)._replace(body=encoded(counts))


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


def _in_pieces(index: int, namespace: str, event: Event) -> list[bytes]:
    """Cortex adds up the fields of events with one id, so only a single field can be too large for it."""
    if len(whole := encoded(event)) + len(encoded(namespace)) <= _MOST_IN_FIELDS:
        return [whole]
    fields = event.pop("fields", None)
    names = (namespace, event, max(fields, key=len, default="")) if isinstance(fields, dict) else None
    if names is None or len(encoded(names)) > _MOST_BESIDES_FIELDS:
        raise _too_large(f"events[{index}]")
    members, rest = (_member(name, text) for name, text in fields.items()), encoded(event)[1:]
    return [b'{"fields":{%b},%b' % (some, rest) for some in _packed(members, _MOST_IN_FIELDS)]


def _member(name: str, text: str) -> bytes:
    member = encoded({name: text})[1:-1]
    while len(member) > _MOST_IN_FIELDS:
        text = text[: len(text) * (_MOST_IN_FIELDS - _MOST_BESIDES_FIELDS) // len(member)]
        member = encoded({name: text + CUT})[1:-1]
    return member


def _packed(items: Iterable[bytes], room: int) -> Iterator[bytes]:
    """Joined by commas, in runs that fit. There is at least one run."""
    run, size = list[bytes](), 0
    for item in items:
        if run and size + len(item) > room:
            yield b",".join(run)
            run, size = [], 0
        run.append(item)
        size += len(item) + 1
    yield b",".join(run)


def _too_large(what: str) -> InvalidBody:
    return InvalidBody(413, "PAYLOAD_TOO_LARGE", f"{what} is larger than Cortex's limit of {BODY_LIMIT} bytes.")


# Listing.


def to_list(scope: Scope, request: Request) -> Request:
    """Cortex filters by one type and not by session. For the rest it is asked for all, and `listed` chooses."""
    asked, namespace = parse_qsl(request.target.partition("?")[2], keep_blank_values=True), _namespace(scope, request)
    is_filtered = scope.covers(f"{namespace}:") and any(name in ("agentId", "types", "session") for name, _ in asked)
    if not is_filtered and scope.of_traces == DEFAULT_NAMESPACE:
        return request
    query = dict(asked) | {"namespace": namespace}
    if is_filtered:
        types, session, _ = _filters(request)
        query = {"agent" if name == "agentId" else name: value for name, value in query.items()}
        query = {name: value for name, value in query.items() if name not in ("types", "session")}
        if len(types) == 1:
            query["type"] = types[0]
        if len(types) > 1 or session is not None:
            query["limit"] = str(sys.maxsize)
    return request._replace(target=f"{request.path}?{urlencode(query)}")


def listed(scope: Scope, request: Request, answer: Answer) -> Answer:
    text, namespace = answer.body.decode(), _namespace(scope, request)
    if not (start := _LISTING.match(text)):
        return answer
    types, session, limit = _filters(request) if scope.covers(f"{namespace}:") else ([], None, sys.maxsize)
    wanted = (
        event
        for event in _items(text, start.end())
        if (not types or event["event_type"] in types) and session in (None, event["session"])
    )
    out, total = io.BytesIO(), 0
    out.write(b'{"events":[')
    for total, event in enumerate(islice(wanted, min(max(limit, 1), sys.maxsize)), 1):
        out.write(b"," * (total > 1) + _shown(scope, namespace, event))
    out.write(b'],"total":%d}' % total)
    return answer._replace(body=out.getvalue())


def to_find(scope: Scope, request: Request) -> Request:
    """Cortex has no route for one event, but an event is the triples of one subject."""
    subject = f"{_namespace(scope, request)}:event:{text_id(request)}"
    return Request("GET", f"{API}/triples?{urlencode({'subject': subject, 'limit': sys.maxsize})}", request.headers)


def found(scope: Scope, request: Request, answer: Answer) -> Answer:
    if not (triples := list(map(_as_stored, answer.fields().get("triples", ())))):
        return Answer(404, fallback=answer.fallback)
    namespace = _namespace(scope, request)
    return answer._replace(body=_shown(scope, namespace, event_of(namespace, triples)))


def _as_stored(shown: Mapping[str, Any]) -> Triple:
    value = {"node": bare(shown["object"]["node"])} if isinstance(shown["object"], dict) else shown["object"]
    return Triple(bare(shown["subject"]), bare(shown["predicate"]), value)


def _shown(scope: Scope, namespace: str, event: Event) -> bytes:
    """Unless every client is Mayros, Cortex's own fields stay beside Mayros's."""
    theirs = {_THEIR_NAMES.get(name, name): value for name, value in event.items() if value is not None}
    return encoded(({} if scope.is_for_all else event) | {"subject": f"{namespace}:event:{event['id']}"} | theirs)


def _namespace(scope: Scope, request: Request) -> str:
    """Mayros names none, wherever it stores its traces."""
    named: str | None = parameters(request.target, "namespace")["namespace"]
    return scope.of_traces if named is None else named


def _filters(request: Request) -> tuple[list[str], str | None, int]:
    asked = parameters(request.target, "types", "session", "limit")
    return [each for each in (asked["types"] or "").split(",") if each], asked["session"], asked["limit"]


def _items(text: str, at: int) -> Iterator[Event]:
    """One at a time, so that a long listing is never in memory as objects."""
    decode = json.JSONDecoder().raw_decode
    while text[at] != "]":
        event, at = decode(text, at + (text[at] == ","))
        yield event
