"""What a read asks for, and what it costs Cortex."""

import base64
import json
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from cortex_supervisor.cortex.bodies import InvalidBody, shapes
from cortex_supervisor.cortex.bodies.shapes import optional, record, text
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.numbers import U64_MAX
from cortex_supervisor.cortex.routes import API, Kind, Route
from cortex_supervisor.waiting import SLIGHT

DEFAULT_LIMIT = 100
MOST_MATCHES = 10_000

_PARTS = {"subject": optional(text), "predicate": optional(text), "object": optional(shapes.triple_object)}
PATTERN = record(_PARTS | {"limit": shapes.count}, **dict.fromkeys(_PARTS), limit=DEFAULT_LIMIT)

_COUNTS = {"limit": DEFAULT_LIMIT, "offset": 0}
_ALWAYS_SCAN = (f"{API}/events", f"{API}/stats", f"{API}/sparql", "/sparql")
_SCAN_WITHOUT = {
    f"{API}/triples": re.compile(rb"[?&](subject|predicate)="),
    f"{API}/query": re.compile(rb'"(subject|predicate|object)"\s*+:\s*+[^n]'),
    f"{API}/query/subjects": re.compile(rb"[?&]predicate="),
    f"{API}/query/predicates": re.compile(rb"[?&]subject="),
}
_SUBJECT = re.compile(rb'[?&]subject=|"subject"\s*+:\s*+"')


def parameters(target: str, *names: str) -> dict[str, Any]:
    """The named parameters of a query string, with their defaults. Raises InvalidBody where Cortex refuses it."""
    given: dict[str, Any] = {}
    for name, value in parse_qsl(target.partition("?")[2], keep_blank_values=True):
        if name not in names:
            continue
        if name in given:
            raise InvalidBody(400, "INVALID_QUERY", f"The query has the parameter {name} twice")
        if name in _COUNTS and not (re.fullmatch(r"\+?[0-9]{1,20}", value) and int(value) <= U64_MAX):
            raise InvalidBody(400, "INVALID_QUERY", f"The query parameter {name} must be a whole number")
        given[name] = int(value) if name in _COUNTS else value
    return {name: given.get(name, _COUNTS.get(name)) for name in names}


def text_id(request: Request) -> str:
    """The id of a triple or an event in a path. Raises InvalidBody where Cortex refuses it."""
    try:
        return unquote(request.path.split("/")[4], errors="strict")
    except UnicodeDecodeError:
        raise InvalidBody(400, "INVALID_INPUT", "Invalid input: the id in the path is not UTF-8") from None


def scans_the_graph(route: Route, request: Request) -> bool:
    """Whether Cortex reads every triple or every event for it. A batch does, to count them before and after."""
    if route.kind is not Kind.READ:
        return route.kind is Kind.BATCH
    narrowing = _SCAN_WITHOUT.get(route.path)
    return not narrowing.search(_filters(request)) if narrowing else route.path in _ALWAYS_SCAN


def is_about_one_thing(route: Route, request: Request) -> bool:
    """Whether it names an id or a subject, so that its cost does not grow with the store."""
    return "{id}" in route.path or _SUBJECT.search(_filters(request)) is not None


def subject_in(route: Route, request: Request) -> str | None:
    """The one subject whose triples decide the answer, if there is one. Raises InvalidBody."""
    if route.path == f"{API}/query":
        asked = shapes.read(PATTERN, request.content_type, request.body)
    else:
        is_by_subject = route.path in (f"{API}/triples", f"{API}/query/predicates")
        asked = parameters(request.target, "subject") if is_by_subject else {}
    subject: str | None = asked.get("subject")
    return subject


def has_namespace(request: Request) -> bool:
    """Whether its token may limit it to one namespace. Only Cortex can tell whether the token is valid."""
    if b"Bearer " not in request.headers:
        return False
    token = re.fullmatch(r"Bearer [\w-]+\.([\w-]+)\.[\w-]+", request.header(b"authorization"), re.ASCII)
    try:
        return token is not None and json.loads(base64.urlsafe_b64decode(f"{token[1]}==")).get("namespace") is not None
    except (ValueError, AttributeError, RecursionError):
        return False


def _filters(request: Request) -> bytes:
    """Only their start, since this runs on the event loop. To miss a filter is to take a request for a dear one."""
    return request.body[:SLIGHT] if request.method == "POST" else request.target[:SLIGHT].encode()
