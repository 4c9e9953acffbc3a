"""The line for memories. No route saves them, so the journal keeps every live one and looks at what Cortex lists.

Cortex invents each id, and a repeated `remember` makes a second memory. So one is in flight at a time, it is marked on
disk before it is sent, and if its outcome is lost it has landed only if Cortex lists an id that we did not know.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.connection import Cut, Failure, Unsent
from cortex_supervisor.cortex.contents import Listed, list_memories
from cortex_supervisor.cortex.link import Link
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.outcomes import is_fault
from cortex_supervisor.cortex.receipts import first_answer
from cortex_supervisor.cortex.routes import Kind, Store, id_in, with_id
from cortex_supervisor.cortex.snapshot import restorable_ids
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.database import ANY_OF, Database, listing
from cortex_supervisor.journal.line import Line, Sender
from cortex_supervisor.journal.write import COLUMNS, Write
from cortex_supervisor.layout import Layout
from cortex_supervisor.waiting import Changes

MOST_ENTRIES = 500
MOST_BYTES = 1024 * 1024
SWEEP_SECONDS = 2.0
ONE_LANE_SWEEP_SECONDS = 30.0

_LIVE_SET = "kind = 'remember' AND state = 'delivered'"
_TOMBSTONES = "kind = 'forget' AND state = 'delivered'"


class MemoryLine(Line):
    store = Store.MEMORIES

    def __init__(self, database: Database, changes: Changes, aliases: Aliases, layout: Layout) -> None:
        super().__init__(database, changes)
        self.full = False
        self._aliases = aliases
        self._layout = layout
        self._known = {known for (known,) in database.read_now("SELECT id FROM known_memories")}
        self._seen: set[str] = set()
        """What the present Cortex has held. If it stops listing one of these, that is no loss from a crash."""
        self._gone: set[str] = set()
        marked = f"SELECT {COLUMNS} FROM writes WHERE kind = 'remember' AND state = 'pending' AND sent_at IS NOT NULL"
        self._marked = {write.seq: write for write in map(Write.from_row, database.read_now(marked))}
        self._in_doubt = set(self._marked)
        """Those of the marked that may really have been sent."""
        self._outcome_lost = False
        self._changed = False
        self._one_at_a_time = asyncio.Lock()

    def clash(self, one: Write, other: Write) -> bool:
        return one.route.kind is other.route.kind is Kind.REMEMBER

    def depend(self, earlier: Write, later: Write) -> bool:
        return self._aliases.latest(earlier.id) == self._aliases.latest(later.id)

    def disregard_earlier_attempts(self, write: Write) -> None:
        self._in_doubt.discard(write.seq)

    def abandon(self, seq: int) -> None:
        super().abandon(seq)
        self._marked.pop(seq, None)
        self._in_doubt.discard(seq)

    async def prepare(self, writes: Sequence[Write]) -> None:
        # One sync for the whole page, instead of one each. They still go one by one, so they land in this order.
        waiting = [write for write in writes if write.route.kind is Kind.REMEMBER and write.seq in self.backlog]
        if not self._outcome_lost:  # Or after a kill, that write's memory could be taken for one of these.
            await self._mark(waiting)

    async def transmit(self, write: Write, sender: Sender, request: Request | None = None) -> Answer:
        if write.route.kind is Kind.FORGET:
            write.id = self._aliases.latest(write.id)
            renamed = write.id != id_in(write.route, write.request)
            forget = with_id(write.route, write.request, write.id) if renamed else write.request
            return await super().transmit(write, sender, forget)
        if write.seq in self._marked:
            self._marked[write.seq] = write
        async with self._one_at_a_time:
            if self._outcome_lost:
                try:
                    await self._look(sender.link)
                except Failure as failure:
                    raise Unsent(f"cannot list the memories: {failure}") from failure
            if write.done:
                return first_answer(write.route, write.request, write.id)
            return await self._remember(write, sender)

    def delivered(self, write: Write, link: Link) -> None:
        self._changed = True
        if write.route.kind is Kind.FORGET:
            self.backlog.discard(write.seq)
            self._seen.discard(write.id)
            self._gone.add(write.id)
            self.database.note(f"DELETE FROM writes WHERE id = ? AND id != '' AND {_LIVE_SET}", write.id)
            self.database.note("UPDATE writes SET state = 'delivered', id = ? WHERE seq = ?", write.id, write.seq)

    async def recover(self, link: Link) -> int:
        async with self._one_at_a_time:
            self._seen = set()
            listed = listing(await self._look(link))
        self._changed = True
        if not link.recoverable:  # It may not even hold the same data.
            return 0
        await self.database.settle()
        wrong = f"({_LIVE_SET} AND id NOT IN {ANY_OF}) OR ({_TOMBSTONES} AND id IN {ANY_OF})"
        seqs = [seq for (seq,) in await self.database.read(f"SELECT seq FROM writes WHERE {wrong}", listed, listed)]
        if seqs:
            self.database.note(f"UPDATE writes SET state = 'pending' WHERE seq IN {ANY_OF}", listing(seqs))
        for seq in seqs:
            self.backlog.add(seq)
        return len(seqs)

    async def tend(self, link: Link) -> None:
        while True:
            await self.changes.until(lambda: self._changed)
            await asyncio.sleep(SWEEP_SECONDS if link.lanes.count > 1 else ONE_LANE_SWEEP_SECONDS)
            with suppress(Failure):
                await self.sweep(link)

    async def sweep(self, link: Link) -> None:
        """Drops the rows of evicted memories, and whatever only mattered for memories that cannot come back."""
        async with self._one_at_a_time:
            listed = await self._look(link)
            self._changed = False
            restorable = await asyncio.to_thread(restorable_ids, self._layout)
            if restorable is not None:
                self._known &= listed | restorable
                kept = listing(listed | restorable)
                self.database.note(f"DELETE FROM known_memories WHERE id NOT IN {ANY_OF}", kept)
                self.database.note(f"DELETE FROM writes WHERE {_TOMBSTONES} AND id NOT IN {ANY_OF}", kept)
        if not self.backlog and all(write.route.kind is Kind.REMEMBER for write in self.live.values()):
            self._aliases.drop(self._gone)
            self._gone.clear()

    async def _remember(self, write: Write, sender: Sender) -> Answer:
        if write.seq not in self._marked:
            await self._mark([write])
        self._outcome_lost = True
        self._in_doubt.add(write.seq)
        try:
            answer = await super().transmit(write, sender)
        except Unsent:
            self._in_doubt.discard(write.seq)
            self._outcome_lost = False
            raise
        if answer.ok:
            if not isinstance(new_id := answer.fields().get("id"), str):
                raise Cut("its answer names no id")
            self._landed(write, new_id, sender.link)
        self._outcome_lost = is_fault(write.route, answer)
        return answer

    async def _mark(self, writes: Sequence[Write]) -> None:
        now = time.time()
        for write in writes:
            write.sent_at = now
            if not write.stored:
                await self.database.append(write)
                self._marked[write.seq] = write
        if unmarked := [write for write in writes if write.seq not in self._marked]:
            seqs = listing(write.seq for write in unmarked)
            self.database.note(f"UPDATE writes SET sent_at = ? WHERE seq IN {ANY_OF}", now, seqs)
            await self.database.settle()
            still_wanted = [write for write in unmarked if write.seq in self.backlog or write.seq in self.live]
            self._marked.update({write.seq: write for write in still_wanted})

    def _landed(self, write: Write, new_id: str, link: Link) -> None:
        if write.seq not in self.live:  # Its client already has an id.
            self._aliases.rename(write.id, new_id)
        write.id, write.done = new_id, True
        self.abandon(write.seq)
        self._seen.add(new_id)
        self._learn({new_id})
        if link.recoverable:
            update = "UPDATE writes SET state = 'delivered', id = ?, sent_at = NULL WHERE seq = ?"
            self.database.note(update, new_id, write.seq)
        else:
            self.database.remove([write.seq])

    def _learn(self, ids: set[str]) -> None:
        if new := ids - self._known:
            self._known |= new
            self.database.note("INSERT OR IGNORE INTO known_memories SELECT value FROM json_each(?)", listing(new))

    async def _look(self, link: Link) -> set[str]:
        """Settles every `remember` in doubt and notices evictions. Call it with none in flight."""
        still_in_flight = bool(self._late)
        memories = await list_memories(link)
        newcomers = [memory for memory in memories if memory.id not in self._known]
        for seq in sorted(self._in_doubt & self._marked.keys()):
            if match := next((memory for memory in newcomers if _could_be(self._marked[seq], memory)), None):
                newcomers.remove(match)
                self._landed(self._marked[seq], match.id, link)
        listed = {memory.id for memory in memories}
        self._learn(listed)
        self._outcome_lost = still_in_flight
        if not still_in_flight:
            self._in_doubt.clear()
        evicted, self._seen = self._seen - listed, set(listed)
        if evicted:
            self._gone |= evicted
            self.database.note(f"DELETE FROM writes WHERE {_LIVE_SET} AND id IN {ANY_OF}", listing(evicted))
        self.full = len(listed) >= MOST_ENTRIES or (bool(evicted or self.full) and await _is_short_of_bytes(link))
        self.changes.notify()
        return listed


async def _is_short_of_bytes(link: Link) -> bool:
    used = (await link.ask("GET", "memory/stats")).fields().get("total_memory_bytes")
    return isinstance(used, int) and used >= MOST_BYTES // 2


def _could_be(write: Write, memory: Listed) -> bool:
    """Only a new id shows that a write landed. This rules out a newcomer that went round the proxy."""
    try:
        sent = bodies.read(bodies.MEMORY, write.request.content_type, write.request.body)
    except bodies.Refused:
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
