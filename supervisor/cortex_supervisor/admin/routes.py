"""Which of our routes there are, and which need the token."""

import asyncio
import hmac
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import parse_qsl

from cortex_supervisor.admin import dashboard
from cortex_supervisor.admin.control import Control
from cortex_supervisor.admin.events import Events, describe
from cortex_supervisor.admin.memory.routes import MemoryView
from cortex_supervisor.admin.monitor import Monitor
from cortex_supervisor.admin.operations import BadRequest
from cortex_supervisor.admin.traffic_history import DAY
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.policy.verdict import Status
from cortex_supervisor.proxy import searching
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.supervise.report import Report

Handler = Callable[[Request], Awaitable[Answer]]

_EVENTS = ("GET", "/_supervisor/events")


class Admin:
    def __init__(self, report: Report, traffic: Traffic, control: Control, token: str) -> None:
        self.monitor = Monitor(report, traffic)
        self.memory = MemoryView(report, partial(describe, report, traffic))
        self._report = report
        self._traffic = traffic
        self._events = Events(report.supervisor.view, partial(describe, report, traffic))
        self._authorization = f"Bearer {token}".encode()
        self._open: dict[tuple[str, str], Handler] = {
            ("GET", "/health"): self._health,
            ("GET", "/_supervisor/health"): self._health,
            ("GET", "/_supervisor/status"): self._status,
            ("GET", "/_supervisor/metrics"): self._metrics,
            ("GET", "/_supervisor/traffic"): self._traffic_history,
            searching.SEARCH: partial(searching.answer, report.supervisor),
            searching.ENTITIES: partial(searching.answer, report.supervisor),
            ("GET", "/_supervisor/"): _dashboard,
            ("GET", "/_supervisor"): _to_dashboard,
            **self.memory.routes(),
        }
        self._guarded = control.routes() | {("POST", "/_supervisor/memory/key"): self.memory.give_key}

    async def answer(self, transport: asyncio.Transport, request: Request) -> Answer | None:
        key = ("GET" if request.method == "HEAD" else request.method, request.path)
        if key == _EVENTS:
            return await self._events.stream(transport, request)
        if handler := self._open.get(key):
            return await handler(request)
        if (handler := self._guarded.get(key)) is None:
            return self._no_such_route(request)
        given = request.header(b"authorization").encode()
        if not hmac.compare_digest(given, self._authorization):
            message = "This route needs `Authorization: Bearer` with the token in <dataDir>/supervisor/daemon.json."
            return Answer.error(401, "AUTH_ERROR", message).with_header("WWW-Authenticate", "Bearer")
        try:
            return await handler(request)
        except BadRequest as error:
            return Answer.error(400, "INVALID_INPUT", str(error))
        except (SupervisorError, JournalError) as error:
            return Answer.error(409, "NOT_DONE", str(error))

    def _no_such_route(self, request: Request) -> Answer:
        if methods := [method for method, path in (*self._open, _EVENTS, *self._guarded) if path == request.path]:
            return Answer.error(405, "METHOD_NOT_ALLOWED", f"Use {methods[0]}.").with_header("Allow", methods[0])
        return Answer.error(404, "NOT_FOUND", "The supervisor has no such route. Try /_supervisor/status.")

    async def _health(self, request: Request) -> Answer:
        health = self._report.health()
        return Answer.of(503 if health["status"] is Status.UNHEALTHY else 200, health)

    async def _status(self, request: Request) -> Answer:
        return Answer.of(200, await self._report.status())

    async def _traffic_history(self, request: Request) -> Answer:
        seconds = dict(parse_qsl(request.target.partition("?")[2])).get("seconds", str(DAY))
        if not re.fullmatch(r"[0-9]{1,5}", seconds) or not 1 <= int(seconds) <= DAY:
            return Answer.error(400, "INVALID_INPUT", f"seconds must be a whole number from 1 to {DAY}.")
        return Answer.of(200, await asyncio.to_thread(self.monitor.history.report, time.time(), int(seconds)))

    async def _metrics(self, request: Request) -> Answer:
        from cortex_supervisor.admin.metrics import exposition  # A daemon that nobody scrapes saves its memory.

        return exposition(await self._report.status(), self._traffic, self._report.supervisor)


async def _dashboard(request: Request) -> Answer:
    return dashboard.page()


async def _to_dashboard(request: Request) -> Answer:
    return Answer(308).with_header("Location", "/_supervisor/")
