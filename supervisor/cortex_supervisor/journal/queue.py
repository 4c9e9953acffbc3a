"""The writes to one of Cortex's stores. It owns their states, and keeps their rows in step.

Writes whose clients wait go concurrently, unless they clash. Queued writes go strictly in order. Everything waits only
for lower sequence numbers, so nothing can deadlock, and resending rows in that order gives the same data again.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import partial

import structlog

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.journal.feed import Feed
from cortex_supervisor.journal.file import PAGE_WRITES, JournalFile
from cortex_supervisor.journal.order import Claims
from cortex_supervisor.journal.states import IN_QUEUE, UNACKNOWLEDGED, Ledger, WriteEvent, WriteState
from cortex_supervisor.journal.write import Unsaved, Write
from cortex_supervisor.policy.delivery import Record
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import Watch

log = structlog.get_logger()


class WriteQueue(ABC):
    store: Store
    may_be_overtaken = True

    def __init__(self, file: JournalFile, feed: Feed, watch: Watch) -> None:
        self.file = file
        self.feed = feed
        self.watch = watch
        self.ledger = Ledger()
        """For others to read. Only this class and its subclasses apply events."""
        self.ready = False
        """What the present Cortex has lost has been worked out, so it may be sent writes."""
        self.stalled = False
        """Replay has just failed and is pausing, so there is no point in waiting for it."""
        self.wakings = 0
        self.last_resent = 0
        """The latest write that a Cortex took and may have lost."""
        self._clients: dict[int, Write] = {}
        self._in_flight = Claims()
        self._late = Claims()
        self._late_attempts: dict[asyncio.Future[Answer], int] = {}
        self.taken = 0
        """How many writes Cortex has taken in this run of the daemon."""
        rejected = file.seqs_at_start(self.store, "rejected")
        self.ledger.apply(WriteEvent.SUBMIT, [*file.seqs_at_start(self.store, "pending"), *rejected])
        self.ledger.apply(WriteEvent.DOUBT, file.seqs_at_start(self.store, "pending", marked=True))
        self.ledger.apply(WriteEvent.REJECT, rejected)

    @abstractmethod
    def delivered(self, writes: Sequence[Write], pool: Pool) -> None:
        """Cortex took them."""

    async def tend(self, pool: Pool) -> None:  # noqa: B027
        """Upkeep, for as long as this Cortex lives."""

    async def prepare(self, page: Sequence[Write]) -> None:  # noqa: B027
        """These are about to be replayed."""

    def new_record(self) -> Record:
        return Record(time.monotonic)

    # While its client waits.

    def join(self, write: Write) -> None:
        self.ledger.apply(WriteEvent.ARRIVE, [write.seq])
        self._clients[write.seq] = write
        self._in_flight.add(write)

    def leave(self, write: Write) -> None:
        if self.ledger[write.seq] is WriteState.ARRIVED:
            self.ledger.apply(WriteEvent.DROP, [write.seq])
        del self._clients[write.seq]
        self._in_flight.remove(write.seq)
        self.watch.notify()

    async def put_on_disk(self, write: Write) -> None:
        if self.ledger[write.seq] is WriteState.ARRIVED:
            await self.file.append(write)
            self.ledger.apply(WriteEvent.STORE, [write.seq])

    def enqueue(self, write: Write, deaths: int, subjects: bytes = b"") -> None:
        self.ledger.apply(WriteEvent.QUEUE, [write.seq])
        self.feed.acknowledge(self.store, write.seq, write.id, subjects=subjects)
        if deaths:
            self.record_of(write.seq).deaths = deaths
        self.wake()

    def submit(self, writes: Sequence[Write]) -> None:
        """Queues changes of our own. Their rows are committed with the other notes of this turn."""
        for write in writes:
            self.file.insert(write)
            self.feed.acknowledge(self.store, write.seq, write.id)
        self.ledger.apply(WriteEvent.SUBMIT, [write.seq for write in writes])
        self.wake()

    # Sending.

    async def transmit(self, write: Write, sender: Sender) -> Answer:
        await self.put_on_disk(write)
        return await self.send(write, write.request, sender)

    async def send(self, write: Write, request: Request, sender: Sender) -> Answer:
        """One that times out stays in flight, because Cortex may apply it after later writes."""
        return await sender.send(request, partial(self._runs_late, write, sender.pool))

    async def load(self, seqs: Sequence[int]) -> list[Write]:
        """A page: the first of these queued writes."""
        await self.file.settle_if_possible()  # Triples can be delivered from a full disk.
        page = await self.file.load(seqs := seqs[:PAGE_WRITES])
        if not page and (missing := [seq for seq in seqs if self.is_queued(seq)]):
            self.file.check_writable()  # Their rows may be among the notes that the disk has not taken.
            log.error("queued writes have no row in the journal, so they are dropped", writes=missing[:20])
            self.drop(missing)
        return page

    def is_queued(self, seq: int) -> bool:
        return self.ledger[seq] in IN_QUEUE

    def unsaved(self) -> Unsaved:
        return Unsaved(
            [*self.ledger.queue, *self.ledger.having(WriteState.DELIVERED, *UNACKNOWLEDGED)], self.file.next_seq
        )

    def replayable(self, most: int) -> Sequence[int]:
        """The head of the queue, up to the first write whose client waits."""
        queue = self.ledger.queue
        return queue[: min(most, bisect_left(queue, next(iter(self._clients), self.file.next_seq)))]

    def has_delivered(self, before: int) -> bool:
        queue = self.ledger.queue
        return self.ready and not (queue and queue[0] < before)

    def is_turn_of(self, write: Write) -> bool:
        return self.has_delivered(write.seq) and not (
            self._late.block(write) or self._in_flight.block(write, only_earlier=True)
        )

    def is_behind_a_late_write(self, write: Write) -> bool:
        return write.seq in self._late or self._late.block(write)

    def record_of(self, seq: int) -> Record:
        """The troubles of a queued write."""
        return self.ledger.troubles.setdefault(seq, self.new_record()) if self.is_queued(seq) else self.new_record()

    def wake(self) -> None:
        """Ends replay's pause, since something may be able to go now."""
        self.stalled = False
        self.wakings += 1
        self.watch.notify()

    def detach(self) -> None:
        """The Cortex that was served is gone."""
        self.ready = self.stalled = False

    # Giving up.

    def reject(self, write: Write, why: str) -> None:
        if self.is_queued(write.seq):  # It may have been dropped while in flight.
            self.ledger.apply(WriteEvent.REJECT, [write.seq])
            self.file.set_rejected(write.seq, why)
            self.feed.withdraw(self.store, [write.seq])
            log.warning("rejected a queued write", write=write.seq, route=write.route.path, error=why)

    def retry(self, seq: int, entry_id: str) -> None:
        """A rejected write joins the end of the queue, as a new one."""
        self.ledger.apply(WriteEvent.DROP, [seq])
        self.ledger.apply(WriteEvent.SUBMIT, [new_seq := self.file.take_seq()])
        self.file.renumber(seq, new_seq)
        self.feed.acknowledge(self.store, new_seq, entry_id)

    def drop(self, seqs: Collection[int]) -> None:
        if acknowledged := [seq for seq in seqs if self.is_queued(seq)]:
            self.feed.withdraw(self.store, acknowledged)
        self.forget(seqs)

    def forget(self, seqs: Collection[int]) -> None:
        """As `drop`, but the archive keeps whatever it has of them."""
        if seqs:
            self.ledger.apply(WriteEvent.DROP, seqs)
            self.file.remove(seqs)

    # Once Cortex has taken them.

    def _deliver(self, writes: Sequence[Write], pool: Pool) -> list[int]:
        """Those that the archive is to hold. A person may have dropped some while they were in flight."""
        wanted = [write for write in writes if self.ledger.allows(WriteEvent.DELIVER, write.seq)]
        seqs = [write.seq for write in wanted]
        self.taken += len(seqs)
        if pool.is_foreign:
            self.drop(seqs)
            return []
        for write in wanted:
            if not self.is_queued(write.seq):
                self.feed.acknowledge(self.store, write.seq, write.id)
        self.ledger.apply(WriteEvent.DELIVER, seqs)
        return seqs

    def _save(self, seqs: Collection[int]) -> None:
        self.ledger.apply(WriteEvent.SAVE, seqs)
        self.feed.release(seqs)
        self.watch.notify()

    def _runs_late(self, write: Write, pool: Pool, answer: "asyncio.Future[Answer]") -> None:
        def ended(_: object) -> None:
            del self._late_attempts[answer]
            if write.seq not in self._late_attempts.values():
                self._late.remove(write.seq)
                record = self.record_of(write.seq)
                record.deaths += pool.fault is not None
                record.try_now()
            self.wake()

        self._late_attempts[answer] = write.seq
        if write.seq not in self._late:
            self._late.add(write)
        answer.add_done_callback(ended)
