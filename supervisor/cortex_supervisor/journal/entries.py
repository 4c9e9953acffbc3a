"""What the queues for memories and proofs share: Cortex invents each id, and a repeated create makes a second entry.

So one create is sent at a time, and it is marked on disk first. If its outcome is lost, it has landed only if Cortex
lists an entry that we did not know.
"""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack

from cortex_supervisor.cortex.messages import JSON_HEADER, Answer, Request
from cortex_supervisor.cortex.outcomes import is_fault, new_id_in
from cortex_supervisor.cortex.receipts import first_answer
from cortex_supervisor.cortex.routes import Kind, id_in, lookup, with_id
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.database import Database
from cortex_supervisor.journal.queue import WriteQueue
from cortex_supervisor.journal.states import IN_DOUBT, Event, State
from cortex_supervisor.journal.write import Write
from cortex_supervisor.upstream.connection import Cut, Failure, Unsent
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import Changes

_ALL_BYTES = 2**62
_OUR_HEADERS = b"host: localhost\r\nx-cortex-client: cortex-supervisor\r\n" + JSON_HEADER
_DELETES = (Kind.FORGET, Kind.DELETE_PROOF)


class EntryQueue(WriteQueue):
    def __init__(self, database: Database, changes: Changes, aliases: Aliases) -> None:
        super().__init__(database, changes)
        self.aliases = aliases
        self._one_at_a_time = asyncio.Lock()
        self._named_meanwhile: set[str] = set()
        self._must_look = bool(self.ledger.having(*IN_DOUBT))
        """Cortex may hold an entry that we do not know, even of a write that has since been given up."""

    @abstractmethod
    async def _find(self, in_doubt: list[Write], pool: Pool) -> dict[Write, str]:
        """The ids of those that have landed."""

    def join(self, write: Write) -> None:
        super().join(write)
        if not self.ready:
            self._named_meanwhile.add(write.id)

    async def settle_doubts(self, pool: Pool) -> None:
        async with self._one_at_a_time:
            if self._must_look:
                await self._look(pool)

    async def come_to_rest(self) -> None:
        """A listing from a Cortex that has died may yet show that a create had landed there."""
        async with self._one_at_a_time:
            pass

    async def ids_in_rows(self, *, creates_only: bool = False) -> set[str]:
        """The entries that the writes which Cortex has not taken would make or delete."""
        await self.database.settle_if_possible()
        rows = await self.database.kinds_and_ids([*self.ledger.queue, *self.ledger.having(State.REJECTED)])
        return {self.aliases.latest(each) for _, kind, each in rows if not (creates_only and kind in _DELETES)}

    async def withdraw_repairs(self, back: Collection[str]) -> None:
        """Cortex holds these archived entries again, so a repair that still waits would make twins of them."""
        await self.database.settle_if_possible()
        rows = await self.database.kinds_and_ids(list(self.ledger.queue))
        needless = [seq for seq, kind, each in rows if kind not in _DELETES and each in back]
        self.drop([seq for seq in needless if self.is_queued(seq)])

    async def repair(
        self, creates: Mapping[str, tuple[str, str]], deletes: Collection[str], path: str
    ) -> tuple[int, int]:
        """Queues writes of our own, but for entries that a write already names. Says how many of each.

        `creates` has a target and a body for each id, which becomes an alias of the new one.
        """
        self._named_meanwhile = {write.id for write in self._clients.values()}
        named = await self.ids_in_rows() | self._named_meanwhile if creates else set()
        wanted = [each for each in creates if each not in named]
        for each in wanted:
            target, body = creates[each]
            self._add(Request("POST", target, _OUR_HEADERS, body.encode()), each, State.QUEUED)
        for each in deletes:  # With no id of its own, since this may be an alias of an entry that must stay.
            self._add(Request("DELETE", f"{path}/{each}", _OUR_HEADERS), "", State.QUEUED)
        if wanted or deletes:
            self.last_resent = self.database.next_seq - 1
        return len(wanted), len(deletes)

    def clear(self, seqs: Sequence[int]) -> None:
        """Earlier attempts of these writes did not land, or are to be disregarded."""
        self.ledger.apply(Event.CLEAR, [seq for seq in seqs if self.ledger[seq] in IN_DOUBT])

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
            if not self.ledger.allows(Event.DROP, write.seq):  # It has been found.
                return first_answer(write.route, write.request, write.id)
            return await self._create(write, sender)

    def delivered(self, writes: Sequence[Write], pool: Pool) -> None:
        for write in writes:
            if self._deliver([write]):
                self.database.set_delivered(write)
                self._save([write.seq])  # No route saves these, and the archive puts back what Cortex loses.

    def archived(self, writes: Sequence[Write]) -> None:
        super().archived(writes)
        self.aliases.drop({write.id for write in writes if write.route.kind in _DELETES})

    def _add(self, request: Request, entry_id: str, state: State) -> Write:
        write = Write(self.database.take_seq(), lookup(request.method, request.path), request, entry_id)
        self.database.insert(write)
        self.ledger.restore(state, [write.seq])
        return write

    async def _create(self, write: Write, sender: Sender) -> Answer:
        await self._mark([write])
        write.sent_at = time.time()
        self._must_look = True
        if self.ledger.allows(Event.DOUBT, write.seq):
            self.ledger.apply(Event.DOUBT, [write.seq])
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
        if stored := [write.seq for write in unmarked if self.ledger[write.seq] is not State.ARRIVED]:
            self.database.mark(stored, now)
            await self.database.settle()
        for write in unmarked:
            write.sent_at = now
            await self.put_on_disk(write)

    def _landed(self, write: Write, new_id: str, pool: Pool) -> None:
        if write.seq not in self._clients:  # Its client already has an id.
            self.aliases.rename(write.id, new_id)
        write.id = new_id
        self.delivered([write], pool)

    async def _look(self, pool: Pool) -> None:
        """Settles every create in doubt. Call it with `_one_at_a_time` held."""
        still_in_flight = bool(self._late)
        await self.database.settle()
        stored = await self.database.load(self.ledger.having(*IN_DOUBT), _ALL_BYTES)
        in_doubt = [self._clients.get(write.seq, write) for write in stored]
        for write, new_id in (await self._find(in_doubt, pool)).items():
            self._landed(write, new_id, pool)
        self._must_look = still_in_flight
        if not still_in_flight:
            self.clear([write.seq for write in in_doubt])
        self.changes.notify()
