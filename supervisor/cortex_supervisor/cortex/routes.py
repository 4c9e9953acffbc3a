"""Every route of Cortex 0.9.1: its feature, what it does to stored data, and whether a repeat is harmless."""

import re
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import unquote

from cortex_supervisor.cortex.messages import Request

API = "/api/v1"
MEMORY_STATS = f"{API}/memory/stats"
PROOF_TYPES = ("schnorr", "equality", "membership", "nonmembership", "range", "hashopening", "knowledge")


class Feature(StrEnum):
    GRAPH = "graph"
    MEMORY = "memory"
    EVENTS = "events"
    P2P = "p2p"
    OTHER = "other"


class Store(StrEnum):
    """Cortex has three stores, and saves each in its own way."""

    TRIPLES = "triples"
    MEMORIES = "memories"
    PROOFS = "proofs"


class Kind(StrEnum):
    """The journal stores these values."""

    READ = "read"
    VOLATILE = "volatile"
    """Changes nothing that Cortex saves."""
    TRIPLE = "triple"
    BATCH = "batch"
    EVENTS = "events"
    DELETE_TRIPLE = "delete-triple"
    REMEMBER = "remember"
    FORGET = "forget"
    PROOF = "proof"
    PROOF_BATCH = "proof-batch"
    CHECKPOINT = "checkpoint"
    DELETE_PROOF = "delete-proof"
    BARRIER = "barrier"
    """A stored write that cannot be replayed, so Cortex must save it before the client hears of it."""


REPLAYABLE = (Kind.TRIPLE, Kind.BATCH, Kind.EVENTS, Kind.DELETE_TRIPLE, Kind.REMEMBER, Kind.FORGET)
"""The writes of a client that can wait for Cortex in the journal."""


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    method: str
    path: str
    feature: Feature
    store: Store | None
    """What it writes, or what it must see the earlier writes of."""
    kind: Kind = Kind.READ
    repeatable: bool = True


def _routes(feature: Feature, store: Store | None, *rows: str) -> list[Route]:
    """A row is `METHOD PATH [KIND] [once]`; `once` marks a request whose repeat does harm."""
    routes = []
    for method, path, *rest in map(str.split, rows):
        full_path = path if path.startswith("/") else f"{API}/{path}"
        routes.append(Route(method, full_path, feature, store, Kind(rest[0] if rest else "read"), "once" not in rest))
    return routes


ROUTES = (
    *_routes(
        Feature.GRAPH,
        Store.TRIPLES,
        "POST triples triple",
        "POST triples/batch batch",
        "DELETE triples/{id} delete-triple",
        "GET triples",
        "GET triples/{id}",
        "POST query",
        "GET query/subjects",
        "GET query/predicates",
        "POST sparql",
        "POST /sparql",
        "GET stats",
    ),
    *_routes(Feature.EVENTS, Store.TRIPLES, "POST events events", "GET events", "GET events/{id}/chain"),
    *_routes(
        Feature.MEMORY,
        Store.MEMORIES,
        "POST memory/remember remember once",
        "DELETE memory/{id} forget",
        "POST memory/recall",
        "POST memory/search",
        "GET memory/stats",
        "GET memory/index/stats",
        "POST memory/consolidate volatile",
        "POST memory/index/rebuild volatile",
    ),
    # Cortex keeps memory checkpoints among its proofs.
    *_routes(
        Feature.MEMORY,
        Store.PROOFS,
        "POST memory/checkpoint checkpoint once",
        "GET memory/checkpoints",
        "POST memory/restore/{id}",
    ),
    *_routes(
        Feature.P2P,
        None,
        "GET p2p/status",
        "GET p2p/peers",
        "POST p2p/peers volatile once",
        "DELETE p2p/peers/{id} volatile once",
    ),
    *_routes(Feature.P2P, Store.TRIPLES, "POST dag/sync", "POST dag/sync/pull barrier"),
    *_routes(
        Feature.OTHER,
        Store.PROOFS,
        "POST proofs proof once",
        "POST proofs/batch proof-batch once",
        "DELETE proofs/{id} delete-proof",
        "GET proofs",
        "GET proofs/stats",
        "GET proofs/{id}",
        "GET proofs/{id}/verify",
        "POST proofs/verify/batch",
    ),
    *_routes(
        Feature.OTHER,
        Store.TRIPLES,
        "DELETE skills/sandbox/{id} barrier",
        "POST dag/actions barrier once",
        "POST dag/prune barrier once",
        "POST validate",
        "POST skills/validate",
        "POST assertions/verify-batch",
        "GET agents/{id}/consistency",
        "GET dag/tips",
        "GET dag/stats",
        "GET dag/action/{id}",
        "GET dag/history",
        "GET dag/chain",
        "GET dag/at/{id}",
        "GET dag/diff",
        "GET dag/export",
        "GET dag/verify/{id}",
    ),
    *_routes(
        Feature.OTHER,
        None,
        "GET health",
        "POST flush volatile",
        "GET proof/{id}",
        "POST verify",
        "POST skills/sandbox volatile once",
        "GET audit",
        "GET audit/stats",
        "POST auth/token",
        "POST auth/verify",
        "POST auth/refresh volatile once",
        "POST auth/register volatile once",
        "GET cluster/status",
        "GET cluster/members",
        "GET cluster/wal/stats",
        "POST cluster/wal/verify",
        "POST cluster/join volatile once",
        "POST cluster/leave volatile once",
        "POST /internal/raft/append-entries volatile once",
        "POST /internal/raft/vote volatile once",
        "POST /internal/raft/snapshot volatile once",
        "POST /internal/raft/snapshot-chunk volatile once",
    ),
)

# Cortex lacks these two. Mayros asks for them, and the dialect turns each into a read that Cortex has.
ONE_EVENT = Route("GET", f"{API}/events/{{id}}", Feature.EVENTS, None)
VERIFY_BY_POST = Route("POST", f"{API}/dag/verify/{{id}}", Feature.OTHER, None)
MCP = Route("*", "/mcp", Feature.OTHER, None, Kind.VOLATILE, repeatable=False)

_EXACT = {(route.method, route.path): route for route in ROUTES if "{" not in route.path}
_WITH_ID = [
    (re.compile(route.path.replace("{id}", "([^/]+)")), route)
    for route in (*ROUTES, ONE_EVENT, VERIFY_BY_POST)
    if "{" in route.path
]
_UNKNOWN_READ = Route("*", "*", Feature.OTHER, None)
_UNKNOWN_REPEATABLE = Route("*", "*", Feature.OTHER, None, Kind.VOLATILE)
UNKNOWN_ONCE = Route("*", "*", Feature.OTHER, None, Kind.VOLATILE, repeatable=False)


def lookup(method: str, path: str) -> Route:
    if method == "HEAD":
        method = "GET"
    if route := _EXACT.get((method, path)):
        return route
    for pattern, route in _WITH_ID:
        if route.method == method and pattern.fullmatch(path):
            return route
    if method in ("GET", "OPTIONS"):
        return _UNKNOWN_READ
    if path == MCP.path:
        return MCP
    return _UNKNOWN_REPEATABLE if method in ("PUT", "DELETE") else UNKNOWN_ONCE


def id_in(route: Route, request: Request) -> str:
    """The `{id}` of a request, as Cortex reads it."""
    given = unquote(request.path.split("/")[route.path.split("/").index("{id}")])
    return hex_id(given) or given


def with_id(route: Route, request: Request, new_id: str) -> Request:
    _, mark, query = request.target.partition("?")
    return request._replace(target=route.path.replace("{id}", new_id) + mark + query)


def hex_id(text: str) -> str | None:
    """The id as Cortex prints it. It reads each pair of digits as a number, so in either case and with a sign."""
    return text.lower().replace("+", "0") if re.fullmatch(r"(?:[+0-9a-fA-F][0-9a-fA-F]){32}", text) else None
