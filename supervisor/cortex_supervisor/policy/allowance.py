"""Our estimate of what Cortex's rate limiter will still let one source address do."""

from cortex_supervisor.policy.clock import Clock

BURST = 100
PER_SECOND = 100 / 60
RESERVE = 5
"""Left for probes and flushes, which never wait."""


class Allowance:
    __slots__ = ("_at", "_clock", "_tokens")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._at = clock()
        self._tokens = float(BURST)

    @property
    def left(self) -> float:
        return self._refill()

    def book(self, patience: float) -> float | None:
        """Books one request and says how long it must wait, or books nothing if that is longer than `patience`.

        The balance may go below zero, which serves waiting requests in the order of their booking.
        """
        wait = (RESERVE + 1 - self._refill()) / PER_SECOND
        if wait > patience:
            return None
        self._tokens -= 1
        return max(wait, 0.0)

    def spend(self) -> None:
        self._tokens = self._refill() - 1

    def refund(self) -> None:
        """The request never reached Cortex."""
        self._tokens = min(BURST, self._tokens + 1)

    def observe(self, remaining: int) -> None:
        """Cortex's own count is lower than ours when others share the address. It rounds down."""
        if remaining + 1 < self._tokens:
            self._refill()
            self._tokens = remaining

    def _refill(self) -> float:
        now = self._clock()
        self._tokens = min(BURST, self._tokens + (now - self._at) * PER_SECOND)
        self._at = now
        return self._tokens
