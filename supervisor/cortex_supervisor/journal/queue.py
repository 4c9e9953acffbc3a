"""The writes to one of Cortex's stores. It owns their states, and keeps their rows in step.

Writes whose clients wait go concurrently, unless they clash. Queued writes go strictly in order. Everything waits only
for lower sequence numbers, so nothing can deadlock, and resending rows in that order gives the same data again.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import structlog

from cortex_supervisor.cortex.messages import BODY_LIMIT, Answer, Request
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.journal.database import Database
from cortex_supervisor.journal.order import Claims
from cortex_supervisor.journal.states import IN_QUEUE, Event, Ledger, State
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.delivery import Record
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import Changes

log = structlog.get_logger()

PAGE_WRITES = 4000
PAGE_BYTES = BODY_LIMIT - 64
"""So that a page always fits in one batch."""


class WriteQueue(ABC):
    store: Store
    may_be_overtaken = True

    def __init__(self, database: Database, changes: Changes) -> None:
        self.database = database
        self.changes = changes
        self.ledger = Ledger()
        """For others to read. Only this class and its subclasses apply events."""
        self.ready = False
        """What the present Cortex has lost has been worked out, so it may be sent writes."""
        self.stalled = False
        """Replay has just failed and is pausing, so there is no point in waiting for it."""
        self.wakings = 0
        self.last_resent = 0
        """The latest write that a Cortex took and may have lost."""
        self.news: set[int] = set()
        """Writes that have been acknowledged or withdrawn since the archive last heard."""
        self.unsaved_news: set[int] = set()
        """The same, for those that Cortex has taken and is about to save."""
        self._clients: dict[int, Write] = {}
        self._in_flight = Claims()
        self._late = Claims()
        self._late_attempts: dict[asyncio.Future[Answer], int] = {}
        for state, on_disk, marked in (
            (State.QUEUED, "pending", False),
            (State.QUEUED_IN_DOUBT, "pending", True),
            (State.TO_ARCHIVE, "delivered", None),
            (State.REJECTED, "rejected", None),
        ):
            self.ledger.restore(state, database.seqs_at_start(self.store, on_disk, marked=marked))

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
        self.ledger.apply(Event.ARRIVE, [write.seq])
        self._clients[write.seq] = write
        self._in_flight.add(write)

    def leave(self, write: Write) -> None:
        if self.ledger[write.seq] is State.ARRIVED:
            self.ledger.apply(Event.DROP, [write.seq])
        del self._clients[write.seq]
        self._in_flight.remove(write.seq)
        self.changes.notify()

    async def put_on_disk(self, write: Write) -> None:
        if self.ledger[write.seq] is State.ARRIVED:
            await self.database.append(write)
            self.ledger.apply(Event.STORE, [write.seq])

    def enqueue(self, write: Write, deaths: int) -> None:
        self.ledger.apply(Event.QUEUE, [write.seq])
        self.news.add(write.seq)
        if deaths:
            self.record_of(write.seq).deaths = deaths
        self.wake()

    def submit(self, writes: Sequence[Write]) -> None:
        """Queues writes of our own. Their rows are committed with the other notes of this turn."""
        for write in writes:
            self.database.insert(write)
        self.ledger.restore(State.QUEUED, seqs := [write.seq for write in writes])
        self.unsaved_news.update(seqs)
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
        await self.database.settle_if_possible()  # Triples can be delivered from a full disk.
        page = await self.database.load(seqs := seqs[:PAGE_WRITES], PAGE_BYTES)
        if not page and (missing := [seq for seq in seqs if self.is_queued(seq)]):
            self.database.check_writable()  # Their rows may be among the notes that the disk has not taken.
            log.error("queued writes have no row in the journal, so they are dropped", writes=missing[:20])
            self.drop(missing)
        return page

    def is_queued(self, seq: int) -> bool:
        return self.ledger[seq] in IN_QUEUE

    def replayable(self, most: int) -> Sequence[int]:
        """The head of the queue, up to the first write whose client waits."""
        queue = self.ledger.queue
        return queue[: min(most, bisect_left(queue, next(iter(self._clients), self.database.next_seq)))]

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
        self.changes.notify()

    def detach(self) -> None:
        """The Cortex that was served is gone."""
        self.ready = self.stalled = False

    # Giving up.

    def reject(self, write: Write, why: str) -> None:
        if self.is_queued(write.seq):  # It may have been dropped while in flight.
            self.ledger.apply(Event.REJECT, [write.seq])
            self.database.set_rejected(write.seq, why)
            self.news.add(write.seq)
            log.warning("rejected a queued write", write=write.seq, route=write.route.path, error=why)

    def retry(self, seq: int) -> None:
        """A rejected write joins the end of the queue, as a new one."""
        self.ledger.apply(Event.DROP, [seq])
        self.ledger.restore(State.QUEUED, [new_seq := self.database.take_seq()])
        self.database.renumber(seq, new_seq)
        self.news.add(new_seq)

    def drop(self, seqs: Collection[int]) -> None:
        if seqs:
            self.news.update([seq for seq in seqs if self.is_queued(seq)])
            self.ledger.apply(Event.DROP, seqs)
            self.database.remove(seqs)

    # Handing over to the archive.

    @contextmanager
    def taking_news(self, unsaved_too: bool) -> Iterator[list[int]]:
        """It is news again if the archive fails to take it in."""
        news, self.news = self.news, set()
        if unsaved_too:
            news, self.unsaved_news = news | self.unsaved_news, set()
        try:
            yield sorted(news)
        except BaseException:
            self.news |= news
            raise

    def archived(self, writes: Sequence[Write]) -> None:
        seqs = [write.seq for write in writes]
        self.ledger.apply(Event.ARCHIVE, seqs)
        self.database.remove(seqs)
        self.changes.notify()

    def _deliver(self, writes: Sequence[Write]) -> list[int]:
        """Those that were still wanted. A person may have dropped the others in flight."""
        seqs = [write.seq for write in writes if self.ledger.allows(Event.DELIVER, write.seq)]
        self.unsaved_news.update([seq for seq in seqs if not self.is_queued(seq)])
        self.ledger.apply(Event.DELIVER, seqs)
        return seqs

    def _save(self, seqs: Collection[int]) -> None:
        self.ledger.apply(Event.SAVE, seqs)
        self.unsaved_news.difference_update(seqs)
        self.changes.notify()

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
