"""Server-sent events. Each holds the whole state, so a subscriber that misses some has lost nothing."""

import asyncio
import json
import os
import shlex
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from cortex_supervisor.admin.advice import advise, service
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import Feature
from cortex_supervisor.proxy.traffic import LATENCY_BOUNDS, Traffic
from cortex_supervisor.settings.keys import KEYS
from cortex_supervisor.settings.layers import mayros_dir
from cortex_supervisor.settings.load import Loaded
from cortex_supervisor.supervise.phases import View
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.words import crash_behind

MOST_SUBSCRIBERS = 16
BEAT_SECONDS = 1.0
STALL_SECONDS = 30.0

_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncache-control: no-store\r\nx-accel-buffering: no\r\n"
    b"connection: close\r\n\r\n"
)


class Events:
    """Each subscriber's own request does the work, so with none there is no task and no timer."""

    def __init__(self, view: View, describe: Callable[[], Awaitable[object]]) -> None:
        self.subscribers = 0
        self._view = view
        self._describe = describe

    async def stream(self, transport: asyncio.Transport, request: Request) -> Answer | None:
        if self.subscribers >= MOST_SUBSCRIBERS:
            message = f"{MOST_SUBSCRIBERS} event streams are open, which is the limit. Close one."
            return Answer.error(503, "TOO_MANY_SUBSCRIBERS", message).with_header("Retry-After", 5)
        self.subscribers += 1
        try:
            await self._feed(transport, request.method == "HEAD")
        finally:
            self.subscribers -= 1
        return None

    async def _feed(self, transport: asyncio.Transport, head_only: bool) -> None:
        """It never waits for a write, so a subscriber cannot hold up a stop."""
        if not transport.is_closing():
            transport.write(_HEAD)
        sent_at = time.monotonic()
        is_last = head_only
        while not (is_last or transport.is_closing()) and time.monotonic() - sent_at < STALL_SECONDS:
            phase, is_last = self._view.phase, self._view.exited
            if not transport.get_write_buffer_size():
                document = json.dumps(await self._describe(), separators=(",", ":"))
                if not transport.is_closing():
                    transport.write(f"event: status\ndata: {document}\n\n".encode())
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
    config = report.loaded.file
    is_default = config in (None, mayros_dir() / "cortex-supervisor.json5")
    now = time.time()
    return status | {
        "now": now,
        "stopped": report.supervisor.view.exited,
        "configOption": "" if is_default else shlex.join(["--config", str(config)]),
        "variables": _variables(report.loaded),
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


def _variables(loaded: Loaded) -> list[str]:
    """Assignments for a shell, which give a command what the daemon got from flags and its data folder."""
    names = {name for name, origin in loaded.origins.items() if origin == "flag"}
    folder = KEYS["cortex.dataDir"]
    is_moved = any(map(os.environ.get, (folder.variable, "MAYROS_HOME", "MAYROS_STATE_DIR", "MAYROS_CONFIG_PATH")))
    if is_moved and loaded.origins[folder.name] != str(loaded.file):
        names.add(folder.name)
    return [f"{KEYS[name].variable}={shlex.quote(str(KEYS[name].value_in(loaded.settings)))}" for name in sorted(names)]
