"""Keeps one repeating fault from filling the log."""

from dataclasses import dataclass

from cortex_supervisor.policy.clock import Clock

BURST = 100
PER_SECOND = 1.0


@dataclass
class _Topic:
    credit: float
    at: float
    suppressed: int = 0


class FloodGate:
    def __init__(self, clock: Clock, burst: int = BURST, per_second: float = PER_SECOND) -> None:
        self._clock = clock
        self._burst = burst
        self._per_second = per_second
        self._topics: dict[str, _Topic] = {}

    def admit(self, name: str) -> int | None:
        """None if this entry is to be left out; otherwise how many of its topic were, since the last one."""
        now = self._clock()
        topic = self._topics.setdefault(name, _Topic(self._burst, now))
        topic.credit = min(self._burst, topic.credit + (now - topic.at) * self._per_second)
        topic.at = now
        if topic.credit < 1:
            topic.suppressed += 1
            return None
        topic.credit -= 1
        suppressed, topic.suppressed = topic.suppressed, 0
        return suppressed
