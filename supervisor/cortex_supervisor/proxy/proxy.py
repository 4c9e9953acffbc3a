"""Everything that a client asks of Cortex comes through here."""

import time

from cortex_supervisor import dialect
from cortex_supervisor.archive.reads import TooMuch
from cortex_supervisor.cortex.bodies import InvalidBody, snapshot_hazard
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.protected import names_any
from cortex_supervisor.cortex.routes import API, Kind, Route, lookup
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.policy.budget import Budget
from cortex_supervisor.policy.retry import Retries
from cortex_supervisor.proxy.call import Call, Client
from cortex_supervisor.proxy.fallbacks import UNAVAILABLE, fall_back, from_archive
from cortex_supervisor.proxy.forwarding import Forwarder
from cortex_supervisor.proxy.health import Health
from cortex_supervisor.proxy.holding import Holder
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import SLIGHT, Hold, parsing

_HEALTH = lookup("GET", f"{API}/health")


class Proxy:
    def __init__(self, current: Current, report: Report, traffic: Traffic) -> None:
        self._current = current
        self._supervisor = supervisor = report.supervisor
        self._traffic = traffic
        self._reads = supervisor.reads
        self._forwarder = Forwarder(supervisor.view, supervisor.breakers, Holder(supervisor.view, traffic), traffic)
        self._health = Health(current, report)
        self.budget = Budget(on_release=supervisor.view.changes.notify)

    async def answer(self, request: Request, client: Client) -> Answer:
        started, settings = time.monotonic(), self._current.settings
        route, call = lookup(request.method, request.path), None
        try:
            if route is _HEALTH:
                answer = await self._health.answer()
            else:
                # Most requests need no reading at all, and that is the path to keep short.
                is_plain = (
                    request.size <= SLIGHT
                    and route.kind is not Kind.REMEMBER
                    and settings.supervisor.dialect == "cortex"
                )
                checked = (request, None) if is_plain else await parsing(request.size, _check, route, request, settings)
                call = self._begin(route, *checked, client, settings, started)
                answer = await self._pass_on(call)
                if call.in_dialect and dialect.changes_answers_of(route):
                    answer = await parsing(len(answer.body), dialect.for_mayros, route, request, answer)
        except InvalidBody as invalid:
            answer = Answer.error(invalid.status, invalid.code, invalid.message)
        self._traffic.count(route, request, answer, time.monotonic() - started, call)
        return answer

    def _begin(
        self,
        route: Route,
        request: Request,
        is_protected: bool | None,
        client: Client,
        settings: Settings,
        started: float,
    ) -> Call:
        resilience, supervisor = settings.cortex.resilience, settings.supervisor
        repeatable = route.repeatable or supervisor.retry_unsafe_writes
        retries = Retries(resilience.max_retries, resilience.retry_delay_ms / 1000, repeatable)
        operation = self._supervisor.journal.begin(route, request)
        hold = Hold(supervisor.hold_ms / 1000)
        call = Call(operation, client, settings, hold, retries, started, self._reads, is_protected)
        if call.in_dialect:
            share = dialect.READS_SHARE if call.is_in_archive else dialect.OTHERS_SHARE
            call.deadline = dialect.deadline(settings, started, share)
        return call

    async def _pass_on(self, call: Call) -> Answer:
        operation, supervisor = call.operation, self._supervisor
        try:
            answer = await self._forwarder.forward(call) or await self._ask_archive(call)
            return answer or await fall_back(call, supervisor.view, supervisor.breakers[operation.route.feature])
        except InvalidBody:
            await operation.give_up()
            raise
        except JournalError as error:
            await operation.give_up()
            message = f"The write was not accepted: {error}. See `cortex-supervisor status`."
            return Answer.error(507, error.code, message, UNAVAILABLE)
        finally:
            operation.close()

    async def _ask_archive(self, call: Call) -> Answer | None:
        """A read that was hurried for the archive's sake gets its whole wait for Cortex, if that was in vain."""
        was_hurried = call.is_in_archive and not call.is_spent
        try:
            if answer := await from_archive(call):
                return answer
        except TooMuch as too_much:
            call.archive_problem = str(too_much)
        may_go_on = was_hurried and call.reads is None and time.monotonic() < call.deadline
        return await self._forwarder.forward(call) if may_go_on else None


def _check(route: Route, request: Request, settings: Settings) -> tuple[Request, bool | None]:
    """The request as Cortex is to get it and, if it is large, whether it is protected. Raises InvalidBody."""
    supervisor = settings.supervisor
    if route.kind is Kind.REMEMBER and (hazard := snapshot_hazard(request.content_type, request.body)):
        raise InvalidBody(422, "VALIDATION_ERROR", f"Validation failed: {hazard}")
    if supervisor.dialect == "mayros":
        request = dialect.for_cortex(route, request)
    return request, names_any(request, supervisor.protected_names) if request.size > SLIGHT else None
