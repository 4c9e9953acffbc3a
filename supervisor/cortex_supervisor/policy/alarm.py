"""What the owner is told, and when: each trouble once, its end once, and nothing that passed unnoticed."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cortex_supervisor.policy.clock import Clock
from cortex_supervisor.policy.verdict import Status, Verdict
from cortex_supervisor.words import counted

LASTING_SECONDS = 30.0
"""Of `degraded`, in one piece or in several."""
FORGET_SECONDS = 60.0
"""A trouble that stays away this long starts from nothing when it returns."""
FIRST_CALM_SECONDS = 5.0
LONGEST_CALM_SECONDS = 900.0
FIRST_GAP_SECONDS = 60.0
LONGEST_GAP_SECONDS = 3600.0
RELAPSE_SECONDS = 3600.0

_MOST_REASONS = 3
_FOLLOW_AN_OUTAGE = {"writes_pending", "breaker_open", "archive_repairing"}
_END_IN_A_RECOVERY = {"outage", "breaker_open", "journal_unwritable"}
_STARTING = {"cortex_starting", "cortex_backoff"}
_LEFT_BY = {
    "backup": "backup_failing",
    "journal": "journal_damaged",
    "snapshot": "snapshot_damaged",
}
"""The reason that follows each kind of event, and needs no message of its own."""


class Notice(NamedTuple):
    kind: str
    message: str


@dataclass
class _Events:
    """Of one kind."""

    gap: float = FIRST_GAP_SECONDS
    told_at: float = -math.inf
    untold: int = 0
    latest: list[str] = field(default_factory=list)


@dataclass
class _Recoveries:
    """The outages that have ended since the owner was told of one."""

    count: int = 0
    worst: tuple[tuple[float, ...], str] = ((), "")

    @property
    def words(self) -> str:
        lead = f" There were {counted(self.count, 'outage')}; see `status`. The worst:" if self.count > 1 else ""
        return f"{lead} {self.worst[1]}" if self.count else ""


class Alarm:
    def __init__(self, clock: Clock, told: Iterable[str] = ()) -> None:
        self.told = frozenset(told)
        """The troubles that the owner believes to be present."""
        self._inherited = self.told
        """Those that an earlier daemon told, and that this one has yet to find present or gone."""
        self._clock = clock
        self._present: frozenset[str] = frozenset()
        self._observed = self._changed = clock()
        self._lasted: defaultdict[str, float] = defaultdict(float)
        self._last_seen: dict[str, float] = {}
        self._calm = FIRST_CALM_SECONDS
        self._relieved = -math.inf
        self._recoveries = _Recoveries()
        self._events: dict[str, _Events] = {}

    @property
    def untold(self) -> list[Notice]:
        """The events that are being gathered into one message."""
        return [Notice(kind, message) for kind, events in self._events.items() for message in events.latest]

    def event(self, kind: str, message: str) -> None:
        """Something that is over as soon as it happens, such as a repair."""
        if kind == "backup" and _LEFT_BY[kind] in self._inherited:
            return  # Each daemon finds out anew that they fail.
        events = self._events.setdefault(kind, _Events())
        events.untold += 1
        events.latest = [*events.latest, message][-_MOST_REASONS:]

    def recovered(self, message: str, *, noticed: bool, harm: tuple[float, ...] = ()) -> None:
        """An outage has ended. `noticed` is whether it is worth a message of its own, and `harm` ranks it."""
        if not self.told.isdisjoint(_END_IN_A_RECOVERY):
            self._recoveries = _Recoveries(self._recoveries.count + 1, max(self._recoveries.worst, (harm, message)))
        elif noticed:
            self.event("recovery", message)

    def observe(self, verdict: Verdict, unknown: Collection[str] = ()) -> list[Notice]:
        """Call it about once a second. `unknown` has the troubles that this daemon has not looked for yet."""
        now, present = self._clock(), frozenset(_troubles(verdict))
        is_starting = any(reason.code in _STARTING for reason in verdict.reasons)
        self._inherited = frozenset(
            each for each in self._inherited - present if is_starting or each.removesuffix("!") in unknown
        )
        self._account(present | self._inherited, now)
        return [*self._due_events(now), *self._news(verdict, now)]

    def _account(self, present: frozenset[str], now: float) -> None:
        for trouble in self._present:
            self._lasted[trouble] += now - self._observed
            self._last_seen[trouble] = now
        for trouble in [each for each, seen in self._last_seen.items() if now - seen > FORGET_SECONDS]:
            del self._lasted[trouble], self._last_seen[trouble]
        if present != self._present:
            self._present, self._changed = present, now
        self._observed = now

    def _news(self, verdict: Verdict, now: float) -> Iterator[Notice]:
        present = self._present
        if self._inherited and not verdict.reasons:
            return  # It is too early for good news, and there is no other.
        reasons = " ".join(reason.message for reason in verdict.reasons[:_MOST_REASONS])
        untold = present - self.told
        if self.told - present and now - self._changed >= max(self._calm, LASTING_SECONDS if present else 0):
            news = (
                reasons if untold else f"Better, but not well yet. {reasons}" if present else "Everything works again."
            )
            yield Notice(verdict.status, news + self._recoveries.words)
            self.told, self._recoveries = present, _Recoveries()
            # After a relapse the next good news waits longer, so that what flaps becomes one trouble.
            self._calm, self._relieved = min(4 * self._calm, LONGEST_CALM_SECONDS), now
            self._lasted.clear()
            self._last_seen.clear()
        elif any(new.endswith("!") or self._lasted[new] >= LASTING_SECONDS for new in untold):
            if now - self._relieved >= RELAPSE_SECONDS:
                self._calm = FIRST_CALM_SECONDS
            if not present.isdisjoint(_END_IN_A_RECOVERY):  # The good news is to have this one's figures.
                self._recoveries = _Recoveries()
            self.told |= present
            yield Notice(verdict.status, reasons)

    def _due_events(self, now: float) -> Iterator[Notice]:
        for kind, events in self._events.items():
            if events.untold and (since := now - events.told_at) >= events.gap:
                earlier = events.untold - len(events.latest)
                more = [f"{earlier:,} more like this came before."] if earlier else []
                yield Notice(kind, " ".join([*events.latest, *more]))
                gap = (
                    min(4 * events.gap, LONGEST_GAP_SECONDS)
                    if since < events.gap + RELAPSE_SECONDS
                    else FIRST_GAP_SECONDS
                )
                self._events[kind] = _Events(gap, now)
                self.told |= self._present & {_LEFT_BY.get(kind)}


def _troubles(verdict: Verdict) -> Iterator[str]:
    """An outage is one trouble, however its reasons change. A grave trouble counts a second time, with a `!`."""
    codes = {reason.code for reason in verdict.reasons}
    down = {code for code in codes if code.startswith("cortex_")} - {"cortex_degraded"}
    # One failing feature can stand for days, and must not hide an outage of the whole.
    outage = "breaker_open" if "breaker_open" in codes and not down else "outage"
    for code, message, severity in verdict.reasons:
        trouble = outage if code in down | _FOLLOW_AN_OUTAGE else code
        if code == "check_failing":
            trouble += f" {message.partition(': ')[0]}"  # Its name.
        yield trouble
        if severity is Status.UNHEALTHY and code != "check_pending":  # Every start has that for a moment.
            yield f"{trouble}!"
