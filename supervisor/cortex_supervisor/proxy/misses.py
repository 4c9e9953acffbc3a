"""Why Cortex gave no usable answer, and what the client gets instead. No I/O."""

import math
from enum import Enum, auto
from typing import NamedTuple

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.proxy.call import Call, Fallback

UNAVAILABLE = "unavailable"


class Cause(Enum):
    AWAY = auto()
    """Cortex is down, silent, slow or behind the queue, or its breaker is open. The request had attempts left."""
    FAILED = auto()
    """The request has had all its attempts."""
    CROWDED = auto()
    """Cortex is there, and other requests are in the way."""
    THROTTLED = auto()
    """The allowance that local clients share is used up."""
    OVER_ITS_LIMIT = auto()
    """A client on another host has used up its own allowance, which a queue must not get it round."""
    IN_DOUBT = auto()
    """A write whose repeat does harm may have landed, and there is no way to find out."""
    SUSPECT = auto()
    """Cortex keeps dying with this request in flight."""
    CLIENT_LEFT = auto()


_F = Fallback
FALLBACKS: dict[Cause, tuple[Fallback, ...]] = {
    Cause.AWAY: (_F.ARCHIVE, _F.CORTEX_AGAIN, _F.EMPTY, _F.SKIPPED, _F.QUEUED),
    Cause.FAILED: (_F.ARCHIVE, _F.EMPTY, _F.SKIPPED, _F.QUEUED),
    Cause.CROWDED: (_F.ARCHIVE, _F.CORTEX_AGAIN, _F.QUEUED),
    Cause.THROTTLED: (_F.QUEUED,),
    Cause.OVER_ITS_LIMIT: (),
    Cause.IN_DOUBT: (),
    Cause.SUSPECT: (),
    Cause.CLIENT_LEFT: (),
}
"""In the order in which they are tried. Any of them may decline, and after the last comes the error."""


class Miss(NamedTuple):
    cause: Cause
    problem: str
    fault: Answer | None = None
    """The latest 5xx or 429 that Cortex gave it."""
    may_have_landed: bool = False
    deaths: int = 0
    retry_after: float = 0.0


def next_fallback(call: Call, miss: Miss) -> Fallback | None:
    return next((fallback for fallback in FALLBACKS[miss.cause] if fallback in call.allows), None)


def error_for(miss: Miss, archive_problem: str = "") -> Answer:
    if miss.cause is Cause.SUSPECT:
        message = f"Cortex died {miss.deaths} times with this request in flight, so it is not sent again."
        return Answer.error(502, "SUSPECT_REQUEST", message, UNAVAILABLE)
    if miss.fault and miss.fault.status != 429:
        return miss.fault._replace(fallback=UNAVAILABLE)
    if miss.may_have_landed:
        message = f"The request was sent to Cortex and may have taken effect: {miss.problem}. Check before you resend."
        return Answer.error(504, "OUTCOME_UNKNOWN", message, UNAVAILABLE)
    if miss.fault:
        return miss.fault
    code = "TOO_MANY_REQUESTS" if miss.cause is Cause.CROWDED else "CORTEX_UNAVAILABLE"
    problems = ", and ".join(filter(None, (miss.problem, archive_problem)))
    answer = Answer.error(503, code, f"Cortex is unavailable: {problems}.", UNAVAILABLE)
    return answer.with_header("Retry-After", max(1, math.ceil(miss.retry_after)))
