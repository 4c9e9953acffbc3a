"""Canaries for what Cortex's clients depend on. Their results go into the verdict and nowhere else."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Sequence

import aiohttp

from cortex_supervisor.cortex.binary import clean_environment
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.ownership.processes import signal_group
from cortex_supervisor.policy.retry import doubling
from cortex_supervisor.policy.verdict import CheckResult
from cortex_supervisor.settings.models import Check
from cortex_supervisor.upstream.pool import describe

FIRST_RETRY_SECONDS = 0.5


class Checks:
    def __init__(self, checks: Sequence[Check], incidents: Incidents) -> None:
        self._incidents = incidents
        self._results: dict[Check, CheckResult] = {}
        self._changed = asyncio.Event()
        self.configure(checks)

    @property
    def results(self) -> list[CheckResult]:
        return list(self._results.values())

    def configure(self, checks: Sequence[Check]) -> None:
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
            error = await run_check(check)
            if error and not failures:
                self._incidents.record("check", f"The check {check.name} fails: {error}.", bad=True)
            elif failures and not error:
                self._incidents.record("check", f"The check {check.name} passes again.")
            if check in self._results:
                self._results[check] = CheckResult(check.name, check.critical, error is None, error)
            interval = check.interval_ms / 1000
            await asyncio.sleep(doubling(FIRST_RETRY_SECONDS, failures, interval) if error else interval)
            failures = failures + 1 if error else 0


async def run_check(check: Check) -> str | None:
    """What is wrong, or None. It never quotes the URL or a command's output, which may hold credentials."""
    try:
        async with asyncio.timeout(check.timeout_ms / 1000):
            if check.url:
                return await _get(check.url)
            if check.command:
                return await _run(check.command)
            host, _, port = str(check.tcp).rpartition(":")
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, host.strip("[]"), int(port)
            )
            transport.close()
            return None
    except aiohttp.ClientSSLError:
        return "TLS failed"
    except aiohttp.ClientConnectorError as error:
        return describe(error.os_error)
    except OSError as error:
        return describe(error)
    except (aiohttp.ClientError, ValueError) as error:
        return f"no valid answer ({type(error).__name__})"


async def _get(url: str) -> str | None:
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return None if 200 <= response.status < 300 else f"HTTP {response.status}"


async def _run(command: Sequence[str]) -> str | None:
    nothing = subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=nothing,
        stdout=nothing,
        stderr=nothing,
        env=clean_environment(os.environ),
        start_new_session=True,
    )
    try:
        code = await process.wait()
    finally:
        signal_group(process.pid, signal.SIGKILL)
        await process.wait()
    return f"exit code {code}" if code else None
