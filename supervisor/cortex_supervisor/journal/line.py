"""The order in which writes to one of Cortex's stores are sent.

A write is *live* while its client waits for it, and in the *backlog* once it has been acknowledged without being safe
in Cortex. Live writes go concurrently unless they clash. The backlog goes strictly in order. Everything waits only for
lower sequence numbers, so nothing can deadlock, and resending rows in that order gives the same data again.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cortex_supervisor.cortex.connection import TimedOut
from cortex_supervisor.cortex.link import Link
from cortex_supervisor.cortex.messages import BODY_LIMIT, Answer, Request
from cortex_supervisor.cortex.routes import Kind, Store
from cortex_supervisor.journal.backlog import Backlog
from cortex_supervisor.journal.database import Database, JournalError
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.delivery import Record
from cortex_supervisor.waiting import Changes, Hold

PAGE_WRITES = 4000
PAGE_BYTES = BODY_LIMIT - 64
"""So that a page always fits in one batch."""

_MAY_CLASH = frozenset((Kind.DELETE_TRIPLE, Kind.BARRIER, Kind.REMEMBER))


@dataclass(slots=True)
class Sender:
    """How one attempt reaches Cortex."""

    link: Link
    timeout: float
    hold: Hold
    remote: str | None = None

    def send(self, request: Request, *, keep: bool = False) -> Awaitable[Answer]:
        return self.link.send(request, self.timeout, self.hold, remote=self.remote, keep=keep)


class Line(ABC):
    store: Store

    def __init__(self, database: Database, changes: Changes) -> None:
        self.database = database
        self.changes = changes
        self.link: Link | None = None
        """The Cortex whose losses have been worked out, so that it may be sent writes."""
        self.stalled = False
        """Delivery has just failed and is pausing, so there is no point in waiting for it."""
        self.last_resent = 0
        """The latest write that a Cortex took and may have lost."""
        self.hurried = False
        """Something has happened since delivery last looked, so it should not pause."""
        self.records: dict[int, Record] = {}
        """Of the writes in the backlog that have had trouble."""
        self.live: dict[int, Write] = {}
        pending = database.read_now("SELECT seq FROM writes WHERE store = ? AND state = 'pending'", self.store)
        self.backlog = Backlog(seq for (seq,) in pending)
        self._late: dict[asyncio.Future[Answer], Write] = {}
        self._may_clash = 0

    @abstractmethod
    def clash(self, one: Write, other: Write) -> bool:
        """Whether two writes must not be in flight together."""

    @abstractmethod
    def delivered(self, write: Write, link: Link) -> None:
        """Cortex took it."""

    @abstractmethod
    async def recover(self, link: Link) -> int:
        """Puts what this Cortex lacks back in the backlog, and says how many writes that was."""

    @abstractmethod
    async def tend(self, link: Link) -> None:
        """Removes rows that are no longer needed, for as long as this Cortex lives."""

    @abstractmethod
    def depend(self, earlier: Write, later: Write) -> bool:
        """Whether the result depends on the order of two writes."""

    async def prepare(self, writes: Sequence[Write]) -> None:  # noqa: B027
        """The backlog is about to send these."""

    async def load(self, seqs: Sequence[int]) -> list[Write]:
        """A page: the first of these writes of the backlog."""
        with suppress(JournalError):  # Triples can be delivered from a full disk.
            await self.database.settle()
        page = await self.database.load(seqs[:PAGE_WRITES], PAGE_BYTES)
        if seqs and not page:
            self.abandon(seqs[0])
        return page

    async def transmit(self, write: Write, sender: Sender, request: Request | None = None) -> Answer:
        """One attempt. One that times out stays in flight, because Cortex may apply it after later writes."""
        if not write.stored and write.route.kind is not Kind.BARRIER:
            await self.database.append(write)
        try:
            return await sender.send(request or write.request, keep=True)
        except TimedOut as timed_out:
            if timed_out.late and not timed_out.late.done():
                self._late[timed_out.late] = write
                timed_out.late.add_done_callback(partial(self._no_longer_late, sender.link))
            raise

    def join(self, write: Write) -> None:
        self.live[write.seq] = write
        self._may_clash += write.route.kind in _MAY_CLASH

    def leave(self, write: Write) -> None:
        if self.live.pop(write.seq, None):
            self._may_clash -= write.route.kind in _MAY_CLASH
            self.changes.notify()

    def abandon(self, seq: int) -> None:
        """It will not be sent again."""
        self.backlog.discard(seq)
        self.records.pop(seq, None)

    def detach(self) -> None:
        self.link = None
        self.stalled = False

    def hurry(self) -> None:
        """Ends the pause of a stalled delivery."""
        self.stalled, self.hurried = False, True
        self.changes.notify()

    @property
    def first_live(self) -> int:
        return next(iter(self.live), self.database.next_seq)

    def has_delivered(self, link: Link, before: int) -> bool:
        return link is self.link and not self.backlog.has_before(before)

    def is_turn_of(self, write: Write, link: Link) -> bool:
        if not self.has_delivered(link, write.seq):
            return False
        if self._late and any(late is not write and self.clash(late, write) for late in self._late.values()):
            return False
        if self._may_clash:
            for earlier in self.live.values():
                if earlier is write:
                    break
                if self.clash(earlier, write):
                    return False
        return True

    def is_behind_a_late_write(self, write: Write) -> bool:
        return any(late.seq == write.seq or self.clash(late, write) for late in self._late.values())

    def _no_longer_late(self, link: Link, answer: "asyncio.Future[Answer]") -> None:
        seq = self._late.pop(answer).seq
        if link.fault and seq in self.backlog and all(late.seq != seq for late in self._late.values()):
            self.records.setdefault(seq, Record()).deaths += 1
        self.hurry()
