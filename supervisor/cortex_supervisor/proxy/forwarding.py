"""Takes one request to Cortex: holding, the breaker and retries."""

import asyncio
import random
import time
from contextlib import suppress

import structlog

from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.outcomes import was_already_done
from cortex_supervisor.cortex.receipts import first_answer
from cortex_supervisor.cortex.routes import Kind
from cortex_supervisor.policy.breaker import Breaker
from cortex_supervisor.proxy.call import Call
from cortex_supervisor.proxy.holding import BEHIND, Holder
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.supervise.phases import View
from cortex_supervisor.upstream.attempt import Attempt, Outcome, attempt
from cortex_supervisor.upstream.breakers import Breakers
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import parsing

log = structlog.get_logger()


class Forwarder:
    def __init__(self, view: View, breakers: Breakers, holder: Holder, traffic: Traffic) -> None:
        self._view = view
        self._breakers = breakers
        self._holder = holder
        self._traffic = traffic

    async def forward(self, call: Call) -> Answer | None:
        """Cortex's answer, or None if there is no usable one."""
        holder, operation = self._holder, call.operation
        breaker = self._breakers[operation.route.feature]
        while True:
            pool, is_early = self._view.pool, False
            if pool is None or not holder.may_go(call, pool):
                if (pool := await holder.hold(call, breaker)) is None:
                    return None
                is_early = not operation.is_turn()
            if (permit := breaker.admit()) is None:
                call.problem = f"the {operation.route.feature} breaker is open"
                return None
            result = await self._attempt(call, pool, breaker, permit)
            if result.answer and result.outcome is Outcome.ANSWERED:
                return await _answered(call, result.answer, pool, is_early)
            if result.needs:
                call.problem = result.problem
                if await holder.make_room(call, result.needs):
                    continue
                return None
            if result.outcome is Outcome.TOO_LARGE:
                await operation.give_up()
                return Answer.error(
                    502, "ANSWER_TOO_LARGE", f"{result.problem}. Ask for less, or raise limits.answerBytes."
                )
            pause = _pause_after(result, call, pool)
            call.is_spent = pause is None
            if pause is None or not _is_worth_a_retry(call, result, pause) or breaker.refusing:
                return None
            await asyncio.sleep(pause)
            if call.client.has_left():
                return None
            self._traffic.features[operation.route.feature].retries += 1

    async def _attempt(self, call: Call, pool: Pool, breaker: Breaker, permit: int) -> Attempt:
        route, success, started = call.operation.route, None, time.monotonic()
        timeout = call.settings.cortex.resilience.timeout_ms / 1000
        sender = Sender(pool, timeout, call.hold, call.client.remote, call, call.deadline)
        is_scan = self._holder.is_scan(call, pool)
        pool.scans += is_scan
        try:
            result = await attempt(pool, route, call.operation.send(sender), self._breakers.attempts[route.feature])
            if result.outcome is Outcome.TIMEOUT and call.deadline - started < timeout / 2:
                result = result._replace(excused=True)
            success = False if result.failed else result.outcome is Outcome.ANSWERED or None
            return result
        finally:
            breaker.report(permit, success)
            call.attempts += 1
            call.attempt_seconds += time.monotonic() - started
            if is_scan:
                pool.scans -= 1
                pool.changes.notify()


async def _answered(call: Call, answer: Answer, pool: Pool, is_early: bool) -> Answer | None:
    operation = call.operation
    route, request = operation.route, operation.request
    if is_early and answer.status == 404 and "{id}" in route.path:
        call.problem = BEHIND  # What it asks for may be among them.
        return None
    if is_early and answer.ok and route.kind is Kind.READ:
        answer = answer._replace(fallback="stale")
    elif not answer.ok and _is_as_good_as_first(call, answer):
        with suppress(InvalidBody):
            answer = await parsing(request.size, first_answer, route, request)
    return await operation.answered(answer, pool)


def _is_as_good_as_first(call: Call, answer: Answer) -> bool:
    """A retry that meets our own earlier attempt gets the answer that the client would have had. So does a duplicate
    of Mayros's, which takes any 500 for a failure."""
    route = call.operation.route
    is_excused = call.retries.may_have_arrived or (call.in_dialect and route.kind is Kind.TRIPLE)
    return is_excused and was_already_done(route, answer)


def _is_worth_a_retry(call: Call, result: Attempt, pause: float) -> bool:
    return not (call.client.has_left() or pause >= call.time_left or (result.excused and call.has_fallback))


def _pause_after(result: Attempt, call: Call, pool: Pool) -> float | None:
    """Before the next attempt; None if there is to be none."""
    call.problem, call.last_fault = result.problem, result.answer or call.last_fault
    if result.outcome is Outcome.THROTTLED:
        return None
    can_be_settled = call.operation.can_be_settled and pool.recoverable
    if result.outcome is Outcome.CUT_OFF:
        call.unsettled |= result.sent and not can_be_settled
        goes_on = call.retries.after_death(sent=result.sent, can_be_settled=can_be_settled, planned=not result.died)
        return 0.0 if goes_on else None
    request, route = call.operation.request, call.operation.route
    if not result.excused:
        log.warning("an attempt failed", method=request.method, route=route.path, error=call.problem)
    # Mayros gives a `remember` up after an error. The queue finds out whether it had landed, and sends it if not.
    will_be_settled = call.in_dialect and result.outcome is Outcome.TIMEOUT and can_be_settled
    call.unsettled |= result.sent and not will_be_settled
    return call.retries.after_failure(sent=result.sent, random=random.random)
