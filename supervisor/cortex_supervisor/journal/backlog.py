"""The writes of one line that wait on disk, with no client waiting for them."""

from array import array
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence


class Backlog:
    """A sorted set of sequence numbers, at eight bytes each."""

    def __init__(self, seqs: Iterable[int] = ()) -> None:
        self._seqs = array("q", sorted(seqs))

    def __len__(self) -> int:
        return len(self._seqs)

    def __iter__(self) -> Iterator[int]:
        return iter(self._seqs)

    def __contains__(self, seq: int) -> bool:
        at = bisect_left(self._seqs, seq)
        return at < len(self._seqs) and self._seqs[at] == seq

    def has_before(self, seq: int) -> bool:
        return bool(self._seqs) and self._seqs[0] < seq

    def first(self, count: int, *, before: int) -> Sequence[int]:
        return self._seqs[: min(count, bisect_left(self._seqs, before))]

    def add(self, seq: int) -> None:
        if seq not in self:
            insort(self._seqs, seq)

    def discard(self, seq: int) -> None:
        if seq in self:
            del self._seqs[bisect_left(self._seqs, seq)]
