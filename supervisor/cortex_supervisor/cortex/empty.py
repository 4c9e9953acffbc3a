"""What Cortex answers when it finds nothing or does nothing, for the routes where that can stand in for it."""

import re
from collections.abc import Callable
from typing import Any

from cortex_supervisor.cortex import recall
from cortex_supervisor.cortex.bodies import read, shapes
from cortex_supervisor.cortex.bodies.shapes import Shape, list_of, optional, record, text
from cortex_supervisor.cortex.events import FILTERS
from cortex_supervisor.cortex.lookups import PATTERN, parameters, text_id
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import API, Route
from cortex_supervisor.settings.models import P2p

_P2P_STATUS = f"{API}/p2p/status"
# The prologue and comments may hold any word, so the form is the first keyword after them.
_SPARQL_FORM = re.compile(r"(?:\s|#[^\n]*+|BASE\s*<[^>]*>|PREFIX\s*[^\s:]*:\s*<[^>]*>)*+([A-Z]+)", re.IGNORECASE)
_NO_SPARQL_RESULTS: dict[str, dict[str, object]] = {
    "SELECT": {"result_type": "bindings", "variables": [], "bindings": [], "execution_time_ms": 0},
    "CONSTRUCT": {"result_type": "graph", "bindings": [], "triple_count": 0, "execution_time_ms": 0},
    "DESCRIBE": {"result_type": "graph", "bindings": [], "execution_time_ms": 0},
}


_SPARQL = record({"query": text})
_SEARCH_OPTIONS = {"min_similarity": shapes.number, "entry_type": optional(text), "tags": optional(list_of(text))}
_SEARCH = record({"embedding": shapes.vector, "k": shapes.count} | _SEARCH_OPTIONS, **dict.fromkeys(_SEARCH_OPTIONS))
_HASHES = list_of(list_of(shapes.count))
_SYNC = record({"local_tips": _HASHES, "want": _HASHES}, want=())


def _body(shape: Shape, request: Request) -> Any:
    return read(shape, request.content_type, request.body)


def _no_triples(request: Request) -> object:
    asked = parameters(request.target, "subject", "predicate", "object", "limit", "offset")
    return {"triples": [], "total": 0, "limit": asked["limit"], "offset": asked["offset"]}


def _no_matches(request: Request) -> object:
    asked = _body(PATTERN, request)
    return {"matches": [], "total": 0, "pattern": {part: asked[part] for part in ("subject", "predicate", "object")}}


def _no_bindings(request: Request) -> object:
    form = _SPARQL_FORM.match(_body(_SPARQL, request)["query"])
    return _NO_SPARQL_RESULTS.get(form[1].upper()) if form else None


def _no_chain(request: Request) -> object:
    text_id(request)
    parameters(request.target, *FILTERS)
    return {"chain": []}


def _fixed(result: object, *names: str, body: Shape | None = None) -> Callable[[Request], object]:
    """The same result for any request whose parameters and body Cortex would take."""

    def make(request: Request) -> object:
        parameters(request.target, *names)
        if body:
            _body(body, request)
        return result

    return make


_EMPTY: dict[tuple[str, str], Callable[[Request], object]] = {
    ("GET", f"{API}/triples"): _no_triples,
    ("POST", f"{API}/query"): _no_matches,
    ("GET", f"{API}/query/subjects"): _fixed({"subjects": [], "total": 0}, "predicate", "limit"),
    ("GET", f"{API}/query/predicates"): _fixed({"predicates": [], "total": 0}, "subject", "limit"),
    ("POST", f"{API}/sparql"): _no_bindings,
    ("POST", "/sparql"): _no_bindings,
    ("POST", f"{API}/memory/recall"): _fixed([], body=recall.QUERY),
    ("POST", f"{API}/memory/search"): _fixed([], body=_SEARCH),
    ("GET", f"{API}/events"): _fixed({"events": [], "total": 0}, *FILTERS),
    ("GET", f"{API}/events/{{id}}/chain"): _no_chain,
    ("GET", f"{API}/p2p/peers"): _fixed([]),
    ("POST", f"{API}/dag/sync"): _fixed({"actions": [], "remote_tips": [], "action_count": 0}, body=_SYNC),
}
_PEER, _PULL = record({"addr": text}), record({"peer_url": text})
_SKIPPED: dict[tuple[str, str], Callable[[Request], object]] = {
    ("POST", f"{API}/p2p/peers"): lambda request: {"status": "skipped", **_body(_PEER, request)},
    ("DELETE", f"{API}/p2p/peers/{{id}}"): _fixed({"status": "skipped"}),
    ("POST", f"{API}/dag/sync/pull"): _fixed({"ingested": 0, "already_had": 0, "remote_tips": []}, body=_PULL),
}


def can_be_empty(route: Route) -> bool:
    return (route.method, route.path) in _EMPTY or route.path == _P2P_STATUS


def can_be_skipped(route: Route) -> bool:
    return (route.method, route.path) in _SKIPPED


def empty_result(route: Route, request: Request, p2p: P2p) -> object | None:
    """None where "nothing" would be a verdict, a statistic or a claim about one id. May raise InvalidBody."""
    if route.path == _P2P_STATUS:
        return _no_peers(p2p)
    make = _EMPTY.get((route.method, route.path))
    return make(request) if make else None


def skipped_result(route: Route, request: Request) -> object | None:
    make = _SKIPPED.get((route.method, route.path))
    return make(request) if make else None


def without_p2p(route: Route, p2p: P2p) -> Answer | None:
    """What Cortex says on the routes of P2P while that is off."""
    is_off = route.path.startswith(f"{API}/p2p/") and not p2p.enabled
    return Answer.of(404, {"error": "P2P not enabled"}) if is_off else None


def _no_peers(p2p: P2p) -> object:
    # Mayros reads `enabled` once and keeps that mode for life, so it follows the settings and not the outage.
    return {
        "node_id": "",
        "enabled": p2p.enabled,
        "port": p2p.port,
        "peer_count": 0,
        "connected_peers": [],
        "gossip_stats": {
            "round": 0,
            "pending_announcements": 0,
            "known_ids": 0,
            "bloom_filter_items": 0,
            "bloom_filter_fpr": 0.0,
        },
        "sync_stats": {"peer_count": 0, "local_ids": 0, "total_successful_syncs": 0, "total_failed_syncs": 0},
    }
