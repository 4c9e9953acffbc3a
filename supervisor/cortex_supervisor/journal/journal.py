"""The journal as the rest of the daemon uses it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from cortex_supervisor.cortex.connection import Failure
from cortex_supervisor.cortex.gate import Gate
from cortex_supervisor.cortex.link import Link
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import Kind, Route, Store, id_in
from cortex_supervisor.incidents import Incidents, counted
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.courier import Courier
from cortex_supervisor.journal.database import Database, JournalError
from cortex_supervisor.journal.line import Line
from cortex_supervisor.journal.memories import MemoryLine
from cortex_supervisor.journal.proofs import Proofs
from cortex_supervisor.journal.room import Room
from cortex_supervisor.journal.schema import open_database
from cortex_supervisor.journal.tickets import BarrierTicket, ProofTicket, RememberTicket, Ticket, WriteTicket
from cortex_supervisor.journal.triples import TripleLine
from cortex_supervisor.journal.write import Write
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.delivery import LONGEST_PAUSE
from cortex_supervisor.policy.retry import doubling
from cortex_supervisor.settings.current import Current

log = structlog.get_logger()


class Journal:
    def __init__(self, layout: Layout, current: Current, gate: Gate, incidents: Incidents) -> None:
        connection, set_aside = open_database(layout)
        if set_aside:
            incidents.record("journal", f"The journal was damaged and has been set aside as {set_aside}.", bad=True)
        self.database = database = Database(connection)
        self._aliases = Aliases(database)
        self.triples = TripleLine(database, gate.changes, current)
        self.memories = MemoryLine(database, gate.changes, self._aliases, layout)
        self.proofs = Proofs(database, gate.changes, self._aliases, self._reject)
        self.lines: dict[Store, Line] = {line.store: line for line in (self.triples, self.memories)}
        self._couriers = {store: Courier(line, gate, current, self._reject) for store, line in self.lines.items()}
        self.rejected = {seq for (seq,) in database.read_now("SELECT seq FROM writes WHERE state = 'rejected'")}
        self.room = Room(current, database, lambda: self.pending + len(self.rejected))
        self._gate = gate
        self._changes = gate.changes
        self._incidents = incidents
        self._link: Link | None = None
        self._proofs_to_check = False

    @property
    def pending(self) -> int:
        return len(self.triples.backlog) + len(self.memories.backlog)

    def ticket(self, route: Route, request: Request) -> Ticket:
        store, kind = route.store, route.kind
        if store is Store.PROOFS:
            return ProofTicket(route, request, self.proofs, self.database)
        if store is None:
            return Ticket(route, request, None, 0)
        line = self.lines[store]
        if kind is Kind.READ or kind is Kind.VOLATILE:
            return Ticket(route, request, line, self.database.next_seq)
        if kind is Kind.BARRIER:
            return BarrierTicket(route, request, self.triples)
        if kind is Kind.REMEMBER:
            return RememberTicket(route, request, self.memories, self.room)
        target = self._aliases.latest(id_in(route, request)) if kind is Kind.FORGET else ""
        return WriteTicket(route, request, line, self.room, target)

    def deliver_to(self, link: Link) -> None:
        """Until the link closes."""
        self._link = link
        self._changes.notify()

    def try_now(self) -> None:
        """A person has asked for it, so no pause or open breaker stands in the way."""
        self._gate.reset_breakers()
        for line in self.lines.values():
            line.hurry()

    def check_proofs_again(self) -> None:
        self._proofs_to_check = True
        self._changes.notify()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.database.run())
            while True:
                await self._changes.until(lambda: self._link)
                link, self._link = self._link, None
                if link:
                    await self._serve(link)

    async def drain(self, link: Link, timeout: float) -> None:
        """Waits for the backlog to be delivered, or to prove that it cannot be."""
        lines = self.lines.values()
        self.try_now()
        await self._changes.until(
            lambda: link.closed.is_set() or all(line.stalled or self._is_through(line, link) for line in lines), timeout
        )
        # Otherwise the next Cortex would be sent memories that this one has evicted.
        if self.memories.link is link:
            with suppress(Failure):
                await self.memories.sweep(link)

    async def _serve(self, link: Link) -> None:
        queued = self.pending - self.triples.to_resend
        resent: list[int] = []
        try:
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(self._serve_line(line, link, resent)) for line in self.lines.values()]
                running.append(tasks.create_task(self._serve_proofs(link, resent)))
                running.append(tasks.create_task(self._report_recovery(link, queued, resent)))
                await link.closed.wait()
                for task in running:
                    task.cancel()
        finally:
            for each in (self.triples, self.memories, self.proofs):
                each.detach()
            self._changes.notify()

    async def _serve_line(self, line: Line, link: Link, resent: list[int]) -> None:
        resent.append(await self._recover(line, link, lambda: line.recover(link)))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(line.tend(link))
            await self._couriers[line.store].run(link)

    async def _serve_proofs(self, link: Link, resent: list[int]) -> None:
        sender = self._couriers[Store.TRIPLES].sender
        while True:
            self._proofs_to_check = False
            resent.append(await self._recover(self.proofs, link, lambda: self.proofs.recover(sender(link))))
            async with asyncio.TaskGroup() as tasks:
                tending = tasks.create_task(self.proofs.tend(link))
                await self._changes.until(lambda: self._proofs_to_check)
                tending.cancel()
            self.proofs.detach()

    async def _recover(self, line: Line | Proofs, link: Link, attempt: Callable[[], Awaitable[int]]) -> int:
        failures = 0
        while True:
            try:
                resent = await attempt()
            except (Failure, JournalError) as failure:
                await link.is_dead()  # If it is, this task is cancelled and there is nothing to report.
                log.warning("cannot tell what Cortex has lost", store=line.store.value, error=str(failure))
                line.stalled = True
                self._changes.notify()
                await self._changes.until(lambda: not line.stalled, doubling(0.1, failures, LONGEST_PAUSE))
                failures += 1
            else:
                line.link, line.stalled = link, False
                self._changes.notify()
                return resent

    async def _report_recovery(self, link: Link, queued: int, resent: list[int]) -> None:
        place, rejected = self.database.next_seq, len(self.rejected)
        everything = (self.triples, self.memories, self.proofs)
        await self._changes.until(lambda: all(each.has_delivered(link, place) for each in everything))
        done = [f"resent {counted(sum(resent), 'write')}"] if any(resent) else []
        done += [f"delivered {counted(queued, 'write')} from the queue"] if queued > 0 else []
        if done:
            refused = len(self.rejected) - rejected
            but = f", of which Cortex refused {refused:,}" if refused > 0 else ""
            self._incidents.record("recovery", f"Recovered: {' and '.join(done)}{but}.", bad=refused > 0)

    def _is_through(self, line: Line, link: Link) -> bool:
        return line.has_delivered(link, self.database.next_seq)

    def _reject(self, write: Write, why: str) -> None:
        if write.route.store in self.lines:
            self.lines[write.route.store].abandon(write.seq)
        self.rejected.add(write.seq)
        self.database.note(
            "UPDATE writes SET state = 'rejected', sent_at = NULL, error = ? WHERE seq = ?", why, write.seq
        )
        log.warning("rejected a queued write", write=write.seq, route=write.route.path, error=why)
