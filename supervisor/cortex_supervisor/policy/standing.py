"""How far the archive can stand in for Cortex."""

from collections.abc import Iterable
from enum import StrEnum


class Standing(StrEnum):
    """The best first. Each value is the mark that a look-up then gets."""

    SURE = "archive"
    UNSURE = "stale"
    """Cortex may have changes that the archive lacks."""
    NONE = "empty"
    """It has never been filled from this Cortex, or may not be read."""


def worst(standings: Iterable[str]) -> Standing:
    return max(map(Standing, standings), key=list(Standing).index)
