"""When a queued write is given up on, and when creates go as a batch."""

from dataclasses import dataclass

from cortex_supervisor.policy.clock import Clock
from cortex_supervisor.policy.retry import SUSPECT_AFTER_DEATHS, doubling
from cortex_supervisor.policy.scans import is_dear

OVERTAKEN_AFTER = 3
REJECTED_AFTER = 5
"""Failures in a row, counted from the moment that another write of the same kind succeeded."""
REJECTED_AFTER_SECONDS = 10.0
"""However quickly those came: a Cortex that fails for a moment must cost no write."""
LONGEST_PAUSE = 5.0

SMALLEST_BATCH = 64
"""A batch is one action in Cortex's history, so a few creates keep an action each."""
SINGLE_CREATE_SECONDS = 0.0003
SCANS_PER_BATCH = 2


@dataclass
class Record:
    """The troubles of one queued write. Failing is not enough to reject it: Cortex may be failing every write."""

    clock: Clock
    failures: int = 0
    deaths: int = 0
    problem: str | None = None
    failures_alone: int | None = None
    witnesses_failed: int = 0
    _first_failed_at: float | None = None
    _failing_for: float = 0.0
    _due_at: float = 0.0

    def failed(self, problem: str, *, sent: bool, first_pause: float) -> None:
        now = self.clock()
        if self._first_failed_at is None:
            self._first_failed_at = now
        self._failing_for = now - self._first_failed_at
        # Others wait for the verdict on a suspect, so its pauses start again from the shortest.
        doublings = self.failures if self.failures_alone is None else self.failures_alone
        self._due_at = now + doubling(max(first_pause, 0.01), doublings, LONGEST_PAUSE)
        self.problem = problem
        self.failures += 1
        if self.failures_alone is not None:
            self.failures_alone += sent

    def try_now(self) -> None:
        self._due_at = 0.0

    def saw_its_like_succeed(self) -> None:
        self.failures_alone = self.failures_alone or 0

    def saw_its_like_fail(self, so_far: int = 1) -> None:
        self.witnesses_failed = so_far
        self.failures_alone = None

    @property
    def may_be_overtaken(self) -> bool:
        return self.failures >= OVERTAKEN_AFTER

    @property
    def verdict(self) -> str | None:
        """Why the write is to be rejected, if it is."""
        if self.deaths >= SUSPECT_AFTER_DEATHS:
            return f"Cortex died {self.deaths} times with this write in flight"
        if (self.failures_alone or 0) >= REJECTED_AFTER and self._failing_for >= REJECTED_AFTER_SECONDS:
            return f"Cortex keeps failing this write while it takes others: {self.problem}"
        return None

    @property
    def pause(self) -> float:
        """Seconds until it may be tried again, whatever else happens meanwhile."""
        return max(0.0, self._due_at - self.clock())


def worth_a_batch(creates: int, *, one_lane: bool, scan_cost: float, resent: bool = False, batches: int = 0) -> bool:
    """Clients are waiting behind creates that are `resent` after a crash, and most of those are duplicates anyway.

    Some of the creates may be `batches`, each of which costs as much as the one that would take their place.
    """
    if one_lane or (batches and is_dear(scan_cost)):
        return creates > 1
    return (
        creates >= (2 if resent else SMALLEST_BATCH) and creates * SINGLE_CREATE_SECONDS > SCANS_PER_BATCH * scan_cost
    )
