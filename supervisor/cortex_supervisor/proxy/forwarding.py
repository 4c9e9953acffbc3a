"""Takes one request to Cortex: holding, the breaker and retries. It ends in Cortex's answer, or in a miss."""

import asyncio
import random
import time
from contextlib import suppress
from functools import partial

import structlog

from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.lookups import is_about_one_thing, scans_the_graph
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.outcomes import was_already_done
from cortex_supervisor.cortex.receipts import first_answer
from cortex_supervisor.cortex.routes import Kind
from cortex_supervisor.journal.operations import Operation
from cortex_supervisor.policy import scans
from cortex_supervisor.policy.retry import Retries
from cortex_supervisor.policy.silence import TICK, Silence
from cortex_supervisor.policy.standing import Standing
from cortex_supervisor.proxy.call import Call, Fallback
from cortex_supervisor.proxy.misses import Cause, Miss
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.supervise.supervisor import Supervisor
from cortex_supervisor.upstream.attempt import Attempt, Outcome, attempt
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import Hold, parsing

log = structlog.get_logger()

ARCHIVE_AFTER = 0.25
"""The longest that a read waits for Cortex if the archive can answer it."""
_BEHIND = "earlier writes have not reached it yet"


class Forwarding:
    """Owns all that changes while one request is on its way. Its holding time and retries span every `forward`."""

    held_seconds = attempt_seconds = 0.0
    attempts = 0
    was_hurried = False
    """It has been given less than its whole wait, because the archive could answer."""
    _was_held = False
    _is_in_doubt = False
    _fault: Answer | None = None

    def __init__(self, call: Call, operation: Operation, supervisor: Supervisor, traffic: Traffic) -> None:
        resilience, ours = call.settings.cortex.resilience, call.settings.supervisor
        self._call = call
        self._operation = operation
        self._supervisor = supervisor
        self._view = supervisor.view
        self._traffic = traffic
        self._breaker = supervisor.breakers[call.route.feature]
        self._hold = Hold(ours.hold_ms / 1000)
        repeatable = call.route.repeatable or ours.retry_unsafe_writes
        self._retries = Retries(resilience.max_retries, resilience.retry_delay_ms / 1000, repeatable)

    async def forward(self, call: Call) -> Answer | Miss:
        self._call = call
        while True:
            pool, is_early = self._view.pool, False
            if pool is None or not self._may_go(pool):
                if isinstance(held := await self._wait_for_turn(), Miss):
                    return held
                pool, is_early = held, not self._operation.is_turn()
            if (permit := self._breaker.admit()) is None:
                return self._miss(Cause.AWAY, f"the {call.route.feature} breaker is open")
            result = await self._attempt(pool, permit)
            if result.answer and result.outcome is Outcome.ANSWERED:
                return await self._answered(result.answer, pool, is_early)
            if result.outcome is Outcome.TOO_LARGE and not result.needs:
                await self._operation.give_up()
                message = f"{result.problem}. Ask for less, or raise limits.answerBytes."
                return Answer.error(502, "ANSWER_TOO_LARGE", message)
            if miss := await (self._wait_for_room(result) if result.needs else self._wait_to_retry(result, pool)):
                return miss

    # What a connection asks of the one that it receives an answer for.

    def has_room_for(self, size: int) -> bool:
        if self._call.route.kind is Kind.READ:
            return self._call.client.share.take(size)
        self._call.client.share.resize(size)  # It has taken effect, so its client must be told.
        return True

    def is_futile(self, silence: Silence) -> bool:
        """A search that takes Cortex long would take the archive longer, so it waits as long as Cortex shows life."""
        call = self._call
        if silence.is_certain:
            return call.route.repeatable and self._has_fallback()
        return (
            time.monotonic() + 2 * TICK >= call.started + ARCHIVE_AFTER
            and self._is_in_archive()
            and (silence.is_suspected or is_about_one_thing(call.route, call.request))
        )

    # Before an attempt.

    def _may_go(self, pool: Pool) -> bool:
        return not pool.silent and self._operation.is_turn() and not (pool.scans and self._is_crowded(pool))

    async def _wait_for_turn(self) -> Pool | Miss:
        view, operation, breaker = self._view, self._operation, self._breaker

        def is_decided() -> bool:
            if (pool := view.pool) is None:
                return not view.worth_waiting
            return self._may_go(pool) or breaker.refusing or (operation.is_stuck and not operation.is_turn())

        def has_news(was_outage: bool) -> bool:
            return is_decided() or self._is_outage() != was_outage

        started = time.monotonic()
        while not is_decided() and (patience := self._patience()) > 0:
            if (is_outage := self._is_outage()) and not self._was_held:
                self._was_held = True
                self._traffic.held += 1
            await self._hold.until(view.watch, partial(has_news, is_outage), patience)
        self.held_seconds += time.monotonic() - started
        if (pool := view.pool) is None or pool.silent or self._call.client.has_left():
            return self._miss(Cause.AWAY, "it answers nothing" if pool else view.trouble)
        may_be_stale = Fallback.STALE in self._call.allows and operation.may_go_early and not self._is_in_archive()
        if not (operation.is_turn() or may_be_stale):
            return self._miss(Cause.AWAY, _BEHIND)
        if self._is_crowded(pool) and not breaker.refusing:
            return self._miss(Cause.CROWDED, "it is busy with other requests that read the whole graph")
        return pool

    def _patience(self) -> float:
        left, limit = min(self._hold.left, self._time_left()), self._call.settings.supervisor.hold_ms / 1000
        if self._is_in_archive() and (self._is_outage() or not self._operation.is_turn()):
            return min(left, self._view.patience(min(limit, ARCHIVE_AFTER)))
        return min(left, self._view.patience(limit)) if self._is_outage() and self._has_fallback() else left

    # The attempt, and what follows from it.

    async def _attempt(self, pool: Pool, permit: int) -> Attempt:
        call, success, started = self._call, None, time.monotonic()
        timeout = call.settings.cortex.resilience.timeout_ms / 1000
        sender = Sender(pool, timeout, self._hold, call.client.remote, self, call.cortex_by)
        counts, is_scan = self._supervisor.breakers.attempts[call.route.feature], self._is_scan(pool)
        pool.scans += is_scan
        try:
            result = await attempt(pool, call.route, self._operation.send(sender), counts)
            if result.outcome is Outcome.TIMEOUT and call.cortex_by - started < timeout / 2:
                result = result._replace(excused=True)
            success = False if result.failed else result.outcome is Outcome.ANSWERED or None
            return result
        finally:
            self._breaker.report(permit, success)
            self.attempts += 1
            self.attempt_seconds += time.monotonic() - started
            if is_scan:
                pool.scans -= 1
                pool.watch.notify()

    async def _answered(self, answer: Answer, pool: Pool, is_early: bool) -> Answer | Miss:
        call = self._call
        if is_early and answer.status == 404 and "{id}" in call.route.path:  # It may be among the queued writes.
            return self._miss(Cause.AWAY, _BEHIND)
        if is_early and answer.ok and call.route.kind is Kind.READ:
            answer = answer._replace(fallback="stale")
        elif answer.status >= 400 and self._is_as_good_as_first(answer):
            with suppress(InvalidBody):
                answer = await parsing(call.request.size, first_answer, call.route, call.request)
        return await self._operation.answered(answer, pool)

    def _is_as_good_as_first(self, answer: Answer) -> bool:
        """A retry, ours or a client's with its key, that meets an earlier attempt gets the success that was lost."""
        route, is_retry = self._call.route, self._retries.may_have_arrived or self._call.request.is_repeat
        is_excused = is_retry or (self._call.stores_for_mayros and route.kind is Kind.TRIPLE)
        return is_excused and was_already_done(route, answer)

    async def _wait_for_room(self, result: Attempt) -> Miss | None:
        """For an answer that Cortex is then asked for again."""
        share = self._call.client.share
        await self._hold.until(self._view.watch, lambda: result.needs <= share.room, self._time_left())
        return None if share.take(result.needs) else self._miss(Cause.CROWDED, result.problem)

    async def _wait_to_retry(self, result: Attempt, pool: Pool) -> Miss | None:
        call, self._fault = self._call, result.answer or self._fault
        if result.outcome is Outcome.THROTTLED:
            return self._miss(Cause.OVER_ITS_LIMIT if call.client.remote else Cause.THROTTLED, result.problem)
        if (pause := self._pause_after(result, pool)) is None:
            return self._miss(Cause.FAILED, result.problem)
        is_worth_it = pause < self._time_left() and not (result.excused and self._has_fallback())
        if is_worth_it and not (self._breaker.refusing or call.client.has_left()):
            await asyncio.sleep(pause)
            if not call.client.has_left():
                self._traffic.features[call.route.feature].retries += 1
                return None
        return self._miss(Cause.AWAY, result.problem)

    def _pause_after(self, result: Attempt, pool: Pool) -> float | None:
        """Before the next attempt; None if there is to be none."""
        call, can_be_settled = self._call, self._operation.can_be_settled and pool.recoverable
        if result.outcome is Outcome.CUT_OFF:
            self._is_in_doubt |= result.sent and not can_be_settled
            planned = not result.died
            return (
                0.0
                if self._retries.after_death(sent=result.sent, can_be_settled=can_be_settled, planned=planned)
                else None
            )
        if not result.excused:
            log.warning("an attempt failed", method=call.request.method, route=call.route.path, error=result.problem)
        will_be_settled = call.never_resends and result.outcome is Outcome.TIMEOUT and can_be_settled
        self._is_in_doubt |= result.sent and not will_be_settled
        return self._retries.after_failure(sent=result.sent, random=random.random)

    def _miss(self, cause: Cause, problem: str) -> Miss:
        """What has happened to the request so far may weigh more than what has ended it."""
        route, retries = self._call.route, self._retries
        self.was_hurried |= self._is_in_archive()
        if retries.suspect:
            cause = Cause.SUSPECT
        elif self._call.client.has_left():
            cause = Cause.CLIENT_LEFT
        elif self._is_in_doubt and not route.repeatable:
            cause = Cause.IN_DOUBT
        may_have_landed = route.kind is not Kind.READ and retries.may_have_arrived
        return Miss(cause, problem, self._fault, may_have_landed, retries.deaths, self._breaker.seconds_until_trial)

    # How things stand.

    def _is_in_archive(self) -> bool:
        """Whether the archive's answer is as good as Cortex's. That may change while the request waits."""
        call, supervisor = self._call, self._supervisor
        # Until this daemon has checked a Cortex, somebody may have revoked a key behind the archive's back.
        if call.is_protected and supervisor.journal.caught_up_with is None:
            return False
        return Fallback.ARCHIVE in call.allows and supervisor.reads.standing(call.route.store) is Standing.SURE

    def _has_fallback(self) -> bool:
        """A protected request counts even if it will be refused: an outage that has lasted is not waited out."""
        call = self._call
        if call.has_fallback or (call.is_protected and call.client.takes_fallbacks):
            return True
        return (
            Fallback.ARCHIVE in call.allows and self._supervisor.reads.standing(call.route.store) is not Standing.NONE
        )

    def _time_left(self) -> float:
        """Until it should have its fallback."""
        call = self._call
        end = min(call.cortex_by, call.started + ARCHIVE_AFTER) if self._is_in_archive() else call.cortex_by
        return end - time.monotonic()

    def _is_outage(self) -> bool:
        pool = self._view.pool
        return pool is None or pool.silent or self._operation.awaits_recovery

    def _is_scan(self, pool: Pool) -> bool:
        return scans.is_dear(pool.scan_cost) and scans_the_graph(self._call.route, self._call.request)

    def _is_crowded(self, pool: Pool) -> bool:
        return pool.scans > 0 and pool.scans >= scans.at_once(pool.scan_cost) and self._is_scan(pool)
