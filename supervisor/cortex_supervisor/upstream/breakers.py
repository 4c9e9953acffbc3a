"""How each of Cortex's features is doing: its breaker, and the count of its attempts."""

import time
from collections import Counter
from functools import partial

from cortex_supervisor.cortex.routes import Feature
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.policy.breaker import Breaker, BreakerState
from cortex_supervisor.settings.models import Resilience
from cortex_supervisor.waiting import Watch


class Breakers(dict[Feature, Breaker]):
    def __init__(self, resilience: Resilience, incidents: Incidents, watch: Watch) -> None:
        super().__init__({each: Breaker(time.monotonic, on_change=partial(self._changed, each)) for each in Feature})
        self.attempts = {feature: Counter[str]() for feature in Feature}
        self._incidents = incidents
        self._watch = watch
        self._tripped: set[Feature] = set()
        self.configure(resilience)

    def configure(self, resilience: Resilience) -> None:
        for breaker in self.values():
            breaker.threshold = resilience.circuit_threshold
            breaker.reset_seconds = resilience.circuit_reset_ms / 1000

    def reset(self) -> None:
        for breaker in self.values():
            breaker.reset()

    def _changed(self, feature: Feature, state: BreakerState) -> None:
        # A breaker that fails trial after trial is one incident.
        if state is BreakerState.OPEN and feature not in self._tripped:
            self._tripped.add(feature)
            self._incidents.record("breaker", f"The {feature} breaker opened.", bad=True)
        elif state is BreakerState.CLOSED:
            self._tripped.discard(feature)
            self._incidents.record("breaker", f"The {feature} breaker closed.")
        self._watch.notify()
