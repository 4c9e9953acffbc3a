"""What a client gets when Cortex has given no usable answer."""

import math
import time

from cortex_supervisor import dialect
from cortex_supervisor.cortex.empty import empty_result, skipped_result
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.routes import Kind
from cortex_supervisor.policy.breaker import Breaker
from cortex_supervisor.proxy.call import Call
from cortex_supervisor.supervise.phases import View
from cortex_supervisor.waiting import parsing

UNAVAILABLE = "unavailable"
ARCHIVE_SECONDS = 15.0


async def from_archive(call: Call) -> Answer | None:
    """It is asked once. Raises TooMuch."""
    if not (call.is_in_archive and call.reads) or call.retries.suspect or call.was_throttled or call.client.has_left():
        return None
    reads, call.reads = call.reads, None
    left = dialect.deadline(call.settings, call.started, dialect.WHOLE_SHARE) - time.monotonic()
    seconds = left if call.in_dialect else ARCHIVE_SECONDS
    return await reads.answer(call.operation.route, call.operation.request, call.client.share, seconds)


async def fall_back(call: Call, view: View, breaker: Breaker) -> Answer:
    """Raises InvalidBody for a body that Cortex would refuse, and JournalError for a write that cannot be kept."""
    answer = await _substitute(call, view)
    if answer is None:
        await call.operation.give_up()
    return answer or _error(call, breaker)


async def _substitute(call: Call, view: View) -> Answer | None:
    route, request = call.operation.route, call.operation.request
    if call.retries.suspect or call.client.has_left() or call.wants_the_truth:
        return None
    throttled = call.was_throttled
    if route.kind is Kind.READ:
        if throttled or call.is_crowded_out or call.archive_problem:  # There is something, or there may well be.
            return None
        result = await parsing(request.size, empty_result, route, request, call.settings.cortex.p2p)
        return None if result is None else Answer.of(200, result, "empty")
    if (call.unsettled and not route.repeatable) or (throttled and call.client.remote):
        return None
    if not throttled and (result := await parsing(request.size, skipped_result, route, request)) is not None:
        return Answer.of(200, result, "skipped")
    # A daemon that is leaving makes no new promise: all that it acknowledged is then in Cortex's own files.
    return None if view.exiting else await call.operation.enqueue(call.retries.deaths)


def _error(call: Call, breaker: Breaker) -> Answer:
    route = call.operation.route
    if call.retries.suspect:
        message = f"Cortex died {call.retries.deaths} times with this request in flight, so it is not sent again."
        return Answer.error(502, "SUSPECT_REQUEST", message, UNAVAILABLE)
    in_doubt = route.kind is not Kind.READ and call.retries.may_have_arrived
    if call.last_fault and not call.was_throttled:
        return call.last_fault._replace(fallback=UNAVAILABLE)
    if in_doubt:
        message = f"The request was sent to Cortex and may have taken effect: {call.problem}. Check before you resend."
        return Answer.error(504, "OUTCOME_UNKNOWN", message, UNAVAILABLE)
    if call.last_fault:
        return call.last_fault
    code = "TOO_MANY_REQUESTS" if call.is_crowded_out else "CORTEX_UNAVAILABLE"
    problems = ", and ".join(filter(None, (call.problem, call.archive_problem)))
    answer = Answer.error(503, code, f"Cortex is unavailable: {problems}.", UNAVAILABLE)
    return answer.with_header("Retry-After", max(1, math.ceil(breaker.seconds_until_trial)))
