"""Finds the point in the history that a time stands for. No I/O.

Numbers give the order of changes, and times are only their labels. Where a later change has an earlier time, the clock
was set back, and no time before that step says whether its change came before a given moment or after it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from cortex_supervisor.backup.differences import Cut


class Moment(NamedTuple):
    cut: Cut
    other: int | None = None
    """The change after an earlier point that the time may also mean, since the clock showed it there too."""
    doubtful: int | None = None
    """The first of the changes that stay although they are dated later, by a clock that was then set back."""


def find(at: float, times: Iterable[tuple[int, float]], now: float) -> Moment:
    """`times` has each change's number and time, newest first. It takes the latest point that fits."""
    earliest = now
    kept = other = doubtful = following = None
    for number, dated in times:
        is_misdated, earliest = dated > earliest, min(earliest, dated)
        if kept is None and (is_misdated or dated <= at):
            kept = number
        if kept is not None:
            if dated > at:
                doubtful = number
            elif is_misdated:
                other = other or following
            following = number if dated > at else None
    return Moment(Cut((kept or 0) + 1, at), other, doubtful)
