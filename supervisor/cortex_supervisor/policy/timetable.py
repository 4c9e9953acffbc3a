"""When the next scheduled backup is due, and when it is late."""

from dataclasses import dataclass

from cortex_supervisor.policy.clock import Clock

RETRY_SECONDS = 60.0
SHORTEST_GRACE, LONGEST_GRACE = 30.0, 3600.0


@dataclass
class Timetable:
    """Backups fall due by the wall clock. They are late only by time awake, so a night's sleep raises no alarm."""

    wall: Clock
    awake: Clock
    last: float | None = None
    _due_since: float | None = None
    _failed_at: float | None = None

    def seconds_to_wait(self, interval: float) -> float:
        # A negative age means that the clock has been set back.
        if self.last is not None and 0 <= (age := self.wall() - self.last) < interval:
            return interval - age
        if self._due_since is None:
            self._due_since = self.awake()
        if self._failed_at is None:
            return 0.0
        return max(0.0, self._failed_at + min(interval, RETRY_SECONDS) - self.awake())

    def is_overdue(self, interval: float) -> bool:
        grace = min(max(interval, SHORTEST_GRACE), LONGEST_GRACE)
        return self._due_since is not None and self.awake() - self._due_since > grace

    def made(self, at: float) -> None:
        self.last, self._due_since, self._failed_at = at, None, None

    def failed(self) -> None:
        self._failed_at = self.awake()
