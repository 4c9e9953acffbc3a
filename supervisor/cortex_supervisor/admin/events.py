"""Server-sent events. Each holds the whole state, so a subscriber that misses some has lost nothing."""

import asyncio
import json
import shlex
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from cortex_supervisor.admin.advice import advise, service
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.routes import Feature
from cortex_supervisor.proxy.traffic import LATENCY_BOUNDS, Traffic
from cortex_supervisor.settings.layers import mayros_dir
from cortex_supervisor.supervise.phases import View
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.words import crash_behind

MOST_SUBSCRIBERS = 16
BEAT_SECONDS = 1.0
STALL_SECONDS = 30.0

_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class Events:
    """Each subscriber's own request does the work, so with none there is no task and no timer."""

    def __init__(self, view: View, describe: Callable[[], Awaitable[object]]) -> None:
        self.subscribers = 0
        self._view = view
        self._describe = describe

    async def stream(self, incoming: web.BaseRequest) -> Answer | web.StreamResponse:
        if self.subscribers >= MOST_SUBSCRIBERS:
            message = f"{MOST_SUBSCRIBERS} event streams are open, which is the limit. Close one."
            return Answer.error(503, "TOO_MANY_SUBSCRIBERS", message).with_header("Retry-After", 5)
        response = web.StreamResponse(headers=_HEADERS)
        response.force_close()
        self.subscribers += 1
        try:
            with suppress(ConnectionError):
                await response.prepare(incoming)
                if incoming.method != "HEAD" and incoming.transport:
                    await self._feed(incoming, incoming.transport)
        finally:
            self.subscribers -= 1
        return response

    async def _feed(self, incoming: web.BaseRequest, transport: asyncio.Transport) -> None:
        # With room for any one event, a write never waits for the subscriber, and so cannot hold up a stop.
        transport.set_write_buffer_limits(high=2**30)
        sent_at = time.monotonic()
        is_last = False
        while not (is_last or transport.is_closing()) and time.monotonic() - sent_at < STALL_SECONDS:
            phase, is_last = self._view.phase, self._view.exited
            if not transport.get_write_buffer_size():
                document = json.dumps(await self._describe(), separators=(",", ":"))
                await incoming.writer.write(f"event: status\ndata: {document}\n\n".encode())
                sent_at = time.monotonic()
            await self._until_news(phase)
        if not transport.is_closing() and transport.get_write_buffer_size():
            transport.abort()

    async def _until_news(self, phase: object) -> None:
        view = self._view
        await view.watch.until(lambda: view.exited or view.phase is not phase, BEAT_SECONDS)


async def describe(report: Report, traffic: Traffic) -> dict[str, Any]:
    """The status document, and what the dashboard needs besides."""
    status = await report.status()
    journal = report.supervisor.journal
    triples, memories = bool(journal.triples.ledger.queue), bool(journal.memories.ledger.queue)
    backlogs = {Feature.GRAPH: triples, Feature.EVENTS: triples, Feature.MEMORY: memories}
    counts = traffic.features.values()
    is_default = report.config in (None, mayros_dir() / "cortex-supervisor.json5")
    now = time.time()
    return status | {
        "now": now,
        "stopped": report.supervisor.view.exited,
        "configOption": "" if is_default else shlex.join(["--config", str(report.config)]),
        "crash": crash_behind(status),
        "outlook": {question: reply._asdict() for question, reply in advise(status, now).items()},
        "features": {feature: service(status, feature, backlog=backlogs.get(feature, False)) for feature in Feature},
        "traffic": {
            "requests": sum((each.requests for each in counts), Counter[str]()),
            "attempts": sum(report.supervisor.breakers.attempts.values(), Counter[str]()),
            "refused": traffic.refusals.total(),
            "latencyBounds": LATENCY_BOUNDS,
            "latencies": [sum(bucket) for bucket in zip(*(each.latencies for each in counts), strict=True)],
        },
    }
