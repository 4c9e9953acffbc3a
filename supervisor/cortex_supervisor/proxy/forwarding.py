"""Takes one request to Cortex: holding, the breaker and retries."""

import asyncio
import random

import structlog

from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.outcomes import was_already_done
from cortex_supervisor.cortex.receipts import first_answer
from cortex_supervisor.policy.breaker import Breaker
from cortex_supervisor.proxy.call import Call
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.supervise.phases import View
from cortex_supervisor.upstream.attempt import Attempt, Outcome, attempt
from cortex_supervisor.upstream.breakers import Breakers
from cortex_supervisor.upstream.pool import Pool, Sender

log = structlog.get_logger()

_BEHIND = "earlier writes have not reached it yet"


class Forwarder:
    def __init__(self, view: View, breakers: Breakers, traffic: Traffic) -> None:
        self._view = view
        self._breakers = breakers
        self._traffic = traffic

    async def forward(self, call: Call) -> Answer | None:
        """Cortex's answer, or None if there is no usable one."""
        view, operation = self._view, call.operation
        breaker = self._breakers[operation.route.feature]
        while True:
            pool = view.pool
            if (pool is None or not operation.is_turn()) and (pool := await self._hold(call, breaker)) is None:
                return None
            if (permit := breaker.admit()) is None:
                call.problem = f"the {operation.route.feature} breaker is open"
                return None
            is_early = not operation.is_turn()
            result = await self._attempt(call, pool, breaker, permit)
            if result.outcome is Outcome.TOO_LARGE:
                await operation.give_up()
                return Answer.error(
                    502, "ANSWER_TOO_LARGE", f"{result.problem}. Ask for less, or raise limits.answerBytes."
                )
            if result.answer and result.outcome is Outcome.ANSWERED:
                if result.answer.status == 404 and is_early and "{id}" in operation.route.path:
                    call.problem = _BEHIND  # What it asks for may be among them.
                    return None
                answer = _as_if_first(call, result.answer) if call.retries.may_have_arrived else result.answer
                return await operation.answered(answer, pool)
            if (pause := _pause_after(result, call, pool)) is None or breaker.refusing or call.client.has_left():
                return None
            await asyncio.sleep(pause)
            if call.client.has_left():
                return None
            self._traffic.features[operation.route.feature].retries += 1

    async def _hold(self, call: Call, breaker: Breaker) -> Pool | None:
        """Waits for Cortex and for the request's turn, for as long as that is of use."""
        view, operation = self._view, call.operation

        def decided() -> bool:
            if view.pool is None:
                return not view.worth_waiting
            return operation.is_turn() or operation.is_stuck or breaker.refusing

        await call.hold.until(view.changes, decided)
        if (pool := view.pool) is None:
            call.problem = view.trouble
            return None
        if call.client.has_left():
            return None
        if operation.is_turn() or (operation.may_go_early and not call.wants_the_truth):
            return pool
        call.problem = _BEHIND
        return None

    async def _attempt(self, call: Call, pool: Pool, breaker: Breaker, permit: int) -> Attempt:
        route, success = call.operation.route, None
        sender = Sender(pool, call.settings.cortex.resilience.timeout_ms / 1000, call.hold, call.client.remote)
        try:
            result = await attempt(pool, route, call.operation.send(sender), self._breakers.attempts[route.feature])
            success = False if result.failed else result.outcome is Outcome.ANSWERED or None
            return result
        finally:
            breaker.report(permit, success)


def _pause_after(result: Attempt, call: Call, pool: Pool) -> float | None:
    """Before the next attempt; None if there is to be none."""
    call.problem, call.last_fault = result.problem, result.answer or call.last_fault
    if result.outcome is Outcome.THROTTLED:
        return None
    if result.outcome is Outcome.CUT_OFF:
        can_be_settled = call.operation.can_be_settled and pool.recoverable
        call.unsettled |= result.sent and not can_be_settled
        goes_on = call.retries.after_death(sent=result.sent, can_be_settled=can_be_settled, planned=not result.died)
        return 0.0 if goes_on else None
    request, route = call.operation.request, call.operation.route
    log.warning("an attempt failed", method=request.method, route=route.path, error=call.problem)
    call.unsettled |= result.sent
    return call.retries.after_failure(sent=result.sent, random=random.random)


def _as_if_first(call: Call, answer: Answer) -> Answer:
    """A retry that meets our own earlier attempt gets the answer that the client would have had."""
    route, request = call.operation.route, call.operation.request
    if was_already_done(route, answer):
        try:
            return first_answer(route, request)
        except InvalidBody:
            return answer
    return answer
