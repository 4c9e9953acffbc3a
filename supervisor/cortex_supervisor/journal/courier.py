"""Delivers one line's backlog, in order, without letting one bad write block the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

import structlog

from cortex_supervisor.cortex.connection import Failure, TimedOut
from cortex_supervisor.cortex.gate import Gate
from cortex_supervisor.cortex.link import Link, Throttled
from cortex_supervisor.cortex.messages import BODY_LIMIT, Answer, Request
from cortex_supervisor.cortex.outcomes import is_fault, was_already_done
from cortex_supervisor.cortex.routes import API, Kind
from cortex_supervisor.journal.database import JournalError
from cortex_supervisor.journal.line import Line, Sender
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.delivery import Record, worth_a_batch
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import Hold

log = structlog.get_logger()

PAGE_WRITES = 4000
PAGE_BYTES = BODY_LIMIT - 64
"""So that a page always fits in one batch."""
PATIENCE = 60.0
_OVERTAKERS = 64


@dataclass
class _Batching:
    singly_until: int = 0
    """A batch with these writes failed, so they go one by one to find the cause."""
    died_until: int = 0


class Courier:
    def __init__(self, line: Line, gate: Gate, current: Current, reject: Callable[[Write, str], None]) -> None:
        self.records: dict[int, Record] = {}
        """Of the writes that have had trouble."""
        self._line = line
        self._gate = gate
        self._current = current
        self._reject = reject
        self._batching = _Batching()

    def sender(self, link: Link) -> Sender:
        return Sender(link, self._current.settings.cortex.resilience.timeout_ms / 1000, Hold(PATIENCE))

    async def run(self, link: Link) -> None:
        line = self._line
        while not link.closed.is_set():
            await line.changes.until(lambda: line.backlog.has_before(line.first_live))
            try:
                pause = await self._deliver(await self._load_page(), link)
            except JournalError:
                pause = 1.0
            line.stalled = pause > 0
            line.changes.notify()
            await line.changes.until(lambda: not line.stalled, pause)
            line.stalled = False

    async def _load_page(self) -> list[Write]:
        line = self._line
        seqs = line.backlog.first(PAGE_WRITES, before=line.first_live)
        with suppress(JournalError):  # Triples can be delivered from a full disk.
            await line.database.settle()
        page = await line.database.load(seqs, PAGE_BYTES)
        if seqs and not page:
            line.backlog.discard(seqs[0])
        return page

    async def _deliver(self, page: list[Write], link: Link) -> float:
        """Delivers as much of the page as it can, and says how long to pause."""
        await self._line.prepare(page)
        at = 0
        while at < len(page):
            await self._line.changes.until(lambda: not self._gate.frozen)
            creates = self._creates_from(page, at)
            batched = worth_a_batch(len(creates), one_lane=link.lanes.count == 1, scan_cost=link.scan_cost)
            if batched and await self._send_batch(creates, link):
                at += len(creates)
                continue
            for write in creates or [page[at]]:
                if not await self._send(write, link):
                    return await self._go_round(page[at:], link)
                at += 1
        return 0.0

    async def _go_round(self, page: list[Write], link: Link) -> float:
        """The head of the line has failed. Whether others succeed shows if the fault lies with it or with Cortex."""
        head = page[0]
        record = self.records.get(head.seq, Record())
        breaker = self._gate.breakers[head.route.feature]
        overtakers = list(self._overtakers(page)) if record.may_be_overtaken or breaker.refusing else []
        if overtakers:
            # Starting from a different one each time, in case several are bad.
            start = record.failures % len(overtakers) if record.overtakers_failed else 0
            for write in overtakers[start:]:
                if not await self._send(write, link, as_witness=True):
                    record.saw_another_fail()
                    break
                if write.route.kind is head.route.kind:
                    record.saw_its_like_succeed()
            else:
                return 0.0
        first_delay = self._current.settings.cortex.resilience.retry_delay_ms / 1000
        return max(record.pause(first_delay), breaker.seconds_until_trial)

    def _overtakers(self, page: list[Write]) -> Iterator[Write]:
        passed = [page[0]]
        found = 0
        for write in page[1:]:
            if write.seq not in self._line.backlog:
                continue
            refused = self._gate.breakers[write.route.feature].refusing
            blocked = refused or any(self._line.depend(earlier, write) for earlier in passed)
            passed.append(write)
            if not blocked and not self._line.is_behind_a_late_write(write):
                yield write
                found += 1
            if found == _OVERTAKERS or len(passed) > 4 * _OVERTAKERS:
                return

    async def _send(self, write: Write, link: Link, *, as_witness: bool = False) -> bool:
        """Whether the write has left the backlog."""
        line = self._line
        await line.changes.until(lambda: not self._gate.frozen and not line.is_behind_a_late_write(write))
        if write.seq not in line.backlog:
            return True
        record = self.records.get(write.seq) or Record(deaths=int(write.seq <= self._batching.died_until))
        if record.verdict:
            return self._give_up(write, record.verdict)
        breaker = self._gate.breakers[write.route.feature]
        if (permit := breaker.admit()) is None:
            return False
        success: bool | None = None
        sent = True
        try:
            answer = await self._transmit(write, link)
            if not is_fault(write.route, answer):
                success = True
                if not answer.ok and not was_already_done(write.route, answer):
                    return self._give_up(write, answer.describe())
                line.delivered(write, link)
                self.records.pop(write.seq, None)
                return True
            problem = answer.describe()
        except Throttled:
            sent = False
            return False
        except Failure as failure:
            sent, problem = failure.sent, str(failure)
            if not isinstance(failure, TimedOut) and await link.is_dead():
                return False
        finally:
            # The head's own failures must not open a breaker for everyone: it may be one bad write.
            breaker.report(permit, False if as_witness and not success and not link.closed.is_set() else success)
            if not success and sent and link.fault:
                record.deaths += 1
                self.records[write.seq] = record
        record.failed(problem, sent=sent)
        self.records[write.seq] = record
        log.warning("cannot deliver a queued write", write=write.seq, error=problem)
        return self._give_up(write, record.verdict) if record.verdict else False

    async def _transmit(self, write: Write, link: Link) -> Answer:
        self._gate.attempts_under_way += 1
        try:
            return await self._line.transmit(write, self.sender(link))
        finally:
            self._gate.attempts_under_way -= 1
            if self._gate.frozen:
                self._gate.changes.notify()

    def _give_up(self, write: Write, why: str) -> bool:
        self.records.pop(write.seq, None)
        self._reject(write, why)
        return True

    def _creates_from(self, page: Sequence[Write], at: int) -> list[Write]:
        """The creates from `at` on that could go as one batch."""
        first = page[at]
        if first.seq <= self._batching.singly_until or self._gate.breakers[first.route.feature].refusing:
            return []

        def fits(write: Write) -> bool:
            return (
                write.route.kind is Kind.TRIPLE
                and write.request.headers == first.request.headers
                and write.seq not in self.records
                and write.seq in self._line.backlog
                and not self._line.is_behind_a_late_write(write)
            )

        return list(takewhile(fits, (page[index] for index in range(at, len(page)))))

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
            if not taken:
                self._batching.singly_until = writes[-1].seq
                if link.fault:
                    self._batching.died_until = writes[-1].seq
        for write in writes if taken else ():
            self._line.delivered(write, link)
        return taken
