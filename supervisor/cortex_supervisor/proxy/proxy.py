"""Everything that a client asks of Cortex comes through here."""

import asyncio
import time
from contextlib import suppress

from cortex_supervisor.cortex.bodies import InvalidBody, snapshot_hazard
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import API, Kind, Route, lookup
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.policy.retry import Retries
from cortex_supervisor.policy.verdict import Status
from cortex_supervisor.proxy.call import Call, Client
from cortex_supervisor.proxy.fallbacks import UNAVAILABLE, fall_back
from cortex_supervisor.proxy.forwarding import Forwarder
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import Hold

_HEALTH = lookup("GET", f"{API}/health")
_SHORTEST_PROBE_WAIT = 1.0


class Proxy:
    def __init__(self, current: Current, report: Report, traffic: Traffic) -> None:
        self._current = current
        self._report = report
        self._supervisor = supervisor = report.supervisor
        self._traffic = traffic
        self._forwarder = Forwarder(supervisor.view, supervisor.breakers, traffic)

    async def answer(self, request: Request, client: Client) -> Answer:
        started = time.monotonic()
        route = lookup(request.method, request.path)
        if route is _HEALTH:
            answer = await self._health()
        elif route.kind is Kind.REMEMBER and (hazard := await _hazard(request)):
            answer = Answer.error(422, "VALIDATION_ERROR", f"Validation failed: {hazard}")
        else:
            answer = await self._pass_on(route, request, client)
        # A 500 that is no fallback is one that the client caused, such as its own duplicate.
        clients_fault = answer.status == 500 and not answer.fallback
        self._traffic.features[route.feature].count(answer, time.monotonic() - started, clients_fault=clients_fault)
        return answer

    async def _pass_on(self, route: Route, request: Request, client: Client) -> Answer:
        settings = self._current.settings
        resilience, supervisor = settings.cortex.resilience, settings.supervisor
        repeatable = route.repeatable or supervisor.retry_unsafe_writes
        retries = Retries(resilience.max_retries, resilience.retry_delay_ms / 1000, repeatable)
        operation = self._supervisor.journal.begin(route, request)
        call = Call(operation, client, settings, Hold(supervisor.hold_ms / 1000), retries)
        try:
            answer = await self._forwarder.forward(call)
            return answer or await fall_back(call, self._supervisor.view, self._supervisor.breakers[route.feature])
        except InvalidBody as invalid:
            await operation.give_up()
            return Answer.error(invalid.status, invalid.code, invalid.message)
        except JournalError as error:
            await operation.give_up()
            message = f"The write was not accepted: {error}. See `cortex-supervisor status`."
            return Answer.error(507, error.code, message, UNAVAILABLE)
        finally:
            operation.close()

    async def _health(self) -> Answer:
        """Always an answer of Cortex's or a 200: Mayros locks itself out for 30 s after a few 5xx."""
        view = self._supervisor.view
        hold = Hold(self._current.settings.supervisor.hold_ms / 1000)
        while True:
            await hold.until(view.changes, lambda: view.pool or not view.worth_waiting)
            pool, prober = view.pool, self._supervisor.runner.prober
            with suppress(TimeoutError):
                async with asyncio.timeout(max(hold.left, _SHORTEST_PROBE_WAIT)):
                    if pool and prober and (answer := await prober.answer_for_clients()):
                        return answer
            if pool is None or not await pool.is_dead():
                break
        status, reasons = self._report.verdict()
        document: dict[str, object] = {
            "status": Status.DEGRADED if status is Status.HEALTHY else status,
            "components": {},
            "reasons": [reason._asdict() for reason in reasons],
        }
        return Answer.of(200, document, UNAVAILABLE)


async def _hazard(request: Request) -> str | None:
    if request.is_large:
        return await asyncio.to_thread(snapshot_hazard, request.content_type, request.body)
    return snapshot_hazard(request.content_type, request.body)
