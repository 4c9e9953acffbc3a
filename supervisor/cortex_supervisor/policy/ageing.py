"""How old the history is, by the time that the daemon has run. A wrong wall clock cannot make it expire early."""

from collections.abc import Sequence

Mark = tuple[float, int]
"""A reading of the running time, and the number of the last change by then."""


def aged(marks: Sequence[Mark], now: Mark, keep_seconds: float) -> tuple[int, list[Mark]]:
    """The last number that is older than `keep_seconds`, and the marks that are still needed."""
    marks = [*marks, now] if not marks or marks[-1][1] != now[1] else marks
    old = [mark for mark in marks if now[0] - mark[0] >= keep_seconds]
    return (old[-1][1], list(marks[len(old) - 1 :])) if old else (-1, list(marks))
