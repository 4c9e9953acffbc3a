"""The life of a write: its states, the events that move it, and the ledger that knows where each write is.

No I/O. A state that is not in the table for an event is a bug, and raises.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from enum import StrEnum, auto

from cortex_supervisor.policy.delivery import Record


class WriteState(StrEnum):
    ARRIVED = auto()
    """Its client waits, and it has no row yet."""
    STORED = auto()
    """Its client waits, and its row is on disk."""
    STORED_IN_DOUBT = auto()
    """As STORED, but it may have landed, and a repeat would do harm."""
    QUEUED = auto()
    """It is acknowledged, and waits on disk to be replayed."""
    QUEUED_IN_DOUBT = auto()
    DELIVERED = auto()
    """Cortex took it, and may yet lose it."""
    REJECTED = auto()
    """Cortex refuses it. It is kept until a person decides."""
    GONE = auto()
    """It needs nothing from Cortex. If it has a row, that only waits for the archive."""


class WriteEvent(StrEnum):
    ARRIVE = auto()
    SUBMIT = auto()
    """It has no client: it is one of our own, or an earlier run left it."""
    STORE = auto()
    DOUBT = auto()
    CLEAR = auto()
    """It has not landed after all."""
    QUEUE = auto()
    DELIVER = auto()
    LOSE = auto()
    """Cortex has restarted, and may not have it."""
    SAVE = auto()
    """Cortex has saved it, or the archive is to stand in for that."""
    REJECT = auto()
    DROP = auto()
    """Its client gets an error, or a person has discarded it."""


_S, _E = WriteState, WriteEvent
TRANSITIONS: dict[WriteState, dict[WriteEvent, WriteState]] = {
    _S.GONE: {_E.ARRIVE: _S.ARRIVED, _E.SUBMIT: _S.QUEUED},
    _S.ARRIVED: {_E.STORE: _S.STORED, _E.DROP: _S.GONE},
    _S.STORED: {_E.DOUBT: _S.STORED_IN_DOUBT, _E.QUEUE: _S.QUEUED, _E.DELIVER: _S.DELIVERED, _E.DROP: _S.GONE},
    _S.STORED_IN_DOUBT: {_E.CLEAR: _S.STORED, _E.QUEUE: _S.QUEUED_IN_DOUBT, _E.DELIVER: _S.DELIVERED, _E.DROP: _S.GONE},
    _S.QUEUED: {_E.DOUBT: _S.QUEUED_IN_DOUBT, _E.DELIVER: _S.DELIVERED, _E.REJECT: _S.REJECTED, _E.DROP: _S.GONE},
    _S.QUEUED_IN_DOUBT: {_E.CLEAR: _S.QUEUED, _E.DELIVER: _S.DELIVERED, _E.REJECT: _S.REJECTED, _E.DROP: _S.GONE},
    _S.DELIVERED: {_E.LOSE: _S.QUEUED, _E.SAVE: _S.GONE},
    _S.REJECTED: {_E.DROP: _S.GONE},
}

UNACKNOWLEDGED = (WriteState.ARRIVED, WriteState.STORED, WriteState.STORED_IN_DOUBT)
IN_QUEUE = (WriteState.QUEUED, WriteState.QUEUED_IN_DOUBT)
IN_DOUBT = (WriteState.STORED_IN_DOUBT, WriteState.QUEUED_IN_DOUBT)


class Ledger:
    """The state of each write to one of Cortex's stores, by its sequence number."""

    def __init__(self) -> None:
        self.troubles: dict[int, Record] = {}
        """Of the queued writes that have had any."""
        self._queue = array("q")
        """Sorted. A long queue costs eight bytes a write, because plain QUEUED writes are here and nowhere else."""
        self._states: dict[int, WriteState] = {}
        self._counts = dict.fromkeys(WriteState, 0)

    def __getitem__(self, seq: int) -> WriteState:
        if state := self._states.get(seq):
            return state
        at = bisect_left(self._queue, seq)
        return WriteState.QUEUED if at < len(self._queue) and self._queue[at] == seq else WriteState.GONE

    @property
    def queue(self) -> Sequence[int]:
        return self._queue

    @property
    def kept(self) -> int:
        """How many are queued or rejected, which is what `journal.maxWrites` limits."""
        return len(self._queue) + self._counts[WriteState.REJECTED]

    def count(self, state: WriteState) -> int:
        return self._counts[state]

    def having(self, *states: WriteState) -> list[int]:
        """In order. For plain QUEUED writes, use `queue`."""
        return sorted([seq for seq, state in self._states.items() if state in states])

    def allows(self, event: WriteEvent, seq: int) -> bool:
        return event in TRANSITIONS[self[seq]]

    def apply(self, event: WriteEvent, seqs: Collection[int]) -> None:
        """To all of them, or to none."""
        moves = []
        for seq in seqs:
            if (after := TRANSITIONS[before := self[seq]].get(event)) is None:
                raise RuntimeError(f"internal error: write {seq} is {before}, so it cannot {event}")
            moves.append((seq, before, after))
        joining_or_leaving = set()
        for seq, before, after in moves:
            self._counts[before] -= 1
            self._counts[after] += 1
            if after is WriteState.QUEUED or after is WriteState.GONE:
                self._states.pop(seq, None)
            else:
                self._states[seq] = after
            if (before in IN_QUEUE) != (after in IN_QUEUE):
                joining_or_leaving.add(seq)
                self.troubles.pop(seq, None)
        if joining_or_leaving:  # One splice for all, since each moves the whole queue.
            span = slice(
                bisect_left(self._queue, min(joining_or_leaving)), bisect_right(self._queue, max(joining_or_leaving))
            )
            self._queue[span] = array("q", sorted(joining_or_leaving.symmetric_difference(self._queue[span])))
