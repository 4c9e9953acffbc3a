"""One attempt to send a client's request, whether its client waits or it is replayed, and what came of it."""

from collections import Counter
from collections.abc import Awaitable
from enum import StrEnum
from typing import NamedTuple

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.outcomes import blames_storage, is_fault
from cortex_supervisor.cortex.routes import Kind, Route, Store
from cortex_supervisor.cortex.sled import has_bad_page
from cortex_supervisor.upstream.connection import Failure, GivenUp, NoRoom, TimedOut, TooLarge
from cortex_supervisor.upstream.pool import OutOfTime, Pool, Throttled


class Outcome(StrEnum):
    ANSWERED = "answered"
    """Cortex did or refused what it was asked."""
    TOO_LARGE = "too_large"
    """So it did, but its answer is past our limit."""
    FAULT = "fault"
    """A 5xx that the request did not cause."""
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    THROTTLED = "throttled"
    CUT_OFF = "cut_off"
    """Cortex died or was stopped meanwhile."""


class Attempt(NamedTuple):
    outcome: Outcome
    answer: Answer | None = None
    """Cortex's own, also for FAULT and THROTTLED. For TOO_LARGE it has the status alone."""
    problem: str = ""
    sent: bool = True
    """False only if the request provably never arrived."""
    died: bool = False
    """It was in flight at a death. A planned stop is none."""
    excused: bool = False
    """A timeout that says nothing of its feature: we did not wait it out, or Cortex answers nothing at all."""
    needs: int = 0
    """For TOO_LARGE: the size of an answer that is within the limit, but for which there is no room just now."""

    @property
    def failed(self) -> bool:
        """Whether it counts against the breaker."""
        return self.outcome in (Outcome.FAULT, Outcome.TIMEOUT, Outcome.CONNECTION) and not self.excused


async def attempt(pool: Pool, route: Route, sending: Awaitable[Answer], counts: Counter[str]) -> Attempt:
    pool.attempts_under_way += 1
    try:
        answer = await sending
        if is_fault(route, answer):
            result = Attempt(Outcome.FAULT, answer, answer.describe())
            pool.storage_failures[str(route.store)] += blames_storage(result.problem)
            if route.store is Store.PROOFS and has_bad_page(result.problem):
                pool.condemn_proofs()
        else:
            result = Attempt(Outcome.ANSWERED, answer)
            if pool.storage_failures and answer.ok and route.kind is not Kind.READ:
                pool.storage_failures.pop(str(route.store), None)
    except Throttled as throttled:
        result = Attempt(Outcome.THROTTLED, throttled.answer, str(throttled), sent=False)
    except OutOfTime as late:
        result = Attempt(Outcome.TIMEOUT, None, str(late), sent=False, excused=True)
    except TooLarge as too_large:
        result = Attempt(Outcome.TOO_LARGE, Answer(too_large.status), str(too_large))
    except NoRoom as no_room:
        result = Attempt(Outcome.TOO_LARGE, None, str(no_room), needs=no_room.size)
    except TimedOut as timed_out:
        result = Attempt(Outcome.TIMEOUT, None, str(timed_out), excused=pool.silent or isinstance(timed_out, GivenUp))
    except Failure as failure:
        outcome = Outcome.CUT_OFF if await pool.is_dead() else Outcome.CONNECTION
        result = Attempt(outcome, None, str(failure), failure.sent, died=failure.sent and pool.fault is not None)
    finally:
        pool.attempts_under_way -= 1
        if not pool.attempts_under_way:
            pool.watch.notify()
    counts[Outcome.ANSWERED if result.outcome is Outcome.TOO_LARGE else result.outcome] += 1
    return result
