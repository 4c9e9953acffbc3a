"""Whether a request is sent again, and after how long."""

from collections.abc import Callable
from dataclasses import dataclass

JITTER = 0.3
SUSPECT_AFTER_DEATHS = 3


def doubling(first: float, doublings: int, cap: float) -> float:
    # A daemon lives long enough to overflow an unbounded exponent.
    return min(cap, first * (1 << min(doublings, 32)))


@dataclass(slots=True)
class Retries:
    """The history of one request's attempts."""

    allowed: int
    first_delay: float
    repeatable: bool
    failures: int = 0
    deaths: int = 0
    may_have_arrived: bool = False

    def after_failure(self, *, sent: bool, random: Callable[[], float]) -> float | None:
        """The pause before the next attempt, or None if there is to be none."""
        self.failures += 1
        self.may_have_arrived |= sent
        if self.failures > self.allowed or (sent and not self.repeatable):
            return None
        return doubling(self.first_delay, self.failures - 1, cap=3600) * (1 + JITTER * random())

    def after_death(self, *, sent: bool, can_be_settled: bool, planned: bool = False) -> bool:
        """Whether to go on with the next Cortex. Its death is not the request's failure, unless it keeps happening."""
        self.deaths += sent and not planned
        self.may_have_arrived |= sent
        return not self.suspect and (not sent or self.repeatable or can_be_settled)

    @property
    def suspect(self) -> bool:
        return self.deaths >= SUSPECT_AFTER_DEATHS
