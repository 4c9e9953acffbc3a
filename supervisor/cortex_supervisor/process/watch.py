"""Acting on the health of the Cortex that is being served."""

from contextlib import suppress

import structlog

from cortex_supervisor.cortex.connection import Failure
from cortex_supervisor.policy.restart import RestartBudget
from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.process.lock import Lock
from cortex_supervisor.process.runner import Runner
from cortex_supervisor.settings.current import Current

log = structlog.get_logger()


async def watch_health(runner: Runner, budget: RestartBudget, lock: Lock, current: Current) -> None:
    """Closes the link once Cortex has failed too many probes."""
    link, prober, liveness = runner.link, runner.prober, runner.liveness
    assert link and prober
    async for _ in prober.rounds():
        if link.owned:
            with suppress(OSError):
                lock.take()
        limit = current.settings.supervisor.health.failures
        if not liveness.failures:
            budget.healthy()
            continue
        budget.unwell()
        log.warning("a health probe failed", failures=liveness.failures, limit=limit)
        if liveness.failures < limit:
            continue
        if liveness.is_silent:
            link.close(f"it did not answer {limit} probes in a row")
        elif link.owned:  # Letting go of an attached Cortex that still answers would mend nothing.
            with suppress(Failure):
                await runner.quiesce(Phase.STOPPING, insist=False)
            link.close(f"it said unhealthy to {limit} probes in a row")
