"""The one path of everything that a client asks of Cortex: admit it, forward it, and fall back if that misses."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from cortex_supervisor import dialect
from cortex_supervisor.archive.reads import CannotAnswer
from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.empty import empty_result, skipped_result, without_p2p
from cortex_supervisor.cortex.lookups import parameters
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import API, Feature, Kind, Route, Store, hex_id, id_in, lookup
from cortex_supervisor.dialect import traces
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.operations import Operation
from cortex_supervisor.policy import scans
from cortex_supervisor.policy.budget import Budget
from cortex_supervisor.policy.standing import Standing
from cortex_supervisor.proxy.call import ARCHIVE_SECONDS, Call, Client, Fallback, admit
from cortex_supervisor.proxy.forwarding import Forwarding
from cortex_supervisor.proxy.health import Health
from cortex_supervisor.proxy.misses import UNAVAILABLE, Miss, error_for, next_fallback
from cortex_supervisor.proxy.presence import Presence
from cortex_supervisor.proxy.traffic import Traffic, client_name
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import SLIGHT, parsing

_HEALTH = lookup("GET", f"{API}/health")
_TRACES, _FEW_TRACES = lookup("GET", f"{API}/events"), 1000
_UNSURE = "the archive is not sure enough to stand in for what may be a protected name"


class Proxy:
    def __init__(self, current: Current, report: Report, traffic: Traffic) -> None:
        self._current = current
        self._supervisor = supervisor = report.supervisor
        self._traffic = traffic
        self._health = Health(current, report)
        self._presence = Presence(supervisor.reads)
        self._refusals = report.refusals
        self.budget = Budget(on_release=supervisor.view.watch.notify)

    async def answer(self, request: Request, client: Client) -> Answer:
        started, settings = time.monotonic(), self._current.settings
        route, forwarding = lookup(request.method, request.path), None
        # Mayros asks for health before anything else, so its first real request finds the scope up to date.
        if route is not _HEALTH and self._presence.is_current(settings, started):
            scope = self._presence.scope
        else:
            scope = await self._presence.look(settings)
        try:
            if route is _HEALTH:
                answer = await self._health.answer(scope)
            else:
                asked, answers = (route, request, client, settings, scope, started), []
                for call in admit(*asked) if request.size <= SLIGHT else await parsing(request.size, admit, *asked):
                    operation = self._supervisor.journal.begin(call.route, call.request)
                    forwarding = Forwarding(call, operation, self._supervisor, self._traffic)
                    answers.append(answer := await self._pass_on(call, operation, forwarding))
                    if answer.status >= 300:  # Parts that were stored are harmless to send again.
                        break
                    if call.stores_for_mayros and not scope.is_here:
                        self._presence.note_stored()
                if len(answers) > 1 and answer.ok:
                    answer = traces.stored(answers)
                elif dialect.may_change(scope, route, answer):
                    size = request.size + len(answer.body)
                    answer = await parsing(size, dialect.for_mayros, scope, route, request, answer)
        except InvalidBody as invalid:
            answer = Answer.error(invalid.status, invalid.code, invalid.message)
        self._traffic.count(route, request, answer, time.monotonic() - started, forwarding)
        if answer.status >= 400 or self._refusals.streaks:
            self.note_outcome(route, request.headers, answer.status)
        return answer

    async def receipt(self, route: Route, request: Request, make: Callable[[Route, Request], Answer]) -> Answer:
        """For a write that is not sent again."""
        scope = await self._presence.look(self._current.settings)
        return await parsing(request.size, dialect.receipt, scope, route, request, make)

    def note_outcome(self, route: Route, headers: bytes, status: int) -> None:
        """So that status can name a client whose writes keep being refused."""
        if route.kind not in (Kind.READ, Kind.VOLATILE):
            self._refusals.note(client_name(headers), f"{route.method} {route.path}", status)

    async def _pass_on(self, call: Call, operation: Operation, forwarding: Forwarding) -> Answer:
        try:
            if call.route is _TRACES and (listing := await self._list_traces(call)):
                return listing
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

    async def _list_traces(self, call: Call) -> Answer | None:
        """Cortex reads every trace to list a few. While nobody can write past us, the archive has the same ones."""
        pool, reads = self._supervisor.view.pool, self._supervisor.reads
        is_slow = pool and not pool.silent and scans.is_dear(pool.scan_cost)
        if is_slow and self._current.hides_cortex and Fallback.ARCHIVE in call.allows and not call.is_protected:
            with suppress(CannotAnswer, InvalidBody):
                if parameters(call.request.target, "limit")["limit"] <= _FEW_TRACES:
                    answer = await reads.answer(
                        call.route, call.request, call.client.share, _archive_by(call), only_if_sure=True
                    )
                    return answer and answer._replace(fallback=None)
        return None

    async def _fall_back(self, call: Call, miss: Miss, operation: Operation, forwarding: Forwarding) -> Answer:
        """Tries each fallback that the table names, once."""
        route, request, archive_problem = call.route, call.request, ""
        reads, p2p = self._supervisor.reads, call.settings.cortex.p2p
        while fallback := next_fallback(call, miss):
            call, outcome = call.without(fallback), None
            match fallback:
                case Fallback.ARCHIVE:
                    try:
                        outcome = await reads.answer(
                            route, request, call.client.share, _archive_by(call), only_if_sure=call.is_protected
                        )
                    except CannotAnswer as cannot:
                        archive_problem = str(cannot)
                    else:
                        archive_problem = _UNSURE if call.is_protected else ""
                case Fallback.CORTEX_AGAIN if forwarding.was_hurried and time.monotonic() < call.cortex_by:
                    if isinstance(again := await forwarding.forward(call), Miss):
                        miss = again
                    else:
                        outcome = again
                case Fallback.EMPTY:
                    result = await parsing(request.size, empty_result, route, request, p2p)
                    # Where the archive holds the store, "nothing" could be false.
                    may_be_empty = route.feature is Feature.P2P or reads.standing(route.store) is Standing.NONE
                    if result is not None and may_be_empty:
                        outcome = without_p2p(route, p2p) or Answer.of(200, result, "empty")
                case Fallback.SKIPPED:
                    result = await parsing(request.size, skipped_result, route, request)
                    outcome = without_p2p(route, p2p) or Answer.of(200, result, "skipped")
                # A daemon that is leaving makes no new promise: all that it acknowledged is then in Cortex's own files.
                case Fallback.QUEUED if not self._supervisor.view.exiting:
                    if await self._may_queue(call):
                        outcome = await operation.enqueue(miss.deaths)
                    else:
                        archive_problem = _UNSURE
            if outcome:
                return outcome
        await operation.give_up()
        return error_for(miss, archive_problem)

    async def _may_queue(self, call: Call) -> bool:
        """An update is a delete and then a create. Where the create would be refused, the delete must be too."""
        reads = self._supervisor.reads
        if reads.standing(Store.TRIPLES) is Standing.SURE:
            return True
        if call.route.kind is Kind.DELETE_TRIPLE and hex_id(target := id_in(call.route, call.request)):
            return not await reads.may_be_protected(target, _archive_by(call))
        return not call.is_protected


def _archive_by(call: Call) -> float:
    return call.answer_by if call.answer_by < math.inf else time.monotonic() + ARCHIVE_SECONDS
