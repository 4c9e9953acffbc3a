"""What Cortex answers when it finds nothing or does nothing, for the routes where that can stand in for it."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

from cortex_supervisor.cortex.bodies import parse_json
from cortex_supervisor.cortex.messages import Request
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


def _fields(request: Request) -> Mapping[str, Any]:
    document = parse_json(request.content_type, request.body)
    return document if isinstance(document, dict) else {}


def _no_triples(request: Request) -> object:
    given = dict(parse_qsl(request.target.partition("?")[2]))
    page = {"limit": given.get("limit", "100"), "offset": given.get("offset", "0")}
    if not all(re.fullmatch(r"[0-9]{1,19}", number) for number in page.values()):
        return None
    return {"triples": [], "total": 0} | {name: int(number) for name, number in page.items()}


def _no_matches(request: Request) -> object:
    asked = _fields(request)
    pattern = {part: asked.get(part) for part in ("subject", "predicate", "object")}
    return {"matches": [], "total": 0, "pattern": pattern}


def _no_bindings(request: Request) -> object:
    form = _SPARQL_FORM.match(str(_fields(request).get("query", "")))
    return _NO_SPARQL_RESULTS.get(form[1].upper()) if form else None


def _no_memories(request: Request) -> object:
    _fields(request)
    return []


_EMPTY: dict[tuple[str, str], Callable[[Request], object]] = {
    ("GET", f"{API}/triples"): _no_triples,
    ("POST", f"{API}/query"): _no_matches,
    ("GET", f"{API}/query/subjects"): lambda _: {"subjects": [], "total": 0},
    ("GET", f"{API}/query/predicates"): lambda _: {"predicates": [], "total": 0},
    ("POST", f"{API}/sparql"): _no_bindings,
    ("POST", "/sparql"): _no_bindings,
    ("POST", f"{API}/memory/recall"): _no_memories,
    ("POST", f"{API}/memory/search"): _no_memories,
    ("GET", f"{API}/events"): lambda _: {"events": [], "total": 0},
    ("GET", f"{API}/events/{{id}}/chain"): lambda _: {"chain": []},
    ("GET", f"{API}/p2p/peers"): lambda _: [],
    ("POST", f"{API}/dag/sync"): lambda _: {"actions": [], "remote_tips": [], "action_count": 0},
}
_SKIPPED: dict[tuple[str, str], Callable[[Request], object]] = {
    ("POST", f"{API}/p2p/peers"): lambda request: {"status": "skipped", "addr": _fields(request).get("addr")},
    ("DELETE", f"{API}/p2p/peers/{{id}}"): lambda _: {"status": "skipped"},
    ("POST", f"{API}/dag/sync/pull"): lambda _: {"ingested": 0, "already_had": 0, "remote_tips": []},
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
