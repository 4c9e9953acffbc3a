"""How near Cortex's memory is to its limits, past which it evicts without a word."""

from dataclasses import dataclass

NEARLY_FULL = 0.8
_MOST_OVERHEAD = 256


@dataclass
class Capacity:
    max_entries: int
    max_bytes: int
    has_evicted: bool = False
    _entries: int = 0
    _bytes: int = 0
    _entries_since: int = 0
    _most_bytes_since: int = 0

    def observe(self, entries: int, size: int) -> None:
        """Cortex's own figures."""
        self._entries, self._bytes, self._entries_since, self._most_bytes_since = entries, size, 0, 0
        self.has_evicted &= size >= self.max_bytes / 2

    def add(self, body_bytes: int) -> None:
        """A number of an embedding takes four bytes there, and at least two in the body."""
        self._entries_since += 1
        self._most_bytes_since += 2 * body_bytes + _MOST_OVERHEAD

    @property
    def may_have_evicted(self) -> bool:
        """Since its figures were last seen."""
        is_past = (
            self._entries + self._entries_since > self.max_entries
            or self._bytes + self._most_bytes_since > self.max_bytes
        )
        return self._entries_since > 0 and is_past

    @property
    def bytes_seen(self) -> int:
        return self._bytes

    @property
    def full(self) -> bool:
        return self._entries >= self.max_entries or self.has_evicted

    @property
    def nearly_full(self) -> bool:
        return not self.full and max(self._entries / self.max_entries, self._bytes / self.max_bytes) >= NEARLY_FULL
