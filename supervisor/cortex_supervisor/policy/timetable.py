"""When the next scheduled backup is due, and when it is late."""

from dataclasses import dataclass

from cortex_supervisor.policy.clock import Clock

RETRY_SECONDS = 60.0
SETTLE_SECONDS = 30.0
"""The first waits this long, so that it holds more than the first of a burst of writes."""
SHORTEST_GRACE, LONGEST_GRACE = 30.0, 3600.0


@dataclass
class Timetable:
    """Backups fall due by the wall clock. They are late only by time awake, so a night's sleep raises no alarm."""

    wall: Clock
    awake: Clock
    last: float | None = None
    _due_since: float | None = None
    _failed_at: float | None = None

    @property
    def is_due(self) -> bool:
        return self._due_since is not None

    def seconds_to_wait(self, interval: float, *, is_outgrown: bool = False) -> float:
        """For when there is something new to keep. `is_outgrown`: the last holds only a small part of it."""
        # A negative age means that the clock has been set back.
        if self.last is not None and 0 <= (age := self.wall() - self.last) < interval and not is_outgrown:
            self.rest()
            return interval - age
        if self._due_since is None:
            self._due_since = self.awake()
        if self._failed_at is None:
            settling = min(interval, SETTLE_SECONDS) if self.last is None or is_outgrown else 0.0
            return max(0.0, self._due_since + settling - self.awake())
        return max(0.0, self._failed_at + min(interval, RETRY_SECONDS) - self.awake())

    def is_overdue(self, interval: float) -> bool:
        grace = min(max(interval, SHORTEST_GRACE), LONGEST_GRACE) + min(interval, SETTLE_SECONDS)
        return self._due_since is not None and self.awake() - self._due_since > grace

    def rest(self) -> None:
        """None is due, as when nothing has changed since the last, however old that is."""
        self._due_since = self._failed_at = None

    def failed(self) -> None:
        self._failed_at = self.awake()
