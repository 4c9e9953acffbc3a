"""The state of everything, as a verdict and as the status document."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from cortex_supervisor import __version__
from cortex_supervisor.cortex.gate import Gate
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.database import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.queue import Queue
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.verdict import Facts, Verdict, judge
from cortex_supervisor.process.checks import Checks
from cortex_supervisor.process.front import Front
from cortex_supervisor.process.lifecycle import Lifecycle
from cortex_supervisor.process.runner import Runner
from cortex_supervisor.process.snapshot_guard import LOST
from cortex_supervisor.settings.current import Current


@dataclass
class Report:
    current: Current
    layout: Layout
    gate: Gate
    front: Front
    journal: Journal
    queue: Queue
    runner: Runner
    lifecycle: Lifecycle
    checks: Checks
    incidents: Incidents
    ready: bool = False
    stopping: bool = False
    started: float = field(default_factory=time.monotonic)

    def verdict(self) -> Verdict:
        gate, journal = self.gate, self.journal
        return judge(
            Facts(
                phase=gate.phase,
                why=gate.why,
                gave_up=self.lifecycle.gave_up,
                blocked=self.lifecycle.blocked,
                said=self.runner.liveness.said,
                probe_failures=self.runner.liveness.failures,
                spare_port=None if self.front.has_main_port else self.front.spare_port,
                breakers={feature.value: breaker.state for feature, breaker in gate.breakers.items()},
                checks=self.checks.results,
                pending=journal.pending,
                rejected=len(journal.rejected),
                journal_full=journal.room.full,
                journal_error=journal.database.error,
                flush_error=journal.triples.flush_error,
                damaged_journals=self._set_aside("journal"),
                lost_snapshots=self._set_aside(LOST),
                memory_full=journal.memories.full,
            )
        )

    def health(self) -> dict[str, Any]:
        status, reasons = self.verdict()
        return {"status": status, "reasons": [reason._asdict() for reason in reasons]}

    async def status(self) -> dict[str, Any]:
        journal = self.journal
        oldest = None
        with suppress(JournalError):
            oldest = await self.queue.oldest_seconds()
        return self.health() | {
            "url": self.front.url,
            "pid": os.getpid(),
            "version": __version__,
            "ready": self.ready,
            "stopping": self.stopping,
            "uptimeSeconds": round(time.monotonic() - self.started, 3),
            "cortex": self._cortex(),
            "breakers": {feature: breaker.state for feature, breaker in self.gate.breakers.items()},
            "journal": {
                "pending": journal.pending,
                "rejected": len(journal.rejected),
                "unsaved": len(journal.triples.unsaved),
                "oldestSeconds": oldest,
                "bytes": journal.database.size,
                "limit": self.current.settings.supervisor.journal.max_writes,
            },
            "checks": [result._asdict() for result in self.checks.results],
            "lanes": self.runner.link.lanes.count if self.runner.link else self.runner.lanes,
            "incidents": list(self.incidents.recent),
        }

    def _cortex(self) -> dict[str, Any]:
        runner, ended = self.runner, self.lifecycle.last_exit
        pid = runner.child.pid if runner.child and not runner.child.exited.done() else None
        memory = cpu = None
        with suppress(psutil.Error):
            if pid:
                process = psutil.Process(pid)
                memory, cpu = process.memory_info().rss, sum(process.cpu_times()[:2])
        return {
            "state": self.gate.phase,
            "owned": runner.child is not None,
            "pid": pid,
            "port": runner.link.port if runner.link else None,
            "version": str(runner.version) if runner.version else None,
            "restarts": sum(self.lifecycle.restarts.values()),
            "uptimeSeconds": runner.serving_since and round(time.monotonic() - runner.serving_since, 3),
            "memoryBytes": memory,
            "cpuSeconds": cpu,
            "memoryFull": self.journal.memories.full,
            "lastExit": ended and ended._asdict(),
        }

    def _set_aside(self, name: str) -> list[str]:
        return sorted(map(str, self.layout.set_aside.glob(f"{name}.*")))
