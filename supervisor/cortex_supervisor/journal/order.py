"""Which writes must not overlap or pass each other. No I/O.

Cortex may apply two concurrent writes in one order and answer them in the other. So each write holds some names, as
it would hold locks, and waits for the writes that hold certain others. Looking one up costs the same however many
writes there are.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from cortex_supervisor.cortex.routes import Kind
from cortex_supervisor.journal.write import Write
from cortex_supervisor.waiting import SLIGHT

_CREATES = (Kind.TRIPLE, Kind.BATCH, Kind.EVENTS)


class Claim(NamedTuple):
    holds: Collection[str] = ()
    waits_for: Collection[str] = ()


def in_flight(write: Write) -> Claim:
    """A moment's wait costs a waiting client less than working out every id of a large write."""
    if write.route.kind is Kind.REMEMBER:
        return Claim(["remember"], ["remember"])
    return _on_triples(
        write, () if write.route.kind is Kind.EVENTS or write.request.size > SLIGHT else write.triple_ids()
    )


def in_queue(write: Write, latest_id: Callable[[str], str]) -> Claim:
    """What the result depends on, for writes that pass one another."""
    return Claim([latest_id(write.id)], [latest_id(write.id)]) if write.id else _on_triples(write, write.triple_ids())


def _on_triples(write: Write, ids: Collection[str]) -> Claim:
    """With no ids, it could touch any triple."""
    kind = write.route.kind
    if kind is Kind.BARRIER or (kind is Kind.DELETE_TRIPLE and not ids):
        return Claim(["write", "barrier"], ["write"])
    deletes = [f"delete {each}" for each in ids]
    if kind is Kind.DELETE_TRIPLE:
        return Claim(["write", "delete", *ids, *deletes], ["barrier", "any triple", *ids])
    if kind in _CREATES:
        return Claim(["write", *(ids or ["any triple"])], ["barrier", *(deletes or ["delete"])])
    return Claim()


class Claims:
    """Of some writes, in the order in which they were added."""

    def __init__(self, claim_of: Callable[[Write], Claim] = in_flight) -> None:
        self._claim_of = claim_of
        self._claims: dict[int, Claim] = {}
        self._holders: dict[str, dict[int, None]] = {}
        self._unread: dict[int, Write] = {}
        """Creates never wait for each other, so their bodies are not read until something else comes."""

    def __contains__(self, seq: int) -> bool:
        return seq in self._claims or seq in self._unread

    def __len__(self) -> int:
        return len(self._claims) + len(self._unread)

    def add(self, write: Write) -> None:
        self._unread[write.seq] = write
        if not self._all_are_creates(write):
            self._read()

    def remove(self, seq: int) -> None:
        if self._unread.pop(seq, None):
            return
        for name in self._claims.pop(seq, Claim()).holds:
            del self._holders[name][seq]
            if not self._holders[name]:
                del self._holders[name]

    def block(self, write: Write, *, only_earlier: bool = False) -> bool:
        """Whether one of them, other than the write itself, stands in its way."""
        if self._all_are_creates(write) or not self:
            return False
        self._read()
        for name in (self._claims.get(write.seq) or self._claim_of(write)).waits_for:
            for holder in self._holders.get(name, ()):
                if holder != write.seq and not (only_earlier and holder > write.seq):
                    return True
                if only_earlier:  # The first holder is the earliest.
                    break
        return False

    def _all_are_creates(self, write: Write) -> bool:
        return write.route.kind in _CREATES and "delete" not in self._holders and "barrier" not in self._holders

    def _read(self) -> None:
        for seq, write in self._unread.items():
            claim = self._claims[seq] = self._claim_of(write)
            for name in claim.holds:
                self._holders.setdefault(name, {})[seq] = None
        self._unread.clear()
