"""The state of everything, as a verdict and as the status document."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from cortex_supervisor import __version__
from cortex_supervisor.cortex import binary
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.states import WriteState
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.address import Address
from cortex_supervisor.policy.deletions import Deletion
from cortex_supervisor.policy.recap import recap
from cortex_supervisor.policy.refusals import Refusals
from cortex_supervisor.policy.standing import Standing, worst
from cortex_supervisor.policy.verdict import Facts, Verdict, judge
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.load import Loaded
from cortex_supervisor.supervise.checks import Checks
from cortex_supervisor.supervise.snapshot_guard import LOST
from cortex_supervisor.supervise.supervisor import Supervisor


@dataclass
class Report:
    current: Current
    layout: Layout
    address: Address
    supervisor: Supervisor
    checks: Checks
    loaded: Loaded
    """The settings that the daemon started with, and where they came from."""
    ready: bool = False
    stopping: bool = False
    started: float = field(default_factory=time.monotonic)
    refusals: Refusals = field(default_factory=lambda: Refusals(time.monotonic))
    outage: dict[str, object] | None = None
    """The one under way. The monitor keeps this and `deletions` up to date."""
    deletions: list[Deletion] = field(default_factory=list)

    def verdict(self) -> Verdict:
        view, journal = self.supervisor.view, self.supervisor.journal
        breakers = self.supervisor.breakers.items()
        return judge(
            Facts(
                phase=view.phase,
                why=view.why,
                exiting=view.exiting,
                next_start=self.supervisor.lifecycle.next_start,
                gave_up=self.supervisor.lifecycle.gave_up,
                blocked=self.supervisor.lifecycle.blocked,
                said=self.supervisor.runner.liveness.said,
                silent=view.pool is not None and view.pool.silent,
                probe_failures=self.supervisor.runner.liveness.failures,
                spare_port=None if self.address.has_main_port else self.address.spare_port,
                breakers={feature.value: breaker.state for feature, breaker in breakers if breaker.is_failing},
                checks=self.checks.results,
                pending=journal.pending - self.supervisor.trace_expiry.pending,
                rejected=journal.rejected,
                journal_full=journal.limits.full,
                journal_error=journal.file.error,
                displacement=self.supervisor.folder.displacement(),
                flush_error=journal.triples.flush_error,
                damaged_journals=self._set_aside("journal"),
                lost_snapshots=self._set_aside(LOST),
                memory_full=journal.memories.capacity.full,
                memory_nearly_full=journal.memories.capacity.nearly_full,
                standing=worst(self._standings().values()),
                refused=self.refusals.lasting(),
                archive_error=self.supervisor.archive.error,
                repairing=bool(self.supervisor.archive.repairing),
                data_missing=self.supervisor.witness.loss,
                backup_error=self.supervisor.backups.error,
                backup_overdue=self.supervisor.backups.is_overdue,
            )
        )

    def health(self) -> dict[str, Any]:
        status, reasons = self.verdict()
        return {"status": status, "reasons": [reason._asdict() for reason in reasons]}

    async def status(self) -> dict[str, Any]:
        journal, runner, incidents = self.supervisor.journal, self.supervisor.runner, self.supervisor.incidents
        oldest = None
        with suppress(JournalError):
            oldest = await self.supervisor.review.oldest_seconds()
        return self.health() | {
            "url": self.address.url,
            "pid": os.getpid(),
            "version": __version__,
            "ready": self.ready,
            "stopping": self.stopping,
            "uptimeSeconds": round(time.monotonic() - self.started, 3),
            "dialect": self.current.settings.supervisor.dialect,
            "cortex": self._cortex(),
            "breakers": {feature: breaker.state for feature, breaker in self.supervisor.breakers.items()},
            "journal": {
                "pending": journal.pending,
                "rejected": journal.rejected,
                "unsaved": journal.triples.ledger.count(WriteState.DELIVERED),
                "oldestSeconds": oldest,
                "bytes": journal.file.size,
                "limit": self.current.settings.supervisor.journal.max_writes,
            },
            "archive": self._archive(),
            "backup": self.supervisor.backups.status(),
            "checks": [result._asdict() for result in self.checks.results],
            "lanes": runner.pool.lanes.count if runner.pool else runner.lanes,
            "outage": self.outage,
            "lastDay": recap(incidents.recent, incidents.dropped, self.deletions, time.time()),
            "incidents": list(incidents.recent),
        }

    def _cortex(self) -> dict[str, Any]:
        runner, ended = self.supervisor.runner, self.supervisor.lifecycle.last_exit
        pid = runner.child.pid if runner.child and not runner.child.exited.done() else None
        memory = cpu = None
        with suppress(psutil.Error):
            if pid:
                process = psutil.Process(pid)
                memory, cpu = process.memory_info().rss, sum(process.cpu_times()[:2])
        is_newer = runner.version is not None and runner.version > binary.NEWEST_KNOWN
        return {
            "state": self.supervisor.view.phase,
            "owned": runner.child is not None,
            "pid": pid,
            "port": runner.pool.port if runner.pool else None,
            "openBecause": runner.open_because,
            "version": str(runner.version) if runner.version else None,
            "warning": f"This version is newer than we know: {binary.UNKNOWN_ROUTES}." if is_newer else None,
            "restarts": sum(self.supervisor.lifecycle.restarts.values()),
            "uptimeSeconds": runner.serving_since and round(time.monotonic() - runner.serving_since, 3),
            "memoryBytes": memory,
            "cpuSeconds": cpu,
            "memoryFull": self.supervisor.journal.memories.capacity.full,
            "lastExit": ended and ended._asdict(),
        }

    def _archive(self) -> dict[str, Any]:
        answers = self._standings()
        return self.supervisor.archive.status() | {"reads": Standing.NONE not in answers.values(), "answers": answers}

    def _standings(self) -> dict[Store, Standing]:
        return {store: self.supervisor.reads.standing(store) for store in (Store.TRIPLES, Store.MEMORIES)}

    def _set_aside(self, name: str) -> list[str]:
        return sorted(map(str, self.layout.set_aside.glob(f"{name}.*")))
