"""A client's request as a frozen value. All that depends on who asks, and on the dialect, is decided here. No I/O."""

import math
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from cortex_supervisor import dialect
from cortex_supervisor.archive.answers import BY_PATH
from cortex_supervisor.cortex.bodies import InvalidBody, snapshot_hazard
from cortex_supervisor.cortex.empty import can_be_empty, can_be_skipped
from cortex_supervisor.cortex.lookups import has_namespace
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.protected import names_any
from cortex_supervisor.cortex.routes import MEMORY_STATS, REPLAYABLE, Kind, Route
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
    takes_duplicates: bool = False
    """To create a triple that is there already counts as a success."""
    never_resends: bool = False
    """Its client gives a `remember` up after an error, so one that times out is queued and settled by us."""

    @property
    def has_fallback(self) -> bool:
        """One that needs neither Cortex nor the archive."""
        return not self.allows.isdisjoint((Fallback.EMPTY, Fallback.SKIPPED, Fallback.QUEUED))

    def without(self, *fallbacks: Fallback) -> "Call":
        return self._replace(allows=self.allows.difference(fallbacks))


def admit(route: Route, request: Request, client: Client, settings: Settings, started: float) -> Call:
    """Raises InvalidBody for a request that must not reach Cortex."""
    supervisor = settings.supervisor
    if route.kind is Kind.REMEMBER and (hazard := snapshot_hazard(request.content_type, request.body)):
        raise InvalidBody(422, "VALIDATION_ERROR", f"Validation failed: {hazard}")
    if is_mayros := supervisor.dialect == "mayros":
        request = dialect.for_cortex(route, request)
    allows = frozenset[Fallback]()
    if client.takes_fallbacks and not names_any(request, supervisor.protected_names):
        allows = _suited_to(route, supervisor.archive.reads and not has_namespace(request), is_mayros)
    if not is_mayros:
        return Call(route, request, client, settings, started, allows)
    share = dialect.READS_SHARE if Fallback.ARCHIVE in allows else dialect.OTHERS_SHARE
    deadlines = (dialect.deadline(settings, started, each) for each in (share, dialect.WHOLE_SHARE))
    return Call(route, request, client, settings, started, allows, next(deadlines), next(deadlines), True, True)


@cache
def _suited_to(route: Route, may_use_archive: bool, with_statistics: bool) -> frozenset[Fallback]:
    is_archived = route.path in BY_PATH or (with_statistics and route.path == MEMORY_STATS)
    suits = {
        Fallback.ARCHIVE: route.kind is Kind.READ and may_use_archive and is_archived,
        Fallback.EMPTY: can_be_empty(route),
        Fallback.SKIPPED: can_be_skipped(route),
        Fallback.QUEUED: route.kind in REPLAYABLE,
        Fallback.STALE: route.kind in (Kind.READ, Kind.VOLATILE),
    }
    suits[Fallback.CORTEX_AGAIN] = suits[Fallback.ARCHIVE]
    return frozenset(fallback for fallback, does in suits.items() if does)
