"""A client's request as a frozen value. All that depends on who asks, and on the dialect, is decided here. No I/O."""

import math
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from cortex_supervisor import dialect
from cortex_supervisor.archive.answers import BY_PATH
from cortex_supervisor.backup.stored import check_restorable
from cortex_supervisor.cortex.bodies import InvalidBody, snapshot_hazard
from cortex_supervisor.cortex.empty import can_be_empty, can_be_skipped
from cortex_supervisor.cortex.lookups import has_namespace
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.outcomes import MCP_WRITERS
from cortex_supervisor.cortex.protected import is_protected, names_any
from cortex_supervisor.cortex.routes import MCP, MEMORY_STATS, ONE_EVENT, REPLAYABLE, UNKNOWN_ONCE, Kind, Route, lookup
from cortex_supervisor.dialect import limits
from cortex_supervisor.dialect.names import is_created_by_mayros
from cortex_supervisor.dialect.scope import Scope
from cortex_supervisor.policy.budget import Share
from cortex_supervisor.settings.models import Settings

ARCHIVE_SECONDS = 15.0


class Fallback(Enum):
    """What may stand in for an up-to-date answer of Cortex's."""

    ARCHIVE = auto()
    CORTEX_AGAIN = auto()
    """The archive has declined a read that was hurried for its sake, so that read gets its whole wait after all."""
    EMPTY = auto()
    SKIPPED = auto()
    QUEUED = auto()
    STALE = auto()
    """Cortex's answer, from before it has had the queued writes."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and every request looks these up.


class Client(NamedTuple):
    has_left: Callable[[], bool]
    share: Share
    remote: str | None = None
    """Its address, if it is on another host."""
    takes_fallbacks: bool = True


class Call(NamedTuple):
    route: Route
    request: Request
    """In Cortex's shape."""
    client: Client
    settings: Settings
    started: float
    allows: frozenset[Fallback]
    cortex_by: float = math.inf
    """When we stop waiting for Cortex, whatever the settings would still allow."""
    answer_by: float = math.inf
    """When the client must have an answer."""
    is_protected: bool = False
    """It has its fallbacks only while the archive is sure."""
    stores_for_mayros: bool = False
    """It is a trace or a triple of Mayros's. To create such a triple again counts as a success."""
    never_resends: bool = False
    """Its client gives a `remember` up after an error, so one that times out is queued and settled by us."""

    @property
    def has_fallback(self) -> bool:
        """One that needs neither Cortex nor the archive."""
        return not self.allows.isdisjoint((Fallback.EMPTY, Fallback.SKIPPED, Fallback.QUEUED))

    def without(self, *fallbacks: Fallback) -> "Call":
        return self._replace(allows=self.allows.difference(fallbacks))


def admit(
    route: Route, request: Request, client: Client, settings: Settings, scope: Scope, started: float
) -> list[Call]:
    """One call, or several for a large batch of traces. Raises InvalidBody for what must not reach Cortex."""
    if route.kind is Kind.REMEMBER and (hazard := snapshot_hazard(request.content_type, request.body)):
        raise InvalidBody(422, "VALIDATION_ERROR", f"Validation failed: {hazard}")
    if route is MCP and names_any(request, MCP_WRITERS):
        route = UNKNOWN_ONCE
    calls = []
    for part in dialect.for_cortex(scope, route, request):
        if part is request:
            calls.append(_call(route, part, client, settings, scope, started))
            continue
        call = _call(lookup(part.method, part.path), part, client, settings, scope, started)
        call = call._replace(stores_for_mayros=route.kind is Kind.EVENTS)
        calls.append(call.without(Fallback.EMPTY) if route is ONE_EVENT else call)
    for call in calls:
        check_restorable(call.route, call.request)
    return calls


def _call(route: Route, request: Request, client: Client, settings: Settings, scope: Scope, started: float) -> Call:
    supervisor = settings.supervisor
    names = supervisor.protected_names
    if route.kind is Kind.READ and limits.KEYS not in names:
        names += tuple(f"{prefix[:-1]}{limits.KEYS}" for prefix in scope.prefixes)
    if (protected := is_protected(route, request, names)) and route.kind is Kind.READ:
        request = limits.lifted(scope, route, request, names) or request
    allows = frozenset[Fallback]()
    if client.takes_fallbacks:
        allows = _suited_to(route, supervisor.archive.reads, has_namespace(request), scope.is_here, protected)
    cortex_by = answer_by = math.inf
    if scope.is_here:
        seconds = settings.cortex.resilience.timeout_ms / 1000
        cortex_by = started + seconds * (dialect.READS_SHARE if Fallback.ARCHIVE in allows else dialect.OTHERS_SHARE)
        answer_by = started + seconds * dialect.WHOLE_SHARE
    is_theirs = route.kind is Kind.TRIPLE and is_created_by_mayros(scope, request)
    return Call(
        route, request, client, settings, started, allows, cortex_by, answer_by, protected, is_theirs, scope.is_here
    )


@cache
def _suited_to(
    route: Route, archive_reads: bool, is_scoped: bool, with_statistics: bool, protected: bool
) -> frozenset[Fallback]:
    """`is_scoped`: its token may limit it to a namespace, which the archive knows nothing of."""
    is_archived = route.path in BY_PATH or (with_statistics and route.path == MEMORY_STATS)
    suits = {
        Fallback.ARCHIVE: route.kind is Kind.READ and archive_reads and is_archived and not is_scoped,
        Fallback.EMPTY: can_be_empty(route) and not protected and not (archive_reads and route.path.endswith("sparql")),
        Fallback.SKIPPED: can_be_skipped(route) and not protected,
        Fallback.QUEUED: route.kind in REPLAYABLE,
        Fallback.STALE: route.kind in (Kind.READ, Kind.VOLATILE) and not protected,
    }
    suits[Fallback.CORTEX_AGAIN] = suits[Fallback.ARCHIVE]
    return frozenset(fallback for fallback, does in suits.items() if does)
