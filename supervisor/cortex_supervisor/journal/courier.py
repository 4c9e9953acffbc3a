"""Delivers one line's backlog, in order, without letting one bad write block the rest."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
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
_MOST_PASSED = 256


class Courier:
    def __init__(self, line: Line, gate: Gate, current: Current, reject: Callable[[Write, str], None]) -> None:
        self._line = line
        self._gate = gate
        self._current = current
        self._reject = reject
        self._batch_size = PAGE_WRITES
        """Halved by a batch that fails, and doubled by whatever succeeds."""
        self._died_under = 0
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
                    await self._load(line.backlog.first(PAGE_WRITES, before=line.first_live)), link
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

    async def _load(self, seqs: Sequence[int]) -> list[Write]:
        database = self._line.database
        with suppress(JournalError):  # Triples can be delivered from a full disk.
            await database.settle()
        page = await database.load(seqs, PAGE_BYTES)
        if seqs and not page:
            self._line.abandon(seqs[0])
        return page

    async def _deliver(self, page: list[Write], link: Link) -> float:
        """Delivers as much of the page as it can, and says how long to pause."""
        await self._line.prepare(page)
        at = 0
        while at < len(page) and not link.closed.is_set():
            await self._line.changes.until(lambda: not self._gate.frozen)
            creates = self._creates_among(page[at : at + self._batch_size])
            if not worth_a_batch(len(creates), one_lane=link.lanes.count == 1, scan_cost=link.scan_cost):
                for write in creates or [page[at]]:
                    if not await self._send(write, link):
                        return await self._go_round(write, link)
            elif not await self._send_batch(creates, link):
                self._batch_size = len(creates) // 2
                continue
            at += len(creates) or 1
            self._batch_size = min(PAGE_WRITES, 2 * self._batch_size)
        return 0.0

    async def _go_round(self, head: Write, link: Link) -> float:
        """The head of the line has failed. Whether others succeed shows if the fault lies with it or with Cortex."""
        record = self._line.records.get(head.seq, Record())
        breaker = self._gate.breakers[head.route.feature]
        was_refusing = breaker.refusing
        is_blocked = record.may_be_overtaken or was_refusing or self._line.is_behind_a_late_write(head)
        # A breaker that has just opened clears the way for the other features, so they get a round at once.
        if is_blocked and (await self._overtake(head, record, link) or (breaker.refusing and not was_refusing)):
            return 0.0
        first_delay = self._current.settings.cortex.resilience.retry_delay_ms / 1000
        return max(record.pause(first_delay), breaker.seconds_until_trial)

    async def _overtake(self, head: Write, record: Record, link: Link) -> bool:
        """Sends the writes that do not depend on any that they would pass. Says whether any got through."""
        line = self._line
        passed, failing, got_through = [head], set(), False
        # Those that failed as witnesses before are passed over in turn, since several may be bad.
        to_skip, record.witnesses_failed = record.witnesses_failed, 0
        skipped, was_late = 0, line.is_behind_a_late_write(head)
        # While no event can go, any number may be waiting. They are not even read: whatever could clash with one of
        # them could clash with the head.
        past_events = head.route.kind is Kind.EVENTS and self._gate.breakers[head.route.feature].refusing
        depend = line.clash if past_events else line.depend
        for write in await self._behind(head, past_events):
            kind = write.route.kind
            if write.seq not in line.backlog:
                continue
            free = kind not in failing and not any(depend(earlier, write) for earlier in passed)
            if free and kind is head.route.kind and skipped < to_skip:
                skipped += 1
            elif free and await self._send(write, link, as_witness=True):
                got_through = True
                if kind is head.route.kind:
                    record.saw_its_like_succeed()
                if (was_late or kind is head.route.kind) and not line.is_behind_a_late_write(head):
                    break  # The head deserves another try.
                continue
            elif free and not line.is_behind_a_late_write(write):
                failing.add(kind)
                if kind is head.route.kind:
                    record.saw_its_like_fail(skipped + 1)
            passed.append(write)
            if len(passed) > _MOST_PASSED:
                break
        return got_through

    async def _behind(self, head: Write, past_events: bool) -> list[Write]:
        line = self._line
        rows = await line.database.read(
            "SELECT seq FROM writes WHERE seq > ? AND seq < ? AND store = ? AND state = 'pending' AND kind != ? "
            "ORDER BY seq LIMIT ?",
            *(head.seq, line.first_live, line.store, Kind.EVENTS if past_events else "", 5 * PAGE_WRITES),
        )
        return await self._load([seq for (seq,) in rows if seq in line.backlog][:PAGE_WRITES])

    async def _send(self, write: Write, link: Link, *, as_witness: bool = False) -> bool:
        """Whether the write has left the backlog."""
        line = self._line
        await line.changes.until(lambda: not self._gate.frozen)
        if write.seq not in line.backlog:
            return True
        record = line.records.get(write.seq) or Record(deaths=int(write.seq <= self._suspect_until))
        if record.verdict:
            return self._give_up(write, record.verdict)
        breaker = self._gate.breakers[write.route.feature]
        if line.is_behind_a_late_write(write) or (permit := breaker.admit()) is None:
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
                line.records.pop(write.seq, None)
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
            breaker.report(permit, False if as_witness and sent and not success and not link.fault else success)
            if not success and sent and link.fault:
                record.deaths += 1
                line.records[write.seq] = record
        record.failed(problem, sent=sent)
        line.records[write.seq] = record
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
        if write.seq in self._line.backlog:  # It may have been dropped while in flight.
            self._reject(write, why)
        return True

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
