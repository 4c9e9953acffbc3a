"""When a queued write is given up on, and when creates go as a batch."""

from dataclasses import dataclass

from cortex_supervisor.policy.retry import SUSPECT_AFTER_DEATHS, doubling

OVERTAKEN_AFTER = 3
REJECTED_AFTER = 5
"""Failures in a row, counted from the moment that another write of the same kind succeeded."""
LONGEST_PAUSE = 5.0

SMALLEST_BATCH = 64
"""A batch is one action in Cortex's history, so a few creates keep an action each."""
SINGLE_CREATE_SECONDS = 0.0003
SCANS_PER_BATCH = 2


@dataclass
class Record:
    """The troubles of one queued write. Failing is not enough to reject it: Cortex may be failing every write."""

    failures: int = 0
    deaths: int = 0
    problem: str | None = None
    failures_alone: int | None = None
    witnesses_failed: int = 0

    def failed(self, problem: str, *, sent: bool) -> None:
        self.problem = problem
        self.failures += 1
        if self.failures_alone is not None:
            self.failures_alone += sent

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
        if (self.failures_alone or 0) >= REJECTED_AFTER:
            return f"Cortex keeps failing this write while it takes others: {self.problem}"
        return None

    def pause(self, first: float) -> float:
        doublings = 0 if self.failures_alone is not None else max(0, self.failures - 1)
        return doubling(max(first, 0.01), doublings, LONGEST_PAUSE)


def worth_a_batch(creates: int, *, one_lane: bool, scan_cost: float, resent: bool = False) -> bool:
    """Clients are waiting behind creates that are `resent` after a crash, and most of those are duplicates anyway."""
    if one_lane:
        return creates > 1
    return (
        creates >= (2 if resent else SMALLEST_BATCH) and creates * SINGLE_CREATE_SECONDS > SCANS_PER_BATCH * scan_cost
    )
