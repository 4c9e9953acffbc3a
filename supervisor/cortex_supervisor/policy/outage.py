"""When an outage begins and ends, what caused it, and what it did to clients."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from cortex_supervisor.policy.clock import Clock
from cortex_supervisor.words import counted, exact_duration

LOOK_BACK_SECONDS = 5.0
"""Requests suffer before a hang or a failing feature is known, so an outage's counts start this much earlier."""
SETTLE_SECONDS = 0.5
"""Requests that waited finish just after an outage, so its counts end this much later."""
NO_DAEMON, FROZEN = "no_daemon_ms", "frozen_ms"
"""Counts of the milliseconds in which no request could be seen."""

_MOST_CAUSES = 5
_REQUESTS = {
    "held": "held",
    "slow": "slow",
    "archive": "answered from the archive",
    "stale": "answered without queued writes",
    "empty": "answered empty",
    "queued": "queued",
    "skipped": "skipped",
    "failed": "failed",
}
_WRITES = ("resent", "delivered", "refused")


@dataclass
class Toll:
    """What clients went through in some span of time."""

    counts: Counter[str] = field(default_factory=Counter)
    slowest: float = 0.0

    @classmethod
    def of(cls, figures: Mapping[str, float]) -> "Toll":
        return cls(+Counter({name: int(figures.get(name, 0)) for name in _REQUESTS}), figures.get("slowestSeconds", 0))

    def add(self, other: "Toll") -> None:
        self.counts += other.counts
        self.slowest = max(self.slowest, other.slowest)

    @property
    def was_felt(self) -> bool:
        """A request that was held for only a moment got its usual answer in its usual time."""
        return any(self.counts[name] for name in _REQUESTS if name != "held")

    @property
    def figures(self) -> dict[str, float]:
        return {**{name: self.counts[name] for name in _REQUESTS}, "slowestSeconds": round(self.slowest, 3)}

    @property
    def words(self) -> str:
        """Empty if no request was affected."""
        requests = ", ".join(f"{self.counts[name]:,} {what}" for name, what in _REQUESTS.items() if self.counts[name])
        has_waited = self.counts["held"] or self.counts["slow"]
        return f"{requests}; the slowest took {exact_duration(self.slowest)}" if has_waited else requests


@dataclass
class Outage:
    began: float
    ended: float | None = None
    """None while clients are not served."""
    toll: Toll = field(default_factory=Toll)
    causes: list[str] = field(default_factory=list)
    occasion: str = ""
    """What the daemon was doing as it began. That is the cause if there is no other."""
    is_fault: bool = False

    @property
    def is_worth_a_record(self) -> bool:
        """Without a fault, only if it cost something."""
        return self.is_fault or bool(self.toll.counts.keys() - {"held"})

    @property
    def cause(self) -> str:
        return "; then ".join(self.causes) or self.occasion

    @property
    def is_bad(self) -> bool:
        """Whether a client can have been kept waiting, or gone without an answer."""
        return any(self.toll.counts[name] for name in ("slow", "empty", "failed", "refused", NO_DAEMON, FROZEN))

    @property
    def figures(self) -> dict[str, float]:
        counts = self.toll.counts
        return {
            "seconds": round(self._seconds, 3),
            "noDaemonSeconds": counts[NO_DAEMON] / 1000,
            "frozenSeconds": counts[FROZEN] / 1000,
            **self.toll.figures,
            **{name: counts[name] for name in _WRITES},
        }

    @property
    def message(self) -> str:
        counts = self.toll.counts
        done = [f"resent {counted(counts['resent'], 'write')}"] if counts["resent"] else []
        done += [f"delivered {counted(counts['delivered'], 'write')} from the queue"] if counts["delivered"] else []
        writes = f": {' and '.join(done)}" if done else ""
        refused = f", of which Cortex refused {counts['refused']:,}" if counts["refused"] else ""
        effects = [f"Requests meanwhile: {self.toll.words}."] if self.toll.words else []
        if counts[NO_DAEMON]:
            away = exact_duration(counts[NO_DAEMON] / 1000)
            effects.append(f"For {away} there was no daemon, so requests failed or waited, and are not counted.")
        if counts[FROZEN]:
            frozen = exact_duration(counts[FROZEN] / 1000)
            effects.append(f"Requests that came while it was frozen waited up to {frozen}, and are not counted.")
        recovered = f"Recovered after {exact_duration(self._seconds)}{writes}{refused}."
        return " ".join([recovered, f"Cause: {self.cause}.", *(effects or ["No request was affected."])])

    @property
    def _seconds(self) -> float:
        assert self.ended is not None
        return self.ended - self.began


class Outages:
    """Is shown each new toll, about once a second and whenever service stops or resumes. None is left out."""

    def __init__(self, clock: Clock) -> None:
        self.present: Outage | None = None
        self._clock = clock
        self._unclaimed = deque[tuple[float, Toll]]()

    @property
    def is_settling(self) -> bool:
        return self.present is not None and self.present.ended is not None

    def note(self, cause: str, since: float | None = None, until: float | None = None, *, fault: bool = True) -> Outage:
        """Begins an outage, or adds to the present one. Give `until` for a trouble that may be over already."""
        is_lasting = self.present is not None and self.present.ended is None
        outage = self._open()
        outage.began = outage.began if since is None else min(outage.began, since)
        outage.ended = None if until is None or is_lasting else max(until, outage.ended or until)
        outage.is_fault |= fault
        if cause not in outage.causes:
            # The first is how it began, and the latest is how things stand.
            outage.causes[_MOST_CAUSES - 1 :] = [cause]
        return outage

    def observe(self, toll: Toll, occasion: str | None) -> Outage | Toll | None:
        """What is now to go on record: an outage that is over, or what requests suffered outside any.

        `occasion` is None while clients are served, and otherwise says why they are not.
        """
        now = self._clock()
        if (outage := self.present if occasion is None else self._open()) is None:
            return self._set_aside(toll, now)
        outage.toll.add(toll)
        if occasion is not None:
            outage.ended, outage.occasion = None, outage.occasion or occasion
        elif outage.ended is None:
            outage.ended = now
        elif now - outage.ended >= SETTLE_SECONDS:
            self.present = None
            if outage.is_worth_a_record:
                return outage
        return None

    def _open(self) -> Outage:
        self.present = self.present or Outage(self._clock(), toll=self._claim())
        return self.present

    def _set_aside(self, toll: Toll, now: float) -> Toll | None:
        """Keeps it for an outage that is not known yet."""
        self._unclaimed.append((now, toll))
        while self._unclaimed[0][0] < now - LOOK_BACK_SECONDS:
            if self._unclaimed[0][1].was_felt:
                return self._claim()
            self._unclaimed.popleft()
        return None

    def _claim(self) -> Toll:
        claimed = Toll()
        while self._unclaimed:
            claimed.add(self._unclaimed.popleft()[1])
        return claimed
