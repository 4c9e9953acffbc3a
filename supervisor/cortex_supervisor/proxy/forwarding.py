"""Takes one request to Cortex: holding, the breaker and retries."""

import asyncio
import random

import structlog

from cortex_supervisor.cortex.bodies import Refused
from cortex_supervisor.cortex.connection import Failure, TimedOut, TooLarge
from cortex_supervisor.cortex.gate import Gate
from cortex_supervisor.cortex.link import Link, Throttled
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.outcomes import is_fault, was_already_done
from cortex_supervisor.cortex.receipts import first_answer
from cortex_supervisor.journal.line import Sender
from cortex_supervisor.policy.breaker import Breaker
from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.proxy.call import Call
from cortex_supervisor.proxy.traffic import Traffic

log = structlog.get_logger()


class Forwarder:
    def __init__(self, gate: Gate, traffic: Traffic) -> None:
        self._gate = gate
        self._traffic = traffic

    async def forward(self, call: Call) -> Answer | None:
        """Cortex's answer, or None if there is no usable one."""
        gate, ticket = self._gate, call.ticket
        breaker = gate.breakers[ticket.route.feature]
        while True:
            link = gate.link
            if (link is None or not ticket.is_turn(link)) and (link := await self._hold(call, breaker)) is None:
                return None
            if (permit := breaker.admit()) is None:
                call.problem = f"the {ticket.route.feature} breaker is open"
                return None
            outcome = await self._attempt(call, link, breaker, permit)
            if outcome is None or isinstance(outcome, Answer):
                return outcome
            if breaker.refusing or call.client.has_left():
                return None
            await asyncio.sleep(outcome)
            if call.client.has_left():
                return None
            self._traffic.features[ticket.route.feature].retries += 1

    async def _hold(self, call: Call, breaker: Breaker) -> Link | None:
        """Waits for Cortex and for the request's turn, for as long as that is of use."""
        gate, ticket = self._gate, call.ticket

        def decided() -> bool:
            if (link := gate.link) is None:
                return not gate.worth_waiting
            return ticket.is_turn(link) or ticket.is_stuck or breaker.refusing

        await call.hold.until(gate.changes, decided)
        if (link := gate.link) is None:
            call.problem = gate.why or ("it has just stopped" if gate.phase is Phase.RUNNING else f"it is {gate.phase}")
            return None
        if call.client.has_left():
            return None
        if ticket.is_turn(link) or (ticket.may_go_early and not call.wants_the_truth):
            return link
        call.problem = "earlier writes have not reached it yet"
        return None

    async def _attempt(self, call: Call, link: Link, breaker: Breaker, permit: int) -> Answer | float | None:
        """An answer for the client; or the pause before another attempt; or None to give up."""
        ticket, route = call.ticket, call.ticket.route
        attempts = self._traffic.features[route.feature].attempts
        timeout = call.settings.cortex.resilience.timeout_ms / 1000
        success: bool | None = None
        sent = True
        self._gate.attempt_began()
        try:
            answer = await ticket.send(Sender(link, timeout, call.hold, call.client.remote))
            success = not is_fault(route, answer)
            if success:
                attempts["answered"] += 1
                if call.retries.may_have_arrived:
                    answer = _as_if_first(call, answer)
                return await ticket.answered(answer, link)
            attempts["fault"] += 1
            call.last_fault, call.problem = answer, answer.describe()
        except Throttled as throttled:
            attempts["throttled"] += 1
            call.last_fault, call.problem = throttled.answer, str(throttled)
            return None
        except TooLarge as failure:
            attempts["answered"] += 1
            await ticket.give_up()
            return Answer.error(502, "ANSWER_TOO_LARGE", f"{failure}. Ask for less, or raise limits.answerBytes.")
        except Failure as failure:
            sent, call.problem = failure.sent, str(failure)
            if not isinstance(failure, TimedOut) and await link.is_dead():
                attempts["cut_off"] += 1
                can_be_settled = ticket.can_be_settled and link.recoverable
                call.unsettled |= sent and not can_be_settled
                return 0.0 if call.retries.after_death(sent=sent, can_be_settled=can_be_settled) else None
            attempts["timeout" if isinstance(failure, TimedOut) else "connection"] += 1
            success = False
        finally:
            breaker.report(permit, success)
            self._gate.attempt_ended()
        log.warning("an attempt failed", method=ticket.request.method, route=route.path, error=call.problem)
        call.unsettled |= sent
        return call.retries.after_failure(sent=sent, random=random.random)


def _as_if_first(call: Call, answer: Answer) -> Answer:
    """A retry that meets our own earlier attempt gets the answer that the client would have had."""
    route, request = call.ticket.route, call.ticket.request
    if was_already_done(route, answer):
        try:
            return first_answer(route, request)
        except Refused:
            return answer
    return answer
