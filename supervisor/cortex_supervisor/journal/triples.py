"""The queue for triples and events. A row goes once a flush that was sent after its answer has answered."""

import asyncio
from collections.abc import Sequence

import structlog

from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.journal.database import Database
from cortex_supervisor.journal.queue import WriteQueue
from cortex_supervisor.journal.states import Event, State
from cortex_supervisor.journal.write import Write
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.pool import Pool
from cortex_supervisor.waiting import Changes

log = structlog.get_logger()

ONE_LANE_FLUSH_SECONDS = 10.0
"""A flush every second would take more than half of a single lane's allowance."""


class TripleQueue(WriteQueue):
    store = Store.TRIPLES

    def __init__(self, database: Database, changes: Changes, current: Current) -> None:
        super().__init__(database, changes)
        self.flush_error: str | None = None
        self.to_resend = 0
        self._current = current
        self._flushing = asyncio.Lock()

    def delivered(self, writes: Sequence[Write], pool: Pool) -> None:
        seqs = self._deliver(writes)
        if not pool.recoverable:
            self._remove(Event.SAVE, seqs)
        elif pool.closed.is_set():  # Its answer was the last thing that Cortex said.
            self._lose(seqs)

    def detach(self) -> None:
        super().detach()
        self._lose(self.ledger.having(State.DELIVERED))
        self.flush_error = None

    async def recover(self, pool: Pool) -> int:
        resent, self.to_resend = self.to_resend, 0
        return resent

    async def tend(self, pool: Pool) -> None:
        while True:
            await self.changes.until(lambda: self.ledger.count(State.DELIVERED) or self.flush_error)
            pause = self._current.settings.supervisor.journal.flush_ms / 1000
            await asyncio.sleep(pause if pool.lanes.count > 1 else max(pause, ONE_LANE_FLUSH_SECONDS))
            try:
                await self.flush(pool)
            except Failure as failure:
                if not await pool.is_dead():
                    self.flush_error = str(failure)
                    log.warning("cannot flush", error=self.flush_error)

    async def flush(self, pool: Pool, timeout: float | None = None) -> None:
        async with self._flushing:
            covered = self.ledger.having(State.DELIVERED)
            await pool.ask("POST", "flush", timeout=timeout)
            self.flush_error = None
            if not pool.closed.is_set():
                self._remove(Event.SAVE, covered)

    def _lose(self, seqs: list[int]) -> None:
        self.ledger.apply(Event.LOSE, seqs)
        self.last_resent = max([self.last_resent, *seqs])
        self.to_resend += len(seqs)
