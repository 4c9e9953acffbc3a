"""The queue for triples and events. A write is saved once a flush that was sent after its answer has answered."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager

import structlog

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.outcomes import blames_storage
from cortex_supervisor.cortex.routes import Feature, Kind, Route, Store
from cortex_supervisor.cortex.sled import Syncer
from cortex_supervisor.journal.feed import Feed, News
from cortex_supervisor.journal.file import JournalFile
from cortex_supervisor.journal.queue import WriteQueue
from cortex_supervisor.journal.states import UNACKNOWLEDGED, WriteEvent, WriteState
from cortex_supervisor.journal.write import Write
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.connection import Cut, Failure
from cortex_supervisor.upstream.graph_requests import read_tips
from cortex_supervisor.upstream.pool import Pool
from cortex_supervisor.waiting import Watch

log = structlog.get_logger()

ONE_LANE_FLUSH_SECONDS = 10.0
"""A flush every second would take more than half of a single lane's allowance."""
_BARRIER = Route("", "", Feature.GRAPH, Store.TRIPLES, Kind.BARRIER)


class TripleQueue(WriteQueue):
    store = Store.TRIPLES

    def __init__(self, file: JournalFile, feed: Feed, watch: Watch, current: Current, syncer: Syncer) -> None:
        super().__init__(file, feed, watch)
        self.flush_error: str | None = None
        self.to_resend = 0
        self.is_verified = False
        """The present graph is known to match the archive, so its tips are worth noting."""
        self.tips: list[str] | None = None
        """Of the last flush or verification in this run of the daemon."""
        self._current = current
        self._syncer = syncer
        self._flushing = asyncio.Lock()

    @property
    def unknown_effects(self) -> int:
        """How many writes there have ever been whose effect only Cortex knows."""
        return self.file.counters["unknown_effects"]

    def count_unknown_effects_from(self, compared: int) -> None:
        """After the journal was lost, the count must go on from the archive's, or new effects would seem compared."""
        self.file.counters["unknown_effects"] = max(self.unknown_effects, compared)

    def note_unknown_effect(self) -> None:
        self.file.set_counter("unknown_effects", self.unknown_effects + 1)
        self.watch.notify()

    def note_tips(self, tips: list[str]) -> None:
        if tips != self.tips:
            self.tips = tips
            self.feed.add(News.SAVED, tips)

    def take_resent(self) -> int:
        resent, self.to_resend = self.to_resend, 0
        return resent

    @asynccontextmanager
    async def to_ourselves(self, writes: int) -> AsyncIterator[Iterator[int]]:
        """Gives places for that many writes. Every write before them has been answered, and none after them is sent."""
        self.join(turn := Write(self.file.take_seq(), _BARRIER, Request("", "")))
        places = [self.file.take_seq() for _ in range(writes)]
        try:
            await self.watch.until(lambda: next(iter(self._clients)) == turn.seq)
            yield iter(places)
        finally:
            self.leave(turn)

    async def ids_of_clients(self) -> set[str]:
        """The triples of the writes that may have been sent, and are not acknowledged."""
        sent = [write for seq, write in self._clients.items() if self.ledger[seq] in UNACKNOWLEDGED[1:]]
        return await asyncio.to_thread(lambda: set().union(*(write.triple_ids() for write in sent))) if sent else set()

    def delivered(self, writes: Sequence[Write], pool: Pool) -> None:
        seqs = self._deliver(writes, pool)
        if not pool.recoverable:
            self._save(seqs)
        elif pool.closed.is_set():  # Its answer was the last thing that Cortex said.
            self._lose(seqs)

    def detach(self) -> None:
        super().detach()
        self._lose(self.ledger.having(WriteState.DELIVERED))
        self.flush_error, self.is_verified = None, False
        self._syncer.forget()

    async def tend(self, pool: Pool) -> None:
        while True:
            await self.watch.until(lambda: self.ledger.count(WriteState.DELIVERED) or self.flush_error)
            pause = self._current.settings.supervisor.journal.flush_ms / 1000
            await asyncio.sleep(pause if pool.lanes.count > 1 else max(pause, ONE_LANE_FLUSH_SECONDS))
            try:
                await self.flush(pool)
            except Failure as failure:
                if not await pool.is_dead():
                    self.flush_error = str(failure)
                    pool.storage_failures[self.store] += blames_storage(self.flush_error)
                    log.warning("cannot flush", error=self.flush_error)

    async def flush(self, pool: Pool, timeout: float | None = None) -> None:
        async with self._flushing:
            covered = self.ledger.having(WriteState.DELIVERED)
            # Before the flush, or they could name an action that a kill will lose.
            tips = await read_tips(pool, timeout) if self.is_verified else None
            await pool.ask("POST", "flush", timeout=timeout)
            try:
                await asyncio.to_thread(self._syncer.sync)
            except OSError as error:
                raise Cut(f"its files cannot be synced ({error})") from error
            self.flush_error = None
            if not pool.closed.is_set():
                if tips is not None:  # The rows stay until the archive has these, which show up a graph without them.
                    self.note_tips(tips)
                self._save(covered)

    def _lose(self, seqs: list[int]) -> None:
        self.ledger.apply(WriteEvent.LOSE, seqs)
        self.last_resent = max([self.last_resent, *seqs])
        self.to_resend += len(seqs)
