"""When a crashed Cortex is started again, and how long a start may take."""

from typing import NamedTuple

from cortex_supervisor.policy.clock import Clock
from cortex_supervisor.policy.retry import doubling
from cortex_supervisor.settings.models import Restart

LONGEST_BACKOFF = 60.0


class Pause(NamedTuple):
    seconds: float
    gave_up: bool


class StartLimit:
    """A start takes longer as the graph grows, so any fixed limit would one day end every start."""

    def __init__(self) -> None:
        self._slowest = 0.0
        self._missed = 0.0

    def seconds(self, configured: float) -> float:
        return max(configured, 2 * self._slowest, 2 * self._missed)

    def missed(self, limit: float) -> None:
        self._missed = limit

    def met(self, took: float) -> None:
        self._slowest, self._missed = max(self._slowest, took), 0.0


class RestartBudget:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._attempts = 0
        self._healthy_since: float | None = None
        self._healthy_for = 0.0

    def healthy(self) -> None:
        if self._healthy_since is None:
            self._healthy_since = self._clock()

    def unwell(self) -> None:
        """Time spent hanging is not health, however long it takes us to notice."""
        if self._healthy_since is not None:
            self._healthy_for = max(self._healthy_for, self._clock() - self._healthy_since)
            self._healthy_since = None

    def crashed(self, settings: Restart) -> Pause:
        self.unwell()
        if self._healthy_for >= settings.stable_ms / 1000:
            self._attempts = 0
        self._healthy_for = 0.0
        if self._attempts >= settings.max_attempts:
            self._attempts = 0
            return Pause(settings.retry_failed_ms / 1000, gave_up=True)
        self._attempts += 1
        if self._attempts == 1:
            return Pause(0.0, gave_up=False)
        first = settings.backoff_ms / 1000
        return Pause(doubling(first, self._attempts - 2, max(first, LONGEST_BACKOFF)), gave_up=False)

    def reset(self) -> None:
        self._attempts = 0
        self._healthy_since = None
        self._healthy_for = 0.0
