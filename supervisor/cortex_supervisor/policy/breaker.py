"""A circuit breaker.

closed ── `threshold` failures in a row ──▶ open ── `reset_seconds` ──▶ half-open ── 2 successes ──▶ closed
                                             ▲                              │
                                             └───────── any failure ────────┘

Each change of state starts a new generation. An attempt reports with the generation that admitted it, so a late
result from before a change counts for nothing.
"""

from collections.abc import Callable
from enum import StrEnum

from cortex_supervisor.policy.clock import Clock

TRIALS_AT_ONCE = 2


class BreakerState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half-open"


class Breaker:
    def __init__(
        self,
        clock: Clock,
        *,
        threshold: int = 5,
        reset_seconds: float = 30,
        successes_to_close: int = 2,
        on_change: Callable[[BreakerState], None] = lambda state: None,
    ) -> None:
        self.threshold = threshold
        self.reset_seconds = reset_seconds
        self.failures = 0
        self._clock = clock
        self._successes_to_close = successes_to_close
        self._on_change = on_change
        self._state = BreakerState.CLOSED
        self._generation = 0
        self._since = 0.0
        self._successes = 0
        self._trials = 0

    @property
    def state(self) -> BreakerState:
        if self._state is BreakerState.OPEN and self._clock() - self._since >= self.reset_seconds:
            self._enter(BreakerState.HALF_OPEN)
        return self._state

    @property
    def is_failing(self) -> bool:
        """It has opened, and no trial has succeeded since. Time alone does not change that."""
        return self._state is not BreakerState.CLOSED and not self._successes

    @property
    def refusing(self) -> bool:
        return self._state is not BreakerState.CLOSED and (
            self.state is BreakerState.OPEN or self._trials >= TRIALS_AT_ONCE
        )

    @property
    def seconds_until_trial(self) -> float:
        return self._since + self.reset_seconds - self._clock() if self.state is BreakerState.OPEN else 0.0

    def admit(self) -> int | None:
        """A permit for one attempt, to be handed back to `report` whatever happens; or None."""
        if self._state is not BreakerState.CLOSED:
            if self.refusing:
                return None
            self._trials += 1
        return self._generation

    def report(self, permit: int, success: bool | None) -> None:
        """`success` is None for an attempt that says nothing about Cortex."""
        if permit != self._generation:
            return
        if self._state is BreakerState.HALF_OPEN:
            self._trials -= 1
            self._successes += bool(success)
            if success is False:
                self._enter(BreakerState.OPEN)
            elif self._successes >= self._successes_to_close:
                self._enter(BreakerState.CLOSED)
        elif success:
            self.failures = 0
        elif success is False:
            self.failures += 1
            if self.failures >= self.threshold:
                self._enter(BreakerState.OPEN)

    def reset(self) -> None:
        self._enter(BreakerState.CLOSED)

    def _enter(self, state: BreakerState) -> None:
        changed = state is not self._state
        self._state = state
        self._generation += 1
        self._since = self._clock()
        self._successes = self._trials = 0
        if state is BreakerState.CLOSED:
            self.failures = 0
        if changed:
            self._on_change(state)
