"""Canaries for what Cortex's clients depend on. Their results go into the verdict and nowhere else."""

import asyncio

from cortex_supervisor.incidents import Incidents
from cortex_supervisor.policy.retry import doubling
from cortex_supervisor.policy.verdict import CheckResult
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Check, Settings
from cortex_supervisor.supervise import outside

FIRST_RETRY_SECONDS = 0.5


class Checks:
    def __init__(self, current: Current, incidents: Incidents) -> None:
        self._current = current
        self._incidents = incidents
        self._results: dict[Check, CheckResult] = {}
        self._changed = asyncio.Event()
        self.configure()

    @property
    def results(self) -> list[CheckResult]:
        return list(self._results.values())

    def configure(self) -> None:
        checks = self._current.settings.supervisor.checks
        self._results = {check: self._results.get(check, CheckResult(check.name, check.critical)) for check in checks}
        self._changed.set()

    async def run(self) -> None:
        running: dict[Check, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._changed.wait()
                self._changed.clear()
                for check in running.keys() - self._results.keys():
                    running.pop(check).cancel()
                for check in self._results.keys() - running.keys():
                    running[check] = tasks.create_task(self._repeat(check))

    async def _repeat(self, check: Check) -> None:
        failures = 0
        while True:
            error = await run_check(check, self._current.settings)
            if error and not failures:
                self._incidents.record("check", f"The check {check.name} fails: {error}.", bad=True)
            elif failures and not error:
                self._incidents.record("check", f"The check {check.name} passes again.")
            if check in self._results:
                self._results[check] = CheckResult(check.name, check.critical, error is None, error)
            interval = check.interval_ms / 1000
            await asyncio.sleep(doubling(FIRST_RETRY_SECONDS, failures, interval) if error else interval)
            failures = failures + 1 if error else 0


async def run_check(check: Check, settings: Settings) -> str | None:
    """What is wrong, or None."""
    seconds = check.timeout_ms / 1000
    if check.url:
        return await outside.failure_of(outside.get(check.url), seconds)
    if check.command:
        return await outside.failure_of(outside.run(check.command, settings), seconds)
    return await outside.failure_of(outside.connect(str(check.tcp)), seconds)
