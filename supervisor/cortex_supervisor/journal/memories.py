"""The queue for memories. No route saves them, so the journal keeps every live one and looks at what Cortex lists."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.routes import Kind, Store
from cortex_supervisor.cortex.snapshot import restorable_ids
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.database import Database
from cortex_supervisor.journal.entries import EntryQueue
from cortex_supervisor.journal.states import Event
from cortex_supervisor.journal.write import Write
from cortex_supervisor.layout import Layout
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.contents import Listed, list_memories
from cortex_supervisor.upstream.pool import Pool
from cortex_supervisor.waiting import Changes

MOST_ENTRIES = 500
MOST_BYTES = 1024 * 1024
SWEEP_SECONDS = 2.0
ONE_LANE_SWEEP_SECONDS = 30.0


class MemoryQueue(EntryQueue):
    store = Store.MEMORIES

    def __init__(self, database: Database, changes: Changes, aliases: Aliases, layout: Layout) -> None:
        super().__init__(database, changes, aliases)
        self.full = False
        self._layout = layout
        self._known = database.known_memories_at_start()
        self._held: set[str] = set()
        """By the present Cortex. If it stops listing one of these, that is no loss from a crash."""
        self._gone: set[str] = set()
        self._changed = False

    async def prepare(self, page: Sequence[Write]) -> None:
        # One sync for the whole page, instead of one each. They still go one by one, so they land in this order.
        if not self._must_look:  # Or after a kill, that memory could be taken for one of these.
            await self._mark([write for write in page if write.route.kind is Kind.REMEMBER])

    def delivered(self, writes: Sequence[Write], pool: Pool) -> None:
        super().delivered(writes, pool)
        self._changed = True
        for write in writes:
            if write.route.kind is Kind.FORGET:
                self._held.discard(write.id)
                self._gone.add(write.id)
            elif not pool.recoverable and self.ledger.allows(Event.SAVE, write.seq):
                self._remove(Event.SAVE, [write.seq])

    async def recover(self, pool: Pool) -> int:
        async with self._one_at_a_time:
            self._held = set()
            await self._look(pool)
            self._changed = True
            rows = await self._prune()
        if not pool.recoverable:  # It may not even hold the same data.
            return 0
        return self._lose([seq for seq, kind, entry in rows if (entry in self._held) == (kind == Kind.FORGET)])

    async def tend(self, pool: Pool) -> None:
        while True:
            await self.changes.until(lambda: self._changed)
            await asyncio.sleep(SWEEP_SECONDS if pool.lanes.count > 1 else ONE_LANE_SWEEP_SECONDS)
            await self.sweep(pool)

    async def sweep(self, pool: Pool) -> None:
        """Drops the rows of evicted memories, and whatever only mattered for memories that cannot come back."""
        with suppress(Failure, JournalError):
            async with self._one_at_a_time:
                await self._look(pool)
                self._changed = False
                listed, rows = set(self._held), await self._prune()
                if (restorable := await asyncio.to_thread(restorable_ids, self._layout)) is not None:
                    kept = listed | restorable
                    self.database.drop_known_memories(self._known - kept)
                    self._known &= kept
                    self._remove(Event.SAVE, [seq for seq, kind, id in rows if kind == Kind.FORGET and id not in kept])
            if not self.ledger.queue and all(write.route.kind is Kind.REMEMBER for write in self._clients.values()):
                self.aliases.drop(self._gone)
                self._gone.clear()

    async def _prune(self) -> list[tuple[int, str, str]]:
        """Removes the rows of forgotten and evicted memories, and returns the rest."""
        rows = await self._delivered_rows()
        self._gone |= {entry for _, kind, entry in rows if kind == Kind.FORGET}
        ended = {seq for seq, kind, entry in rows if kind == Kind.REMEMBER and entry in self._gone}
        self._remove(Event.SAVE, ended)
        return [row for row in rows if row[0] not in ended]

    def _landed(self, write: Write, new_id: str, pool: Pool) -> None:
        super()._landed(write, new_id, pool)
        self._held.add(new_id)
        self._learn({new_id})

    def _learn(self, ids: set[str]) -> None:
        if new := ids - self._known:
            self._known |= new
            self.database.add_known_memories(new)

    async def _find(self, in_doubt: list[Write], pool: Pool) -> dict[Write, str]:
        memories = await list_memories(pool)
        listed = {memory.id for memory in memories}
        evicted = self._held - listed
        self.full = len(listed) >= MOST_ENTRIES or (bool(evicted or self.full) and await _is_short_of_bytes(pool))
        newcomers, found = [memory for memory in memories if memory.id not in self._known], {}
        for write in in_doubt:
            if match := next((memory for memory in newcomers if _could_be(write, memory)), None):
                newcomers.remove(match)
                found[write] = match.id
        self._learn(listed)
        self._gone |= evicted
        self._held = listed
        return found


async def _is_short_of_bytes(pool: Pool) -> bool:
    used = (await pool.ask("GET", "memory/stats")).fields().get("total_memory_bytes")
    return isinstance(used, int) and used >= MOST_BYTES // 2


def _could_be(write: Write, memory: Listed) -> bool:
    """Only a new id shows that a write landed. This rules out a newcomer that went round the proxy."""
    try:
        sent = bodies.read(bodies.MEMORY, write.request.content_type, write.request.body)
    except bodies.InvalidBody:
        return False
    return bool(sent["entry_type"] == memory.entry_type) and _alike(sent["data"], memory.data)


def _alike(sent: object, listed: object) -> bool:
    """Equal, but for the last digits of numbers, which Cortex rewrites."""
    if isinstance(sent, dict) and isinstance(listed, dict):
        return sent.keys() == listed.keys() and all(_alike(sent[key], listed[key]) for key in sent)
    if isinstance(sent, list) and isinstance(listed, list):
        return len(sent) == len(listed) and all(map(_alike, sent, listed))
    if isinstance(sent, float) and isinstance(listed, int | float):
        return math.isclose(sent, listed, rel_tol=1e-12, abs_tol=1e-300)
    return sent == listed
