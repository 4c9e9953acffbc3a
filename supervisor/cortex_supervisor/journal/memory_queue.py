"""The queue for memories. It also keeps track of which ones Cortex holds, and of how near its limits it is."""

import asyncio
import math
import time
from collections.abc import Sequence, Set

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.memories import DEFAULT_MAX_BYTES, DEFAULT_MAX_ENTRIES
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.routes import Kind, Store, id_in
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.entry_queue import EntryQueue
from cortex_supervisor.journal.feed import Feed
from cortex_supervisor.journal.file import JournalFile
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.capacity import Capacity
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.contents import Listed, list_memories, read_memory_stats
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import Watch

SWEEP_SECONDS = 2.0
ONE_LANE_SWEEP_SECONDS = 30.0
_SWEEP_SHARE = 1 / 20


class MemoryQueue(EntryQueue):
    store = Store.MEMORIES

    def __init__(self, file: JournalFile, feed: Feed, watch: Watch, aliases: Aliases, current: Current) -> None:
        super().__init__(file, feed, watch, aliases)
        self.capacity = Capacity(DEFAULT_MAX_ENTRIES, DEFAULT_MAX_BYTES)
        self.strangers: list[Listed] = []
        """Found in Cortex and of no write that we know, until the archive has taken them."""
        self._current = current
        self._changed = False

    async def prepare(self, page: Sequence[Write]) -> None:
        # One sync for the whole page, instead of one each. They still go one by one, so they land in this order.
        if not self._must_look:  # Or after a kill, that memory could be taken for one of these.
            await self._mark([write for write in page if write.route.kind is Kind.REMEMBER])

    async def transmit(self, write: Write, sender: Sender) -> Answer:
        # Room that this makes would hide an eviction, and the next start would bring back the wrong memories.
        if write.route.kind is Kind.FORGET and self.capacity.may_have_evicted:
            async with sender.preparing():
                await self.sweep(sender.pool)
        return await super().transmit(write, sender)

    def delivered(self, writes: Sequence[Write], pool: Pool) -> None:
        super().delivered(writes, pool)
        self._changed = True
        if forgotten := [w.id or id_in(w.route, w.request) for w in writes if w.route.kind is Kind.FORGET]:
            self.file.drop_known_memories(forgotten)

    async def measure(self, pool: Pool) -> int:
        """Learns a new Cortex's limits, and says how many memories it holds."""
        stats, ours = await read_memory_stats(pool), self._current.settings.supervisor.memories
        # It does not tell its limit on bytes, but the two limits come from the same place.
        has_its_own = stats.capacity == DEFAULT_MAX_ENTRIES != ours.max_entries
        self.capacity = Capacity(stats.capacity, DEFAULT_MAX_BYTES if has_its_own else ours.max_bytes)
        self.capacity.observe(stats.held, stats.bytes)
        return stats.held

    async def begin_with(self, archived: Set[str], strangers: Set[str], pool: Pool) -> None:
        """A new Cortex has loaded exactly these. A `remember` in doubt may be among the strangers."""
        known = await self.file.known_memories()
        self._update_known(known, archived | (known & strangers if self._must_look else strangers))
        await self.settle_doubts(pool)

    async def look(self, pool: Pool) -> list[Listed]:
        """Lists them all, which takes a second for each 50,000."""
        async with self._one_at_a_time:
            if self._must_look:
                await self._look(pool)
            known, memories = await self.file.known_memories(), await list_memories(pool)
            if not self._must_look:
                self._update_known(known, {memory.id for memory in memories})
            return memories

    async def tend(self, pool: Pool) -> None:
        took = 0.0
        while True:
            await self.watch.until(lambda: self._changed)
            await asyncio.sleep(
                max(SWEEP_SECONDS if pool.lanes.count > 1 else ONE_LANE_SWEEP_SECONDS, took / _SWEEP_SHARE)
            )
            started = time.monotonic()
            await self.sweep(pool)
            took = time.monotonic() - started

    async def sweep(self, pool: Pool) -> None:
        """Notices evictions. It lists the memories only if Cortex was out of room, and holds fewer than we think."""
        try:
            async with self._one_at_a_time:
                self._changed, was_out_of_room = False, self.capacity.may_have_evicted
                stats = await read_memory_stats(pool)
                if was_out_of_room and stats.held != await self.file.count_known_memories():
                    await self._look(pool)
                    self.capacity.has_evicted = True
                self.capacity.observe(stats.held, stats.bytes)
        except (Failure, JournalError):
            self._changed = True  # Or an eviction would go unnoticed until the next write.

    def _landed(self, write: Write, new_id: str, pool: Pool) -> None:
        super()._landed(write, new_id, pool)
        self.file.add_known_memories([new_id])
        self.capacity.add(len(write.request.body))

    def _update_known(self, known: Set[str], held: Set[str]) -> None:
        if known != held:
            self.file.drop_known_memories(known - held)
            self.file.add_known_memories(held - known)

    async def _find(self, in_doubt: list[Write], pool: Pool) -> dict[Write, str]:
        known = await self.file.known_memories()
        memories = await list_memories(pool)
        newcomers, found = [memory for memory in memories if memory.id not in known], {}
        for write in in_doubt:
            if match := next((memory for memory in newcomers if _could_be(write, memory)), None):
                newcomers.remove(match)
                found[write] = match.id
        self._update_known(known, {memory.id for memory in memories})
        self.strangers += [] if pool.is_foreign else newcomers
        return found


def _could_be(write: Write, memory: Listed) -> bool:
    """Only a new id shows that a write landed. This rules out a newcomer that went round the proxy."""
    try:
        sent = bodies.read(bodies.MEMORY, write.request.content_type, write.request.body)
    except bodies.InvalidBody:
        return False
    return bool(sent["entry_type"] == memory.entry["entry_type"]) and _alike(sent["data"], memory.entry["data"])


def _alike(sent: object, listed: object) -> bool:
    """Equal, but for the last digits of numbers, which Cortex rewrites."""
    if isinstance(sent, dict) and isinstance(listed, dict):
        return sent.keys() == listed.keys() and all(_alike(sent[key], listed[key]) for key in sent)
    if isinstance(sent, list) and isinstance(listed, list):
        return len(sent) == len(listed) and all(map(_alike, sent, listed))
    if isinstance(sent, float) and isinstance(listed, int | float):
        return math.isclose(sent, listed, rel_tol=1e-12, abs_tol=1e-300)
    return sent == listed
