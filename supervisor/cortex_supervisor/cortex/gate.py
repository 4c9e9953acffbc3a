"""What the lifecycle and the proxy share: which Cortex clients may use now, and how each feature is doing."""

import time
from functools import partial

from cortex_supervisor.cortex.link import Link
from cortex_supervisor.cortex.routes import Feature
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.policy.breaker import Breaker, State
from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.settings.models import Resilience
from cortex_supervisor.waiting import Changes


class Gate:
    def __init__(self, resilience: Resilience, incidents: Incidents) -> None:
        self.changes = Changes()
        """Notified of every change here and in the journal, so that one wait can cover both."""
        self.phase = Phase.STARTING
        self.why = ""
        self.final = False
        """The daemon is leaving, so Cortex will not come back."""
        self.shut = False
        """The daemon is about to exit: nothing waits any longer."""
        self.attempts_under_way = 0
        self.frozen = False
        """Not even queued writes may go, because Cortex is being saved or counted."""
        self.breakers = {
            feature: Breaker(time.monotonic, on_change=partial(self._breaker_changed, feature)) for feature in Feature
        }
        self._incidents = incidents
        self._link: Link | None = None
        self._tripped: set[Feature] = set()
        self.configure(resilience)

    @property
    def link(self) -> Link | None:
        return self._link if self._link and not self._link.closed.is_set() else None

    @property
    def worth_waiting(self) -> bool:
        return self.phase.returning and not self.shut

    def configure(self, resilience: Resilience) -> None:
        for breaker in self.breakers.values():
            breaker.threshold = resilience.circuit_threshold
            breaker.reset_seconds = resilience.circuit_reset_ms / 1000

    def open(self, link: Link) -> None:
        self.frozen = False
        self._enter(Phase.RUNNING, "", link)

    def close(self, phase: Phase, why: str = "") -> None:
        self._enter(phase, why, None)

    def attempt_began(self) -> None:
        self.attempts_under_way += 1

    def attempt_ended(self) -> None:
        self.attempts_under_way -= 1
        if self.frozen:  # Only the stop sequence waits for this.
            self.changes.notify()

    def reset_breakers(self) -> None:
        for breaker in self.breakers.values():
            breaker.reset()

    def _enter(self, phase: Phase, why: str, link: Link | None) -> None:
        self.phase, self.why, self._link = phase, why, link
        self.changes.notify()

    def _breaker_changed(self, feature: Feature, state: State) -> None:
        # A breaker that fails trial after trial is one incident.
        if state is State.OPEN and feature not in self._tripped:
            self._tripped.add(feature)
            self._incidents.record("breaker", f"The {feature} breaker opened.", bad=True)
        elif state is State.CLOSED:
            self._tripped.discard(feature)
            self._incidents.record("breaker", f"The {feature} breaker closed.")
        self.changes.notify()
