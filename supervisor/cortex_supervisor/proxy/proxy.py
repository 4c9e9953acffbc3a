"""The one path of everything that a client asks of Cortex: admit it, forward it, and fall back if that misses."""

import time

from cortex_supervisor import dialect
from cortex_supervisor.archive.reads import TooMuch
from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.empty import empty_result, skipped_result
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import API, lookup
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.operations import Operation
from cortex_supervisor.policy.budget import Budget
from cortex_supervisor.proxy.call import ARCHIVE_SECONDS, Call, Client, Fallback, admit
from cortex_supervisor.proxy.forwarding import Forwarding
from cortex_supervisor.proxy.health import Health
from cortex_supervisor.proxy.misses import UNAVAILABLE, Miss, error_for, next_fallback
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import SLIGHT, parsing

_HEALTH = lookup("GET", f"{API}/health")


class Proxy:
    def __init__(self, current: Current, report: Report, traffic: Traffic) -> None:
        self._current = current
        self._supervisor = supervisor = report.supervisor
        self._traffic = traffic
        self._health = Health(current, report)
        self.budget = Budget(on_release=supervisor.view.watch.notify)

    async def answer(self, request: Request, client: Client) -> Answer:
        started, settings = time.monotonic(), self._current.settings
        route, forwarding = lookup(request.method, request.path), None
        try:
            if route is _HEALTH:
                answer = await self._health.answer()
            else:
                asked = route, request, client, settings, started
                call = admit(*asked) if request.size <= SLIGHT else await parsing(request.size, admit, *asked)
                operation = self._supervisor.journal.begin(route, call.request)
                forwarding = Forwarding(call, operation, self._supervisor, self._traffic)
                answer = await self._pass_on(call, operation, forwarding)
                if settings.supervisor.dialect == "mayros" and dialect.changes_answers_of(route):
                    answer = await parsing(len(answer.body), dialect.for_mayros, route, request, answer)
        except InvalidBody as invalid:
            answer = Answer.error(invalid.status, invalid.code, invalid.message)
        self._traffic.count(route, request, answer, time.monotonic() - started, forwarding)
        return answer

    async def _pass_on(self, call: Call, operation: Operation, forwarding: Forwarding) -> Answer:
        try:
            outcome = await forwarding.forward(call)
            return await self._fall_back(call, outcome, operation, forwarding) if isinstance(outcome, Miss) else outcome
        except InvalidBody:
            await operation.give_up()
            raise
        except JournalError as error:
            await operation.give_up()
            message = f"The write was not accepted: {error}. See `cortex-supervisor status`."
            return Answer.error(507, error.code, message, UNAVAILABLE)
        finally:
            operation.close()

    async def _fall_back(self, call: Call, miss: Miss, operation: Operation, forwarding: Forwarding) -> Answer:
        """Tries each fallback that the table names, once."""
        route, request, archive_problem = call.route, call.request, ""
        while fallback := next_fallback(call, miss):
            call, outcome = call.without(fallback), None
            match fallback:
                case Fallback.ARCHIVE:
                    by = call.answer_by if call.answer_by < float("inf") else time.monotonic() + ARCHIVE_SECONDS
                    try:
                        outcome = await self._supervisor.reads.answer(route, request, call.client.share, by)
                    except TooMuch as too_much:  # There is something, so "nothing" would be wrong.
                        call, archive_problem = call.without(Fallback.EMPTY), str(too_much)
                case Fallback.CORTEX_AGAIN if forwarding.was_hurried and time.monotonic() < call.cortex_by:
                    if isinstance(again := await forwarding.forward(call), Miss):
                        miss = again
                    else:
                        outcome = again
                case Fallback.EMPTY:
                    result = await parsing(request.size, empty_result, route, request, call.settings.cortex.p2p)
                    outcome = None if result is None else Answer.of(200, result, "empty")
                case Fallback.SKIPPED:
                    outcome = Answer.of(200, await parsing(request.size, skipped_result, route, request), "skipped")
                # A daemon that is leaving makes no new promise: all that it acknowledged is then in Cortex's own files.
                case Fallback.QUEUED if not self._supervisor.view.exiting:
                    outcome = await operation.enqueue(miss.deaths)
            if outcome:
                return outcome
        await operation.give_up()
        return error_for(miss, archive_problem)
