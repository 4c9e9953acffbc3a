"""What the queues for memories and proofs share: Cortex invents each id, and a repeated create makes a second entry.

So one create is sent at a time, and it is marked on disk first. If its outcome is lost, it has landed only if Cortex
lists an entry that we did not know.
"""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.outcomes import is_fault, new_id_in
from cortex_supervisor.cortex.receipts import first_answer
from cortex_supervisor.cortex.routes import Kind, id_in, lookup, with_id
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.feed import Feed
from cortex_supervisor.journal.file import JournalFile
from cortex_supervisor.journal.queue import WriteQueue
from cortex_supervisor.journal.states import IN_DOUBT, WriteEvent, WriteState
from cortex_supervisor.journal.write import REPAIR_HEADERS, Write
from cortex_supervisor.upstream.connection import Cut, Failure, Unsent
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import Watch

_ALL_BYTES = 2**62
_DELETES = (Kind.FORGET, Kind.DELETE_PROOF)


class EntryQueue(WriteQueue):
    def __init__(self, file: JournalFile, feed: Feed, watch: Watch, aliases: Aliases) -> None:
        super().__init__(file, feed, watch)
        self.aliases = aliases
        self._one_at_a_time = asyncio.Lock()
        self._must_look = bool(self.ledger.having(*IN_DOUBT))
        """Cortex may hold an entry that we do not know, even of a write that has since been given up."""
        self._held_back: dict[str, tuple[str, str]] = {}
        """Repairs of lost entries that a client is waiting to delete. Each goes ahead if that delete fails."""

    @abstractmethod
    async def _find(self, in_doubt: list[Write], pool: Pool) -> dict[Write, str]:
        """The ids of those that have landed."""

    @property
    def at_risk(self) -> int:
        """How many writes Cortex has taken since it last had them all on disk. A crash may cost it that many."""
        return self.file.counters[f"unsaved_{self.store}"]

    @at_risk.setter
    def at_risk(self, writes: int) -> None:
        if writes != self.at_risk:
            self.file.set_counter(f"unsaved_{self.store}", writes)

    async def settle_doubts(self, pool: Pool) -> None:
        async with self._one_at_a_time:
            if self._must_look:
                await self._look(pool)

    async def come_to_rest(self) -> None:
        """Waits for a look-up of creates in doubt, whose answer can arrive after Cortex has died."""
        async with self._one_at_a_time:
            pass

    async def ids_in_rows(self, *, creates_only: bool = False) -> set[str]:
        """The entries that the writes which Cortex has not taken would make or delete."""
        await self.file.settle_if_possible()
        rows = await self.file.kinds_and_ids([*self.ledger.queue, *self.ledger.having(WriteState.REJECTED)])
        return {self.aliases.latest(each) for _, kind, each in rows if not (creates_only and kind in _DELETES)}

    async def withdraw_repairs(self, back: Collection[str]) -> None:
        """Cortex holds these archived entries again, so a repair that still waits would make twins of them."""
        await self.file.settle_if_possible()
        rows = await self.file.kinds_and_ids(list(self.ledger.queue))
        needless = [seq for seq, kind, each in rows if kind not in _DELETES and each in back]
        self.drop([seq for seq in needless if self.is_queued(seq)])

    async def repair(
        self, creates: Mapping[str, tuple[str, str]], deletes: Collection[str], path: str
    ) -> tuple[int, int]:
        """Queues writes of our own, but for entries that a write already names. Says how many of each.

        `creates` has a target and a body for each id, which becomes an alias of the new one.
        """
        # They take their places before the wait below, so that a delete which comes meanwhile is sent after them.
        adds = [self._repair("POST", target, body, each) for each, (target, body) in creates.items()]
        waiting = {write.id for write in self._clients.values() if not self.is_queued(write.seq)}
        self._held_back = {each: creates[each] for each in waiting & creates.keys()}
        in_rows = await self.ids_in_rows() if adds else set()
        adds = [write for write in adds if write.id not in waiting and write.id not in in_rows]
        # A delete has no id of its own, since the one in its target may be an alias of an entry that must stay.
        self._queue_repairs(adds + [self._repair("DELETE", f"{path}/{each}") for each in deletes])
        return len(adds), len(deletes)

    def leave(self, write: Write) -> None:
        super().leave(write)
        if self.is_queued(write.seq):
            self._held_back.pop(write.id, None)
        elif write.id in self._held_back and all(other.id != write.id for other in self._clients.values()):
            self._queue_repairs([self._repair("POST", *self._held_back.pop(write.id), write.id)])
            self.wake()

    def detach(self) -> None:
        super().detach()
        self._held_back = {}

    def clear(self, seqs: Sequence[int]) -> None:
        """Earlier attempts of these writes did not land, or are to be disregarded."""
        self.ledger.apply(WriteEvent.CLEAR, [seq for seq in seqs if self.ledger[seq] in IN_DOUBT])

    async def transmit(self, write: Write, sender: Sender) -> Answer:
        if write.route.repeatable:
            await self.put_on_disk(write)
            write.id = self.aliases.latest(write.id)
            renamed = write.id and write.id != id_in(write.route, write.request)
            request = with_id(write.route, write.request, write.id) if renamed else write.request
            return await self.send(write, request, sender)
        async with AsyncExitStack() as held:
            async with sender.preparing():
                await held.enter_async_context(self._one_at_a_time)
                if self._must_look:
                    try:
                        await self._look(sender.pool)
                    except Failure as failure:
                        raise Unsent(f"cannot list the {self.store}: {failure}") from failure
            if not self.ledger.allows(WriteEvent.DROP, write.seq):  # It has been found.
                return first_answer(write.route, write.request, write.id)
            return await self._create(write, sender)

    def delivered(self, writes: Sequence[Write], pool: Pool) -> None:
        for write in writes:
            if self._deliver([write], pool):
                self.file.set_delivered(write)
                self.at_risk += 1
                self._save([write.seq])  # No route saves these, and the archive puts back what Cortex loses.
                if write.route.kind in _DELETES:
                    self.aliases.drop({write.id})
                    self._held_back.pop(write.id, None)

    def _queue_repairs(self, writes: Sequence[Write]) -> None:
        for write in writes:
            self.file.insert(write)
            self.last_resent = write.seq
        self.ledger.apply(WriteEvent.SUBMIT, [write.seq for write in writes])

    def _repair(self, method: str, target: str, body: str = "", entry_id: str = "") -> Write:
        request = Request(method, target, REPAIR_HEADERS, body.encode())
        return Write(self.file.take_seq(), lookup(method, target), request, entry_id)

    async def _create(self, write: Write, sender: Sender) -> Answer:
        await self._mark([write])
        write.sent_at = time.time()
        self._must_look = True
        if self.ledger.allows(WriteEvent.DOUBT, write.seq):
            self.ledger.apply(WriteEvent.DOUBT, [write.seq])
        try:
            answer = await self.send(write, write.request, sender)
        except Unsent:
            self.clear([write.seq])
            self._must_look = False
            raise
        if answer.ok:
            if (new_id := new_id_in(write.route, answer)) is None:
                raise Cut("its answer names no id")
            self._landed(write, new_id, sender.pool)
        self._must_look = is_fault(write.route, answer)
        return answer

    async def _mark(self, writes: Sequence[Write]) -> None:
        now = time.time()
        unmarked = [write for write in writes if write.sent_at is None]
        if stored := [write.seq for write in unmarked if self.ledger[write.seq] is not WriteState.ARRIVED]:
            self.file.mark(stored, now)
            await self.file.settle()
        for write in unmarked:
            write.sent_at = now
            await self.put_on_disk(write)

    def _landed(self, write: Write, new_id: str, pool: Pool) -> None:
        if write.seq not in self._clients:  # Its client already has an id.
            self.aliases.rename(write.id, new_id)
            if not pool.is_foreign:
                self.feed.rename(self.store, write.id, new_id)
        write.id = new_id
        self.delivered([write], pool)

    async def _look(self, pool: Pool) -> None:
        """Settles every create in doubt. Call it with `_one_at_a_time` held."""
        still_in_flight = bool(self._late)
        await self.file.settle()
        stored = await self.file.load(self.ledger.having(*IN_DOUBT), _ALL_BYTES)
        in_doubt = [self._clients.get(write.seq, write) for write in stored]
        for write, new_id in (await self._find(in_doubt, pool)).items():
            self._landed(write, new_id, pool)
        self._must_look = still_in_flight
        if not still_in_flight:
            self.clear([write.seq for write in in_doubt])
        self.watch.notify()
