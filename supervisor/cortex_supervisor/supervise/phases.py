"""The life of the supervised Cortex: its states, the events that move it, and a view of it for everybody else.

No I/O. An event that is not in the table for a state is a bug, and raises.
"""

from enum import StrEnum, auto

from cortex_supervisor.policy.clock import Clock
from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.upstream.pool import Pool
from cortex_supervisor.waiting import Watch


class CortexState(StrEnum):
    STARTING = auto()
    RUNNING = auto()
    BACKOFF = auto()
    FAILED = auto()
    ABSENT = auto()
    STOPPING = auto()
    """Requests are held, and not even queued writes go: Cortex is being saved, counted or ended."""
    STOPPING_DRAIN = auto()
    """Requests are held, and the queue is delivered."""
    UPDATING = auto()
    UPDATING_DRAIN = auto()
    EXITING = auto()
    """As STOPPING, but the daemon is leaving, so Cortex will not come back."""
    EXITING_DRAIN = auto()
    EXITED = auto()
    """Nothing waits any longer."""


class Event(StrEnum):
    START = auto()
    SERVE = auto()
    BACK_OFF = auto()
    FAIL = auto()
    FIND_NONE = auto()
    STOP = auto()
    UPDATE = auto()
    EXIT = auto()
    DRAIN = auto()
    DRAINED = auto()
    ENDED = auto()


_S, _E = CortexState, Event
# An order interrupts whatever the lifecycle was doing, and so can a fault of the disk.
_ORDERS = {_E.STOP: _S.STOPPING, _E.UPDATE: _S.UPDATING, _E.EXIT: _S.EXITING}
_AT_ANY_TIME = _ORDERS | {_E.START: _S.STARTING, _E.FAIL: _S.FAILED}
TRANSITIONS: dict[CortexState, dict[Event, CortexState]] = {
    _S.STARTING: _AT_ANY_TIME | {_E.SERVE: _S.RUNNING, _E.BACK_OFF: _S.BACKOFF, _E.FIND_NONE: _S.ABSENT},
    _S.RUNNING: _AT_ANY_TIME | {_E.BACK_OFF: _S.BACKOFF},
    _S.BACKOFF: _AT_ANY_TIME,
    _S.FAILED: _AT_ANY_TIME | {_E.SERVE: _S.RUNNING, _E.FIND_NONE: _S.ABSENT},
    _S.ABSENT: _AT_ANY_TIME | {_E.SERVE: _S.RUNNING, _E.FIND_NONE: _S.ABSENT},
    _S.STOPPING: _AT_ANY_TIME | {_E.DRAIN: _S.STOPPING_DRAIN, _E.BACK_OFF: _S.BACKOFF},
    _S.STOPPING_DRAIN: {_E.DRAINED: _S.STOPPING},
    _S.UPDATING: {_E.DRAIN: _S.UPDATING_DRAIN, _E.SERVE: _S.RUNNING, _E.START: _S.STARTING},
    _S.UPDATING_DRAIN: {_E.DRAINED: _S.UPDATING},
    _S.EXITING: {_E.DRAIN: _S.EXITING_DRAIN, _E.ENDED: _S.EXITED},
    _S.EXITING_DRAIN: {_E.DRAINED: _S.EXITING},
    _S.EXITED: {},
}

_EXITING = (CortexState.EXITING, CortexState.EXITING_DRAIN, CortexState.EXITED)
_REPLAYING = (CortexState.RUNNING, CortexState.STOPPING_DRAIN, CortexState.UPDATING_DRAIN, CortexState.EXITING_DRAIN)


class View:
    """Which Cortex clients may use now, and why there is none."""

    def __init__(self, clock: Clock) -> None:
        self.watch = Watch()
        """Notified of every change here, in the pool and in the journal, so that one wait can cover them all."""
        self._state = CortexState.STARTING
        self._why = ""
        self._pool: Pool | None = None
        self._clock = clock
        self._outage_began = clock()
        self._start_began: float | None = None
        self._last_start = 0.0

    @property
    def phase(self) -> Phase:
        """The state as status shows it."""
        return Phase.STOPPING if self.exiting else Phase(self._state.removesuffix("_drain"))

    @property
    def why(self) -> str:
        return self._why

    @property
    def trouble(self) -> str:
        """Why there is no pool. Never empty."""
        return self._why or ("it has just stopped" if self._state is CortexState.RUNNING else f"it is {self.phase}")

    @property
    def pool(self) -> Pool | None:
        """For clients."""
        return self.replay_pool if self._state is CortexState.RUNNING else None

    @property
    def replay_pool(self) -> Pool | None:
        """For queued writes."""
        return self._pool if self._state in _REPLAYING and self._pool and not self._pool.closed.is_set() else None

    @property
    def exiting(self) -> bool:
        return self._state in _EXITING

    @property
    def exited(self) -> bool:
        return self._state is CortexState.EXITED

    @property
    def worth_waiting(self) -> bool:
        return self.phase.returning and not self.exited

    def patience(self, limit: float) -> float:
        """For how much longer it helps a request with a fallback to wait, if an outage may cost it `limit` in all."""
        if self._last_start > limit or (self.pool and self.pool.silent):
            return 0.0
        has_just_died = self._state is CortexState.RUNNING and not self.pool
        return limit if has_just_died else limit - (self._clock() - self._outage_began)


class Phases(View):
    """The view, with the one method that changes it. Only the lifecycle and its runner are given this type."""

    def fire(self, event: Event, why: str = "", pool: Pool | None = None) -> None:
        """SERVE, and no other event, comes with a pool."""
        if (after := TRANSITIONS[self._state].get(event)) is None or (event is Event.SERVE) != bool(pool):
            raise RuntimeError(f"internal error: Cortex is {self._state}, so it cannot {event}")
        now = self._clock()
        if self._state is CortexState.RUNNING:
            self._outage_began = now
        if event is Event.SERVE and self._start_began is not None:
            self._last_start = now - self._start_began
        self._start_began = now if event is Event.START else None
        self._state, self._why, self._pool = after, why, pool or self._pool
        self.watch.notify()
