"""A client's request, as the journal sees it: when it may go, and what is recorded around it."""

import asyncio
import secrets
from collections.abc import Awaitable
from contextlib import suppress

from cortex_supervisor.cortex.connection import Cut, Failure
from cortex_supervisor.cortex.link import Link
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.receipts import first_answer, receipt
from cortex_supervisor.cortex.routes import Kind, Route
from cortex_supervisor.journal.database import Database, JournalError
from cortex_supervisor.journal.line import Line, Sender
from cortex_supervisor.journal.memories import MemoryLine
from cortex_supervisor.journal.proofs import Proofs
from cortex_supervisor.journal.room import Room
from cortex_supervisor.journal.triples import TripleLine
from cortex_supervisor.journal.write import LARGEST_PARSED_INLINE, Write
from cortex_supervisor.policy.delivery import Record


class Ticket:
    """For a request that stores nothing. It waits for the writes acknowledged before it, so that it sees them."""

    may_go_early = True
    can_be_settled = False
    """Whether we can find out, after our child's death, if the request had landed."""

    def __init__(self, route: Route, request: Request, behind: Line | Proofs | None, place: int) -> None:
        self.route = route
        self.request = request
        self._behind = behind
        self._place = place

    def is_turn(self, link: Link) -> bool:
        return self._behind is None or self._behind.has_delivered(link, self._place)

    @property
    def is_stuck(self) -> bool:
        return self._behind is not None and self._behind.stalled

    def send(self, sender: Sender) -> Awaitable[Answer]:
        return sender.send(self.request)

    async def answered(self, answer: Answer, link: Link) -> Answer:
        """Cortex has done or refused it, and the client is about to be told."""
        return answer

    async def queue(self, deaths: int) -> Answer | None:
        """Takes the request over from its client, if it is of a kind that can wait."""
        return None

    async def give_up(self) -> None:
        """The client is about to get an error, so the request must never be replayed."""

    def close(self) -> None:
        """Called whatever happens."""


class ProofTicket(Ticket):
    def __init__(self, route: Route, request: Request, proofs: Proofs, database: Database) -> None:
        super().__init__(route, request, proofs, 0)
        self.may_go_early = route.kind is Kind.READ
        self._proofs = proofs
        self._database = database
        self._sent = request

    async def send(self, sender: Sender) -> Answer:
        if self.route.kind is not Kind.READ:
            self._database.check_writable()
        self._sent = self._proofs.with_latest_ids(self.route, self.request)
        return await sender.send(self._sent)

    async def answered(self, answer: Answer, link: Link) -> Answer:
        if answer.ok and self.route.kind is not Kind.READ:
            self._proofs.record(self.route, self._sent, answer, link)
            try:
                await self._database.settle()
            except JournalError as error:
                return Answer.error(
                    504, "OUTCOME_UNKNOWN", f"Cortex took it, but may yet lose it: {error}.", "unavailable"
                )
        return answer


class _InLine(Ticket):
    may_go_early = False

    def __init__(self, route: Route, request: Request, line: Line, entry_id: str = "") -> None:
        self._line = line
        self._write = Write(line.database.take_seq(), route, request, entry_id)
        super().__init__(route, request, line, self._write.seq)
        line.join(self._write)

    def is_turn(self, link: Link) -> bool:
        return self._line.is_turn_of(self._write, link)

    def close(self) -> None:
        self._line.leave(self._write)


class BarrierTicket(_InLine):
    """For a stored write that cannot be replayed. Cortex saves it, and all before it, before the client is told."""

    def __init__(self, route: Route, request: Request, line: TripleLine) -> None:
        super().__init__(route, request, line)
        self._triples = line

    async def send(self, sender: Sender) -> Answer:
        self._line.database.check_writable()
        answer = await self._line.transmit(self._write, sender)
        if answer.ok and sender.link.recoverable:
            try:
                await self._triples.flush(sender.link)
                await self._line.database.settle()
            except (Failure, JournalError) as failure:
                raise Cut(f"Cortex took it, but it could not be saved: {failure}") from failure
        return answer


class WriteTicket(_InLine):
    """For a write that is on disk before it is sent, and that can wait there for Cortex."""

    def __init__(self, route: Route, request: Request, line: Line, room: Room, id: str = "") -> None:
        super().__init__(route, request, line, id)
        self._room = room

    def send(self, sender: Sender) -> Awaitable[Answer]:
        if not self._write.stored:
            self._room.check()
        return self._line.transmit(self._write, sender)

    async def answered(self, answer: Answer, link: Link) -> Answer:
        if answer.ok:
            self._line.delivered(self._write, link)
        else:
            await self.give_up()
        return answer

    async def queue(self, deaths: int) -> Answer | None:
        write = self._write
        if len(self.request.body) > LARGEST_PARSED_INLINE:
            document = await asyncio.to_thread(receipt, self.route, self.request, write.id)
        else:
            document = receipt(self.route, self.request, write.id)
        if not write.stored:
            self._room.check()
            await self._line.database.append(write)
        if write.done:  # It was in doubt, and has been found meanwhile.
            await self._on_disk()
            return first_answer(self.route, self.request, write.id)
        self._room.check(already_on_disk=True)
        if deaths:
            self._line.records[write.seq] = Record(deaths=deaths)
        self._line.backlog.add(write.seq)
        self._line.hurry()
        return Answer.of(202, document, "queued")

    async def give_up(self) -> None:
        self._line.abandon(self._write.seq)
        if self._write.stored:
            self._line.database.remove([self._write.seq])
            await self._on_disk()

    async def _on_disk(self) -> None:
        with suppress(JournalError):  # The note is kept until the disk takes it, and the answer is true either way.
            await self._line.database.settle()


class RememberTicket(WriteTicket):
    can_be_settled = True

    def __init__(self, route: Route, request: Request, line: MemoryLine, room: Room) -> None:
        # Its client gets this id only if it is queued.
        super().__init__(route, request, line, room, secrets.token_hex(32))
        self._memories = line
        self._tried_on: Link | None = None

    async def send(self, sender: Sender) -> Answer:
        if self._tried_on is sender.link:  # A resend to the same Cortex: `retryUnsafeWrites`, or it never arrived.
            self._memories.disregard_earlier_attempts(self._write)
        self._tried_on = sender.link
        return await super().send(sender)

    async def answered(self, answer: Answer, link: Link) -> Answer:
        await super().answered(answer, link)
        await self._on_disk()
        return answer
