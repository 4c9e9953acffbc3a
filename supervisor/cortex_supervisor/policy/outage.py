"""When an outage begins and ends, and what it did to clients."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cortex_supervisor.policy.clock import Clock
from cortex_supervisor.words import counted, exact_duration

LOOK_BACK_SECONDS = 5.0
"""Requests suffer before a hang or a failing feature is known, so an outage's counts start this much earlier."""

_REQUESTS = {
    "held": "held",
    "archive": "answered from the archive",
    "stale": "answered without queued writes",
    "empty": "answered empty",
    "queued": "queued",
    "skipped": "skipped",
    "failed": "failed",
}
FIGURES = (*_REQUESTS, "resent", "delivered", "refused")


class Outage(NamedTuple):
    seconds: float
    counts: Counter[str]
    spans_runs: bool = False
    """For a part of it there was no daemon."""

    @property
    def figures(self) -> dict[str, float]:
        return {"seconds": round(self.seconds, 3), **{name: self.counts[name] for name in FIGURES}}

    @property
    def message(self) -> str:
        counts = self.counts
        done = [f"resent {counted(counts['resent'], 'write')}"] if counts["resent"] else []
        done += [f"delivered {counted(counts['delivered'], 'write')} from the queue"] if counts["delivered"] else []
        writes = f": {' and '.join(done)}" if done else ""
        refused = f", of which Cortex refused {counts['refused']:,}" if counts["refused"] else ""
        sentences = [f"Recovered after {exact_duration(self.seconds)}{writes}{refused}."]
        if requests := [f"{counts[name]:,} {what}" for name, what in _REQUESTS.items() if counts[name]]:
            sentences.append(f"Requests meanwhile: {', '.join(requests)}.")
        if self.spans_runs:
            sentences.append("Requests that found no daemon are not counted.")
        elif not requests:
            sentences.append("No request was affected.")
        return " ".join(sentences)


@dataclass
class _Open:
    began: float
    before: Counter[str]
    is_fault: bool = False
    spans_runs: bool = False


class Outages:
    """Is shown the running totals of `FIGURES`, about once a second and whenever service stops or resumes."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._calm = deque([(clock(), Counter[str]())])
        self._open: _Open | None = None

    def note_fault(self, ago: float = 0.0) -> None:
        """Without one, an outage is a start, restart or update, and is worth a record only if it cost something."""
        self._begin(ago).is_fault = True

    def resume(self, seconds: float, counts: Mapping[str, int]) -> None:
        """Takes over an outage from the last daemon."""
        before = Counter({name: -count for name, count in counts.items()})
        self._open = _Open(self._clock() - seconds, before, is_fault=True, spans_runs=True)

    def so_far(self, totals: Counter[str]) -> Outage | None:
        """The outage under way, if a fault caused it."""
        return self._measure(self._open, totals) if self._open and self._open.is_fault else None

    def observe(self, totals: Counter[str], *, serving: bool) -> Outage | None:
        """The outage that has just ended, if it is worth a record."""
        if not serving:
            self._begin()
            return None
        now, ended, self._open = self._clock(), self._open, None
        while self._calm and (ended or self._calm[0][0] < now - LOOK_BACK_SECONDS):
            self._calm.popleft()
        self._calm.append((now, totals))
        if ended is None:
            return None
        outage = self._measure(ended, totals)
        return outage if ended.is_fault or outage.counts.keys() - {"held"} else None

    def _begin(self, ago: float = 0.0) -> _Open:
        self._open = self._open or _Open(self._clock() - ago, self._calm[0][1])
        return self._open

    def _measure(self, outage: _Open, totals: Counter[str]) -> Outage:
        return Outage(self._clock() - outage.began, totals - outage.before, outage.spans_runs)
