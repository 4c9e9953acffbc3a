"""Delivers one line's backlog, in order, without letting one bad write block the rest."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile

import structlog

from cortex_supervisor.cortex.connection import Failure, TimedOut
from cortex_supervisor.cortex.gate import Gate
from cortex_supervisor.cortex.link import Link, Throttled
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.outcomes import is_fault, was_already_done
from cortex_supervisor.cortex.routes import API, Kind
from cortex_supervisor.journal.database import JournalError
from cortex_supervisor.journal.line import PAGE_WRITES, Line, Sender
from cortex_supervisor.journal.overtaking import Fate, overtake
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.delivery import Record, worth_a_batch
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import Hold

log = structlog.get_logger()

PATIENCE = 60.0


class Courier:
    def __init__(self, line: Line, gate: Gate, current: Current, reject: Callable[[Write, str], None]) -> None:
        self._line = line
        self._gate = gate
        self._current = current
        self._reject = reject
        self._batch_size = PAGE_WRITES
        """Halved by a batch that fails, and doubled by whatever succeeds."""
        self._died_under = 0
        """The first write of the last batch that Cortex died under."""
        self._suspect_until = 0
        """Cortex died under a batch that ended here, so these writes go one by one."""

    def sender(self, link: Link) -> Sender:
        return Sender(link, self._current.settings.cortex.resilience.timeout_ms / 1000, Hold(PATIENCE))

    async def run(self, link: Link) -> None:
        line = self._line
        while not link.closed.is_set():
            await line.changes.until(lambda: line.backlog.has_before(line.first_live))
            line.hurried, started = False, time.monotonic()
            try:
                pause = await self._deliver(
                    await line.load(line.backlog.first(PAGE_WRITES, before=line.first_live)), link
                )
            except JournalError:
                pause = 1.0
            line.stalled = pause > 0 and not line.hurried
            line.changes.notify()
            # However much it is hurried, a line that fails must leave time for those that work.
            rest = min(pause, 0.25, 4 * (time.monotonic() - started))
            await asyncio.sleep(rest)
            await line.changes.until(lambda: not line.stalled, pause - rest)
            line.stalled = False

    async def _deliver(self, page: list[Write], link: Link) -> float:
        """Delivers as much of the page as it can, and says how long to pause."""
        await self._line.prepare(page)
        at = 0
        while at < len(page) and not link.closed.is_set():
            await self._line.changes.until(lambda: not self._gate.frozen)
            creates = self._creates_among(page[at : at + self._batch_size])
            one_lane, resent = link.lanes.count == 1, page[at].seq <= self._line.last_resent
            if not worth_a_batch(len(creates), one_lane=one_lane, scan_cost=link.scan_cost, resent=resent):
                for write in creates or [page[at]]:
                    if await self._send(write, link) is Fate.WAITING:
                        return await self._go_round(write, link)
            elif not await self._send_batch(creates, link):
                self._batch_size = len(creates) // 2
                continue
            at += len(creates) or 1
            self._batch_size = min(PAGE_WRITES, 2 * self._batch_size)
        self._line.changes.notify()
        with suppress(JournalError):
            await self._line.database.settle()  # Listings are about to show the new ids.
        return 0.0

    async def _go_round(self, head: Write, link: Link) -> float:
        """The head of the line has failed. Says how long to pause."""
        record = self._line.records.get(head.seq, Record())
        breaker = self._gate.breakers[head.route.feature]
        was_refusing = breaker.refusing
        is_blocked = record.may_be_overtaken or was_refusing or self._line.is_behind_a_late_write(head)
        if is_blocked:
            send = partial(self._send, link=link, as_witness=True)
            moved = await overtake(self._line, head, record, send, breaker_is_open=was_refusing)
            # A breaker that has just opened clears the way for the other features, so they get a round at once.
            if moved or (breaker.refusing and not was_refusing):
                return 0.0
        first_delay = self._current.settings.cortex.resilience.retry_delay_ms / 1000
        return max(record.pause(first_delay), breaker.seconds_until_trial)

    async def _send(self, write: Write, link: Link, *, as_witness: bool = False) -> Fate:
        line = self._line
        await line.changes.until(lambda: not self._gate.frozen)
        if write.seq not in line.backlog:
            return Fate.GONE
        record = line.records.get(write.seq) or Record(deaths=int(write.seq <= self._suspect_until))
        if record.verdict:
            return self._give_up(write, record.verdict)
        breaker = self._gate.breakers[write.route.feature]
        if line.is_behind_a_late_write(write) or (permit := breaker.admit()) is None:
            return Fate.WAITING
        success: bool | None = None
        sent = True
        try:
            answer = await self._transmit(write, link)
            if not is_fault(write.route, answer):
                success = True
                if not answer.ok and not was_already_done(write.route, answer):
                    return self._give_up(write, answer.describe())
                line.delivered(write, link)
                line.records.pop(write.seq, None)
                return Fate.DELIVERED
            problem = answer.describe()
        except Throttled:
            sent = False
            return Fate.WAITING
        except Failure as failure:
            sent, problem = failure.sent, str(failure)
            if not isinstance(failure, TimedOut) and await link.is_dead():
                return Fate.WAITING
        finally:
            # The head's own failures must not open a breaker for everyone: it may be one bad write.
            breaker.report(permit, False if as_witness and sent and not success and not link.fault else success)
            if not success and sent and link.fault:
                record.deaths += 1
                line.records[write.seq] = record
        record.failed(problem, sent=sent)
        line.records[write.seq] = record
        log.warning("cannot deliver a queued write", write=write.seq, error=problem)
        return self._give_up(write, record.verdict) if record.verdict else Fate.WAITING

    async def _transmit(self, write: Write, link: Link) -> Answer:
        self._gate.attempt_began()
        try:
            return await self._line.transmit(write, self.sender(link))
        finally:
            self._gate.attempt_ended()

    def _give_up(self, write: Write, why: str) -> Fate:
        if write.seq in self._line.backlog:  # It may have been dropped while in flight.
            self._reject(write, why)
        return Fate.GONE

    def _creates_among(self, writes: Sequence[Write]) -> list[Write]:
        """Those at the start that could go as one batch."""
        line, first = self._line, writes[0]
        if first.seq <= self._suspect_until or self._gate.breakers[first.route.feature].refusing:
            return []

        def fits(write: Write) -> bool:
            return (
                write.route.kind is Kind.TRIPLE
                and write.request.headers == first.request.headers
                and write.seq not in line.records
                and write.seq in line.backlog
                and not line.is_behind_a_late_write(write)
            )

        return list(takewhile(fits, writes))

    async def _send_batch(self, writes: list[Write], link: Link) -> bool:
        body = b'{"triples":[%b]}' % b",".join([write.request.body for write in writes])
        request = Request("POST", f"{API}/triples/batch", writes[0].request.headers, body)
        whole = Write(writes[0].seq, writes[0].route, request, stored=True, touches=frozenset())
        taken = False
        try:
            taken = (await self._transmit(whole, link)).status == 201
        except Failure:
            await link.is_dead()
        finally:
            if not taken and link.fault and link.owned:
                # On one lane, going singly can take most of an hour, so it waits for a second death.
                if link.lanes.count > 1 or self._died_under == writes[0].seq:
                    self._suspect_until = writes[-1].seq
                self._died_under = writes[0].seq
        for write in writes if taken else ():
            self._line.delivered(write, link)
        return taken
