"""What a decision knows of time."""

from collections.abc import Callable

Clock = Callable[[], float]
"""Monotonic seconds, so that a step of the wall clock changes no timer."""
