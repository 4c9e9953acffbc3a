"""What a run of health probes means."""

from enum import StrEnum

SCAN_SHARE = 1 / 200
"""Of Cortex's time, for our own use of its health route."""


class Sign(StrEnum):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNHEALTHY = "unhealthy"
    ALIVE = "alive"
    """It answered, without giving a verdict: a 429, or a probe of a cheaper route."""
    SILENT = "silent"

    @property
    def serving(self) -> bool:
        return self in (Sign.HEALTHY, Sign.DEGRADED, Sign.ALIVE)


class Liveness:
    def __init__(self) -> None:
        self.failures = 0
        self.said: Sign | None = None
        """Cortex's last verdict on itself."""
        self._last: Sign | None = None

    @property
    def is_silent(self) -> bool:
        return self.failures > 0 and self._last is Sign.SILENT

    def observe(self, sign: Sign, *, requests_succeeded: bool) -> None:
        self._last = sign
        if sign in (Sign.HEALTHY, Sign.DEGRADED, Sign.UNHEALTHY):
            self.said = sign
        if sign is Sign.UNHEALTHY or (sign is Sign.SILENT and not requests_succeeded):
            self.failures += 1
        else:
            self.failures = 0

    def wants_scan(self, *, since_scan: float, scan_cost: float) -> bool:
        """Whether the next probe should use the health route, which scans every triple and blocks writers."""
        return self.failures > 0 or self.said is not Sign.HEALTHY or since_scan * SCAN_SHARE >= scan_cost
