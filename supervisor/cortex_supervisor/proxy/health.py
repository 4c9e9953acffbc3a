"""`/api/v1/health`. It is always an answer of Cortex's or a 200: Mayros locks itself out for 30 s after a few 5xx."""

import asyncio
import math
import time
from contextlib import suppress

from cortex_supervisor import dialect
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.dialect.scope import Scope
from cortex_supervisor.policy.standing import Standing
from cortex_supervisor.policy.verdict import Status
from cortex_supervisor.proxy.forwarding import ARCHIVE_AFTER
from cortex_supervisor.proxy.misses import UNAVAILABLE
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import Hold

_SHORTEST_PROBE_WAIT = 1.0


class Health:
    def __init__(self, current: Current, report: Report) -> None:
        self._current = current
        self._report = report
        self._supervisor = report.supervisor

    async def answer(self, scope: Scope) -> Answer:
        settings = self._current.settings
        seconds = settings.supervisor.hold_ms / 1000
        timeout = settings.cortex.resilience.timeout_ms / 1000 if scope.is_here else math.inf
        deadline = time.monotonic() + dialect.OTHERS_SHARE * timeout
        answer = await self._ask_cortex(min(seconds, ARCHIVE_AFTER) if self._stands_in(scope) else seconds, deadline)
        if answer and not (self._stands_in(scope) and answer.fields().get("status") not in ("healthy", "ok")):
            return answer
        status, reasons = self._report.verdict()
        verdict = Status.DEGRADED if status is Status.HEALTHY else status
        said = {"status": "ok", "verdict": verdict} if self._stands_in(scope) else {"status": verdict}
        return Answer.of(200, said | {"components": {}, "reasons": [each._asdict() for each in reasons]}, UNAVAILABLE)

    def _stands_in(self, scope: Scope) -> bool:
        """Mayros asks in order to decide whether to send anything. It should, as long as we can serve it ourselves."""
        journal = self._supervisor.journal
        return (
            scope.is_here
            and not (self._supervisor.view.exiting or journal.limits.full or journal.file.error)
            and Standing.NONE not in map(self._supervisor.reads.standing, (Store.TRIPLES, Store.MEMORIES))
        )

    async def _ask_cortex(self, seconds: float, deadline: float) -> Answer | None:
        view, hold = self._supervisor.view, Hold(seconds)
        while True:
            patience = min(view.patience(seconds), deadline - time.monotonic())
            await hold.until(view.watch, lambda: view.pool or not view.worth_waiting, patience)
            pool, prober = view.pool, self._supervisor.runner.prober
            with suppress(TimeoutError):
                async with asyncio.timeout(min(max(hold.left, _SHORTEST_PROBE_WAIT), deadline - time.monotonic())):
                    if pool and prober and (answer := await prober.answer_for_clients()):
                        return answer
            if pool is None or pool.silent or time.monotonic() >= deadline or not await pool.is_dead():
                return None
