"""The journal as the rest of the daemon uses it."""

import asyncio
import time
from collections import Counter
from typing import Protocol

import structlog

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import Kind, Route, Store, id_in
from cortex_supervisor.cortex.sled import Syncer
from cortex_supervisor.folder import FolderWatcher
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal import operations
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.feed import Feed
from cortex_supervisor.journal.file import FORMATS, JournalFile
from cortex_supervisor.journal.keys import Keys
from cortex_supervisor.journal.memory_queue import MemoryQueue
from cortex_supervisor.journal.proof_queue import ProofQueue
from cortex_supervisor.journal.queue import WriteQueue
from cortex_supervisor.journal.replay import Replayer, Serving
from cortex_supervisor.journal.states import WriteState
from cortex_supervisor.journal.triple_queue import TripleQueue
from cortex_supervisor.journal.write import Unsaved
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.delivery import LONGEST_PAUSE
from cortex_supervisor.policy.retry import doubling
from cortex_supervisor.settings.current import Current
from cortex_supervisor.sqlite import open_file
from cortex_supervisor.upstream.breakers import Breakers
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.pool import Pool

log = structlog.get_logger()


class Recovery(Protocol):
    """Whoever knows what Cortex should hold."""

    async def recover(self, store: Store, pool: Pool) -> int:
        """Mends what a new Cortex lacks, or queues the writes that will. Says how many writes are resent."""

    async def tend(self, store: Store, pool: Pool) -> None:
        """Upkeep, for as long as this Cortex lives."""


class Journal:
    def __init__(
        self,
        layout: Layout,
        folder: FolderWatcher,
        current: Current,
        serving: Serving,
        breakers: Breakers,
        incidents: Incidents,
    ) -> None:
        existed = layout.journal.exists()
        connection, set_aside = open_file(layout.journal, FORMATS, layout.set_aside)
        folder.opened(layout.journal)
        if set_aside:
            incidents.record("journal", f"The journal was damaged and has been set aside as {set_aside}.", bad=True)
        self.is_new = bool(set_aside) or not existed
        self.file = file = JournalFile(connection, folder.displacement)
        self._watch = watch = serving.watch
        self.feed = feed = Feed(file, watch)
        self.keys = Keys(file)
        self.aliases = aliases = Aliases(file)
        self.triples = TripleQueue(file, feed, watch, current, Syncer(layout.database))
        self.memories = MemoryQueue(file, feed, watch, aliases, current)
        self.proofs = ProofQueue(file, feed, watch, aliases)
        self.queues: list[WriteQueue] = [self.triples, self.memories, self.proofs]
        self.limits = operations.Limits(current, file, lambda: sum([queue.ledger.kept for queue in self.queues]))
        self._replayers = [Replayer(queue, serving, breakers, aliases, current) for queue in self.queues]
        self._serving = serving
        self._breakers = breakers
        self.caught_up_with: Pool | None = None
        """The latest Cortex that has been sent all that was queued when it came up, and all that it had lost."""
        self.recovered = Counter[str]()
        """Writes `resent`, `delivered` and `refused` in catching up, since the start."""

    @property
    def pending(self) -> int:
        return sum([len(queue.ledger.queue) for queue in self.queues])

    @property
    def rejected(self) -> int:
        return sum([queue.ledger.count(WriteState.REJECTED) for queue in self.queues])

    def unsaved(self) -> Unsaved:
        return Unsaved([seq for queue in self.queues for seq in queue.unsaved().seqs], self.file.next_seq)

    def begin(self, route: Route, request: Request) -> operations.Operation:
        store, kind = route.store, route.kind
        if store is Store.PROOFS:
            return operations.ProofOperation(route, request, self.proofs, self.keys)
        if route.path == "*":
            return operations.UnknownOperation(route, request, self.triples)
        if store is None:
            return operations.Operation(route, request, None)
        queue = self.triples if store is Store.TRIPLES else self.memories
        if kind is Kind.READ or kind is Kind.VOLATILE:
            return operations.Operation(route, request, queue)
        if kind is Kind.BARRIER:
            return operations.BarrierOperation(route, request, self.triples)
        if kind is Kind.REMEMBER:
            return operations.RememberOperation(route, request, self.memories, self.limits)
        target = self.aliases.latest(id_in(route, request)) if kind is Kind.FORGET else ""
        return operations.WriteOperation(route, request, queue, self.limits, target)

    def try_now(self) -> None:
        """No pause or open breaker stands in the way: a person has asked, or Cortex is new or about to stop."""
        self._breakers.reset()
        for queue in self.queues:
            for record in queue.ledger.troubles.values():
                record.try_now()
            queue.wake()

    def feed_leftovers(self, not_before: float, outdated_up_to: int) -> None:
        """At the start: the rows are what counts, and a kill may have kept their latest news from the feed.

        In an older copy of the journal, though, rows up to `outdated_up_to` have since been dealt with.
        """
        for store, seq, entry_id, at in self.file.unnumbered_at_start():
            if seq > outdated_up_to:
                self.feed.acknowledge(Store(store), seq, entry_id, min(max(at, not_before), time.time()))
        for queue in self.queues:
            queue.forget([seq for seq in queue.ledger.queue if seq <= outdated_up_to] if outdated_up_to else [])
            if rejected := queue.ledger.having(WriteState.REJECTED):
                self.feed.withdraw(queue.store, rejected)
            self.feed.release(self.file.seqs_at_start(queue.store, "delivered"))

    async def run(self, recovery: Recovery) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.file.run())
            while await self._watch.until(lambda: self._serving.replay_pool):
                if pool := self._serving.replay_pool:
                    await self._serve(pool, recovery)

    async def drain(self, pool: Pool, timeout: float) -> None:
        """Waits for the queues to be delivered, or to prove that they cannot be."""

        def is_through() -> bool:
            return all(queue.stalled or queue.has_delivered(self.file.next_seq) for queue in self.queues)

        self.try_now()
        await self._watch.until(lambda: pool.closed.is_set() or is_through(), timeout)
        if self.memories.ready and self.memories.capacity.may_have_evicted:  # Or the next would be given evicted ones.
            await self.memories.sweep(pool)

    async def _serve(self, pool: Pool, recovery: Recovery) -> None:
        resent: list[int] = []
        async with asyncio.TaskGroup() as tasks:
            upkeep = [tasks.create_task(self._note_catching_up(pool, self.pending - self.triples.to_resend, resent))]
            for queue, replayer in zip(self.queues, self._replayers, strict=True):
                upkeep.append(tasks.create_task(self._keep_up(queue, pool, recovery, resent)))
                tasks.create_task(replayer.run(pool))
            await pool.closed.wait()
            for task in upkeep:
                task.cancel()
            for queue in self.queues:
                queue.detach()
            self._watch.notify()

    async def _keep_up(self, queue: WriteQueue, pool: Pool, recovery: Recovery, resent: list[int]) -> None:
        failures = 0
        while not queue.ready:
            queue.stalled = False
            try:
                resent.append(await recovery.recover(queue.store, pool))
            except (Failure, JournalError) as failure:
                await pool.is_dead()  # If it is, this task is cancelled and there is nothing to report.
                log.warning("cannot tell what Cortex has lost", store=queue.store.value, error=str(failure))
                queue.stalled = True
                self._watch.notify()
                await self._watch.until(lambda: not queue.stalled, doubling(0.1, failures, LONGEST_PAUSE))
                failures += 1
            else:
                queue.ready = True
                queue.wake()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(queue.tend(pool))
            await recovery.tend(queue.store, pool)

    async def _note_catching_up(self, pool: Pool, queued: int, resent: list[int]) -> None:
        place, rejected = self.file.next_seq, self.rejected
        await self._watch.until(
            lambda: all(queue.has_delivered(max(place, queue.last_resent + 1)) for queue in self.queues)
        )
        self.recovered.update(resent=sum(resent), delivered=max(0, queued), refused=max(0, self.rejected - rejected))
        self.caught_up_with = pool
        self._watch.notify()
