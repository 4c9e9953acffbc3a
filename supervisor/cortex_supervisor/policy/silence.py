"""Telling a Cortex that answers nothing from one that is slow to answer one request.

Silence is counted in ticks, so that a stall of our own is never taken for Cortex's.
"""

import math

from cortex_supervisor.policy.clock import Clock

TICK = 0.025
PROBE_AFTER = 0.1
SUSPECTED_AFTER = 0.1
NOTED_AFTER = 0.75
CERTAIN_AFTER = 2.0
_SCANS_AHEAD = 2
"""Of a probe, at worst: each holds the lock that the probe needs."""


class Silence:
    def __init__(self, clock: Clock, between_probes: float = 0.0) -> None:
        self.is_suspected = False
        """A probe has gone unanswered for a moment."""
        self.is_certain = False
        self.spell: tuple[float, float] | None = None
        """From when to when Cortex last answered nothing, for long enough to be the cause of a slow request."""
        self._began = 0.0
        self._between_probes = between_probes
        self._clock = clock
        self._probed_at = -math.inf
        self._quiet = 0.0
        self._unanswered: float | None = None

    @property
    def wants_probe(self) -> bool:
        return self._quiet >= PROBE_AFTER and self._clock() - self._probed_at >= self._between_probes

    def probed(self) -> None:
        self._probed_at = self._clock()
        self._unanswered = self._unanswered or 0.0

    def heard(self) -> None:
        self._quiet, self._unanswered = 0.0, None
        self.is_suspected = self.is_certain = False

    def tick(self, scan_cost: float) -> None:
        """Somebody has waited for another tick, and Cortex has answered nobody."""
        if not self._quiet:
            self._began = self._clock() - TICK
        self._quiet += TICK
        if self._unanswered is not None:
            self._unanswered += TICK
            self.is_suspected = self._unanswered >= SUSPECTED_AFTER
            self.is_certain = self._unanswered >= CERTAIN_AFTER + _SCANS_AHEAD * scan_cost
            if self.is_suspected and self._quiet >= NOTED_AFTER:
                self.spell = self._began, self._clock()
