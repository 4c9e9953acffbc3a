"""Probing one Cortex."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.policy.liveness import Liveness, Sign
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.connection import Failure, Unsent
from cortex_supervisor.upstream.pool import CHEAP_ROUTE, Pool

FRESH_SECONDS = 1.0
ONE_LANE_FRESH_SECONDS = 5.0
_CLIENTS_SHARE = 1 / 20
"""Of Cortex's time, for the scans that clients' health requests cause."""
_MOST_SECONDS_PER_TRIPLE = 2e-6
_SIGNS = {"healthy": Sign.HEALTHY, "ok": Sign.HEALTHY, "degraded": Sign.DEGRADED, "unhealthy": Sign.UNHEALTHY}


class Scan(NamedTuple):
    sign: Sign
    answer: Answer | None
    ended: float


class Prober:
    def __init__(self, pool: Pool, current: Current, liveness: Liveness) -> None:
        self._pool = pool
        self._current = current
        self._liveness = liveness
        self._last = Scan(Sign.SILENT, None, -math.inf)
        self._scanning: asyncio.Task[Scan] | None = None

    async def scan(self, max_age: float = 0.0) -> Scan:
        """Asks the health route. Callers that overlap share one answer."""
        if self._last.answer and time.monotonic() - self._last.ended < max_age:
            return self._last
        # It outlives a caller that gives up, since Cortex scans on regardless. It ends with its timeout or the pool.
        if self._scanning is None or self._scanning.done():
            self._scanning = asyncio.create_task(self._scan_and_keep())
        return await asyncio.shield(self._scanning)

    async def answer_for_clients(self) -> Answer | None:
        if self._pool.silent or (self._liveness.failures and self._last.answer is None):
            return None
        fresh = FRESH_SECONDS if self._pool.lanes.count > 1 else ONE_LANE_FRESH_SECONDS
        return (await self.scan(max(fresh, self._pool.last_scan / _CLIENTS_SHARE))).answer

    async def rounds(self) -> AsyncIterator[None]:
        """Probes for ever, and yields after each probe has been counted."""
        pool, liveness = self._pool, self._liveness
        scanned = time.monotonic()
        sign, successes = Sign.ALIVE, 0
        while True:
            await asyncio.sleep(self._current.settings.supervisor.health.interval_ms / 1000)
            if sign is not Sign.SILENT:
                successes = pool.successes
            if liveness.wants_scan(since_scan=time.monotonic() - scanned, scan_cost=pool.last_scan):
                sign, _, scanned = await self.scan()
            else:
                answer = await self._get(CHEAP_ROUTE)
                sign = Sign.ALIVE if answer and answer.status < 500 else Sign.SILENT
            liveness.observe(sign, requests_succeeded=pool.successes > successes)
            successes = pool.successes
            yield

    async def _scan_and_keep(self) -> Scan:
        self._last = await self._scan()
        return self._last

    async def _scan(self) -> Scan:
        started = time.monotonic()
        answer = await self._get(self._current.settings.supervisor.health.path)
        ended = time.monotonic()
        if answer is None:
            return Scan(Sign.SILENT, None, ended)
        if answer.status == 429:
            return Scan(Sign.ALIVE, self._last.answer, ended)
        sign = _SIGNS.get(str(answer.fields().get("status")))
        if sign is None or (sign is Sign.HEALTHY and not answer.ok):
            return Scan(Sign.ALIVE if answer.ok else Sign.SILENT, answer if answer.ok else None, ended)
        # A probe is also slow when the machine is busy, and that is no reason to look less often.
        count = re.search(rb"(\d{1,12}) triples", answer.body)
        self._pool.last_scan = min(ended - started, int(count[1]) * _MOST_SECONDS_PER_TRIPLE) if count else 0.0
        return Scan(sign, answer, ended)

    async def _get(self, path: str) -> Answer | None:
        pool = self._pool
        try:
            timeout = self._current.settings.supervisor.health.timeout_ms / 1000
            return await pool.send(pool.own_request("GET", path), timeout, None)
        except Failure as failure:
            if isinstance(failure, Unsent) and not pool.owned:
                await pool.is_dead()
            return None
