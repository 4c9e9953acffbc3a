"""The line for triples and events. A row goes once a flush that was sent after its answer has answered."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.connection import Failure
from cortex_supervisor.cortex.events import as_triples
from cortex_supervisor.cortex.link import Link
from cortex_supervisor.cortex.routes import Kind, Store, id_in, is_hex_id
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.journal.database import Database
from cortex_supervisor.journal.line import Line
from cortex_supervisor.journal.write import LARGEST_PARSED_INLINE, Write
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import Changes

log = structlog.get_logger()

ONE_LANE_FLUSH_SECONDS = 10.0
"""A flush every second would take more than half of a single lane's allowance."""


class TripleLine(Line):
    store = Store.TRIPLES

    def __init__(self, database: Database, changes: Changes, current: Current) -> None:
        super().__init__(database, changes)
        self.unsaved: list[int] = []
        self.flush_error: str | None = None
        self._current = current
        self._flushing = asyncio.Lock()
        self.to_resend = 0

    def clash(self, one: Write, other: Write) -> bool:
        return _may_meet(one, other, _touches_at_a_glance)

    def depend(self, earlier: Write, later: Write) -> bool:
        return _may_meet(earlier, later, _touches)

    def delivered(self, write: Write, link: Link) -> None:
        if not link.recoverable:
            self.backlog.discard(write.seq)
            self.database.remove([write.seq])
        elif link is self.link:
            self.backlog.discard(write.seq)
            self.unsaved.append(write.seq)
        else:  # Its answer was the last thing that Cortex said.
            self.backlog.add(write.seq)

    def detach(self) -> None:
        super().detach()
        for seq in sorted(self.unsaved):
            self.backlog.add(seq)
        self.last_resent = max(self.unsaved, default=self.last_resent)
        self.to_resend += len(self.unsaved)
        self.unsaved = []
        self.flush_error = None

    async def recover(self, link: Link) -> int:
        resent, self.to_resend = self.to_resend, 0
        return resent

    async def tend(self, link: Link) -> None:
        while True:
            await self.changes.until(lambda: self.unsaved or self.flush_error)
            pause = self._current.settings.supervisor.journal.flush_ms / 1000
            await asyncio.sleep(pause if link.lanes.count > 1 else max(pause, ONE_LANE_FLUSH_SECONDS))
            try:
                await self.flush(link)
            except Failure as failure:
                if not await link.is_dead():
                    self.flush_error = str(failure)
                    log.warning("cannot flush", error=self.flush_error)

    async def flush(self, link: Link, timeout: float | None = None) -> None:
        async with self._flushing:
            unsaved, covered = self.unsaved, len(self.unsaved)
            await link.ask("POST", "flush", timeout=timeout)
            self.flush_error = None
            if covered and link is self.link:
                self.database.remove(unsaved[:covered])
                del unsaved[:covered]


def _may_meet(one: Write, other: Write, touches: Callable[[Write], frozenset[str]]) -> bool:
    kinds = (one.route.kind, other.route.kind)
    if Kind.BARRIER in kinds:
        return True
    if Kind.DELETE_TRIPLE not in kinds:
        return False
    these, those = touches(one), touches(other)
    return not these or not those or not these.isdisjoint(those)


def _touches_at_a_glance(write: Write) -> frozenset[str]:
    """A moment's wait costs a live write less than working out every id of a large one."""
    if write.route.kind is Kind.EVENTS or len(write.request.body) > LARGEST_PARSED_INLINE:
        return frozenset()
    return _touches(write)


def _touches(write: Write) -> frozenset[str]:
    if write.touches is None:
        write.touches = frozenset()
        body = (write.request.content_type, write.request.body)
        with suppress(bodies.Refused):
            match write.route.kind:
                case Kind.DELETE_TRIPLE if is_hex_id(target := id_in(write.route, write.request)):
                    write.touches = frozenset([target])
                case Kind.TRIPLE:
                    write.touches = frozenset([bodies.parse_triple(*body).id()])
                case Kind.BATCH:
                    write.touches = frozenset(map(Triple.id, bodies.parse_batch(*body)))
                case Kind.EVENTS:
                    write.touches = frozenset(map(Triple.id, as_triples(bodies.read(bodies.EVENTS, *body))))
    return write.touches
