"""The memory that clients' answers may take together, from their first byte until their clients have read them."""

from collections.abc import Callable

BYTES = 128 * 1024**2
SMALL = 64 * 1024
"""An answer up to this size is not counted: the kernel takes it off our hands at once."""
_ANY_SIZE = 2**62


class Budget:
    def __init__(self, size: int = BYTES, on_release: Callable[[], None] = lambda: None) -> None:
        self.size = size
        self.used = 0
        self.on_release = on_release

    @property
    def is_used_up(self) -> bool:
        return self.used >= self.size


class Share:
    """What one request's answer holds of the budget."""

    __slots__ = ("_budget", "size")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    @property
    def room(self) -> int:
        """Half of what is free, so that large answers always leave room for smaller ones. A lone one has no limit."""
        others = self._budget.used - self.size
        return max(SMALL, self.size, (self._budget.size - others) // 2) if others else _ANY_SIZE

    def take(self, size: int) -> bool:
        if fits := size <= self.room:
            self.resize(size)
        return fits

    def resize(self, size: int) -> None:
        """For an answer that is there already, whether it fits or not."""
        growth = (size if size > SMALL else 0) - self.size
        self.size += growth
        self._budget.used += growth
        if growth < 0:
            self._budget.on_release()
