"""Delivers one queue, in order, without letting one bad write block the rest.

Writes that pass a failing head of the queue are also its witnesses: if those of its kind succeed, the fault lies with
it and not with Cortex.
"""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Literal, Protocol

import structlog

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.outcomes import blames_storage, was_already_done
from cortex_supervisor.cortex.routes import API, Kind, lookup
from cortex_supervisor.journal import order
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.file import PAGE_WRITES
from cortex_supervisor.journal.queue import WriteQueue
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.delivery import worth_a_batch
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.attempt import Attempt, Outcome, attempt
from cortex_supervisor.upstream.breakers import Breakers
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import SLIGHT, Hold, Watch

log = structlog.get_logger()

PATIENCE = 60.0
MOST_PASSED = 256
_MOST_CONSIDERED = 20_000
_BATCH = lookup("POST", f"{API}/triples/batch")


class Serving(Protocol):
    """What the journal needs to know of the lifecycle."""

    watch: Watch

    @property
    def replay_pool(self) -> Pool | None: ...


Fate = Literal["delivered", "gone", "waiting"]
"""A write that is gone was rejected or dropped."""


class Replayer:
    def __init__(
        self, queue: WriteQueue, serving: Serving, breakers: Breakers, aliases: Aliases, current: Current
    ) -> None:
        self._queue = queue
        self._serving = serving
        self._breakers = breakers
        self._aliases = aliases
        self._current = current
        self._batch_size = PAGE_WRITES
        """Halved by a batch that fails, and doubled by whatever succeeds."""
        self._died_under = 0
        """The first write of the last batch that Cortex died under."""
        self._suspect_until = 0
        """Cortex died under a batch that ended here, so these writes go one by one."""

    async def run(self, pool: Pool) -> None:
        """Returns once the pool has closed, and what was in flight is accounted for."""
        queue = self._queue
        while await queue.watch.until(lambda: pool.closed.is_set() or (queue.ready and queue.replayable(1))):
            if pool.closed.is_set():
                return
            wakings, started = queue.wakings, time.monotonic()
            try:
                pause = await self._deliver(await queue.load(queue.replayable(PAGE_WRITES)), pool)
            except JournalError:
                pause = 1.0
            queue.stalled = pause > 0 and wakings == queue.wakings and not pool.closed.is_set()
            queue.watch.notify()
            # However often it is woken, a queue that fails must leave time for those that work.
            rest = min(pause, 0.25, 4 * (time.monotonic() - started))
            await queue.watch.until(pool.closed.is_set, rest)
            await queue.watch.until(lambda: not queue.stalled, pause - rest)
            queue.stalled = False

    async def _deliver(self, page: list[Write], pool: Pool) -> float:
        """Delivers as much of the page as it can, and says how long to pause."""
        await self._queue.prepare(page)
        at = 0
        while at < len(page) and await self._may_send(pool):
            creates = self._creates_among(page[at : at + self._batch_size])
            one_lane, resent = pool.lanes.count == 1, page[at].seq <= self._queue.last_resent
            batches = sum(write.route is _BATCH for write in creates)
            if not worth_a_batch(
                len(creates), one_lane=one_lane, scan_cost=pool.scan_cost, resent=resent, batches=batches
            ):
                for write in creates or [page[at]]:
                    if await self._send(write, pool) == "waiting":
                        return await self._go_round(write, pool)
            elif not await self._send_batch(creates, pool):
                self._batch_size = len(creates) // 2
                continue
            at += len(creates) or 1
            self._batch_size = min(PAGE_WRITES, 2 * self._batch_size)
        self._queue.watch.notify()
        await self._queue.file.settle_if_possible()  # Listings are about to show the new ids.
        return 0.0

    async def _may_send(self, pool: Pool) -> bool:
        await self._queue.watch.until(lambda: (self._serving.replay_pool and not pool.silent) or pool.closed.is_set())
        return not pool.closed.is_set()

    async def _attempt(self, write: Write, pool: Pool) -> Attempt:
        sender = Sender(pool, self._current.settings.cortex.resilience.timeout_ms / 1000, Hold(PATIENCE))
        counts = self._breakers.attempts[write.route.feature]
        return await attempt(pool, write.route, self._queue.transmit(write, sender), counts)

    async def _send(self, write: Write, pool: Pool, *, as_witness: bool = False) -> Fate:
        queue, breaker = self._queue, self._breakers[write.route.feature]
        if not await self._may_send(pool):
            return "waiting"
        if not queue.is_queued(write.seq):
            return "gone"
        if write.seq <= self._suspect_until and write.seq not in queue.ledger.troubles:
            queue.record_of(write.seq).deaths = 1
        record = queue.ledger.troubles.get(write.seq)
        if record and record.verdict:
            queue.reject(write, record.verdict)
            return "gone"
        if (record and record.pause) or queue.is_behind_a_late_write(write) or (permit := breaker.admit()) is None:
            return "waiting"
        success = None
        try:
            result = await self._attempt(write, pool)
            # The head's own failures must not open a breaker for everyone: it may be one bad write.
            if result.outcome is Outcome.ANSWERED or (as_witness and result.failed and result.sent):
                success = not result.failed
        finally:
            breaker.report(permit, success)
        return self._take_result(write, result, pool)

    def _take_result(self, write: Write, result: Attempt, pool: Pool) -> Fate:
        queue, answer = self._queue, result.answer
        is_answered = result.outcome is Outcome.ANSWERED
        if answer and (is_answered or (result.outcome is Outcome.TOO_LARGE and answer.ok and write.route.repeatable)):
            if answer.ok or was_already_done(write.route, answer):
                queue.delivered([write], pool)
                return "delivered"
            queue.reject(write, answer.describe())
            return "gone"
        if result.died:
            queue.record_of(write.seq).deaths += 1
        if result.outcome in (Outcome.THROTTLED, Outcome.CUT_OFF):
            return "waiting"
        record, first_pause = queue.record_of(write.seq), self._current.settings.cortex.resilience.retry_delay_ms / 1000
        # With no witnesses, nothing shows that a failure of Cortex's storage is the fault of this write.
        is_excused = not queue.may_be_overtaken and blames_storage(result.problem)
        record.failed(result.problem, sent=result.sent and not is_excused, first_pause=first_pause)
        log.warning("cannot deliver a queued write", write=write.seq, error=result.problem)
        if record.verdict:
            queue.reject(write, record.verdict)
        return "gone" if record.verdict else "waiting"

    async def _go_round(self, head: Write, pool: Pool) -> float:
        """The head of the queue cannot go. Says how long to pause."""
        record, breaker = self._queue.record_of(head.seq), self._breakers[head.route.feature]
        was_refusing = breaker.refusing
        is_blocked = record.may_be_overtaken or was_refusing or self._queue.is_behind_a_late_write(head)
        if is_blocked and self._queue.may_be_overtaken:
            moved = await self._overtake(head, pool, past_events=was_refusing and head.route.kind is Kind.EVENTS)
            # A breaker that has just opened clears the way for the other features, so they get a round at once.
            if moved or (breaker.refusing and not was_refusing):
                return 0.0
        first_pause = self._current.settings.cortex.resilience.retry_delay_ms / 1000
        return max(record.pause or first_pause, 0.01, breaker.seconds_until_trial)

    async def _overtake(self, head: Write, pool: Pool, *, past_events: bool) -> bool:
        """Sends the writes that do not depend on any that they would pass. Says whether any left the queue."""
        queue, record = self._queue, self._queue.record_of(head.seq)
        behind = [
            seq
            for seq in queue.replayable(len(queue.ledger.queue) if past_events else _MOST_CONSIDERED)
            if seq > head.seq
        ]
        if past_events:
            # While no event can go, any number may be waiting. They are not even read: whatever could clash with one
            # of them could clash with the head.
            behind = [seq for seq, kind, _ in await queue.file.kinds_and_ids(behind) if kind != Kind.EVENTS]
        passed = order.Claims(
            order.in_flight if past_events else partial(order.in_queue, latest_id=self._aliases.latest)
        )
        passed.add(head)
        was_late = queue.is_behind_a_late_write(head)
        # Witnesses that failed before are passed over in turn, since several may be bad.
        to_skip, record.witnesses_failed = record.witnesses_failed, 0
        skipped, moved, failing = 0, False, set[Kind]()
        for write in await queue.load(behind):
            is_witness = write.route.kind is head.route.kind
            if len(passed) > MOST_PASSED:
                break
            if write.route.kind in failing or queue.is_behind_a_late_write(write) or passed.block(write):
                passed.add(write)
            elif is_witness and skipped < to_skip:
                skipped += 1
                passed.add(write)
            elif (fate := await self._send(write, pool, as_witness=True)) == "waiting":
                passed.add(write)
                failing.add(write.route.kind)
                if is_witness:
                    record.saw_its_like_fail(skipped + 1)
            else:
                moved = True
                if is_witness and fate == "delivered":
                    record.saw_its_like_succeed()
                if (was_late or is_witness) and not record.pause and not queue.is_behind_a_late_write(head):
                    break  # The head deserves another try.
        return moved

    def _creates_among(self, writes: Sequence[Write]) -> list[Write]:
        """Those at the start that could go as one batch."""
        queue, first = self._queue, writes[0]
        if first.seq <= self._suspect_until or self._breakers[first.route.feature].refusing:
            return []

        def fits(write: Write) -> bool:
            return (
                bool(_as_items(write))
                and write.request.headers == first.request.headers
                and write.seq not in queue.ledger.troubles
                and queue.is_queued(write.seq)
                and not queue.is_behind_a_late_write(write)
            )

        return list(takewhile(fits, writes))

    async def _send_batch(self, writes: list[Write], pool: Pool) -> bool:
        body = b'{"triples":[%b]}' % b",".join(map(_as_items, writes))
        whole = Write(writes[0].seq, _BATCH, Request("POST", _BATCH.path, writes[0].request.headers, body))
        result = await self._attempt(whole, pool)
        if taken := result.answer is not None and result.answer.ok:
            self._queue.delivered(writes, pool)
        elif result.died and pool.owned:
            # On one lane, going singly can take most of an hour, so it waits for a second death.
            if pool.lanes.count > 1 or self._died_under == writes[0].seq:
                self._suspect_until = writes[-1].seq
            self._died_under = writes[0].seq
        return taken


def _as_items(write: Write) -> bytes:
    """Its triples as they would stand in a batch's list. Empty unless it is a create, or a small and plain batch."""
    body = write.request.body
    if write.route.kind is Kind.TRIPLE:
        return body
    if write.route is _BATCH and len(body) <= SLIGHT:
        with suppress(ValueError, RecursionError):
            if isinstance(batch := json.loads(body), dict) and list(batch) == ["triples"]:
                return body[body.index(b"[") + 1 : body.rindex(b"]")].strip()
    return b""
