"""From facts to `healthy`, `degraded` or `unhealthy`, with reasons that say what is wrong and what still works."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cortex_supervisor.policy.breaker import BreakerState
from cortex_supervisor.policy.liveness import Sign
from cortex_supervisor.policy.refusals import Streak
from cortex_supervisor.policy.standing import Standing


class Status(StrEnum):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNHEALTHY = "unhealthy"


class Phase(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    BACKOFF = "backoff"
    STOPPING = "stopping"
    UPDATING = "updating"
    FAILED = "failed"
    ABSENT = "absent"

    @property
    def returning(self) -> bool:
        """Whether Cortex is worth waiting for."""
        return self not in (Phase.FAILED, Phase.ABSENT)


class Reason(NamedTuple):
    code: str
    message: str
    severity: Status = Status.DEGRADED


class Verdict(NamedTuple):
    status: Status
    reasons: list[Reason]

    @property
    def summary(self) -> str:
        return f"{self.status}: {self.reasons[0].message}" if self.reasons else self.status


class CheckResult(NamedTuple):
    name: str
    critical: bool
    passing: bool | None = None
    """None until its first run has ended."""
    error: str | None = None


@dataclass(frozen=True)
class Facts:
    phase: Phase = Phase.RUNNING
    why: str = ""
    """Why Cortex is in that phase."""
    exiting: bool = False
    next_start: float = 0.0
    """Seconds until Cortex is started again, after a crash."""
    gave_up: bool = False
    """Restart attempts were used up, and Cortex has not run since."""
    blocked: bool = False
    """Something that only a person can remove keeps Cortex from starting."""
    said: Sign | None = None
    silent: bool = False
    """Cortex runs, and is known to answer nothing."""
    probe_failures: int = 0
    spare_port: int | None = None
    breakers: Mapping[str, BreakerState] = field(default_factory=dict)
    """Those that have opened, and have had no successful trial since."""
    checks: Sequence[CheckResult] = ()
    pending: int = 0
    rejected: int = 0
    journal_full: bool = False
    journal_error: str | None = None
    displacement: str | None = None
    flush_error: str | None = None
    damaged_journals: Sequence[str] = ()
    lost_snapshots: Sequence[str] = ()
    memory_full: bool = False
    memory_nearly_full: bool = False
    standing: Standing = Standing.NONE
    refused: Sequence[Streak] = ()
    archive_error: str | None = None
    repairing: bool = False
    data_missing: str | None = None
    backup_error: str | None = None
    backup_overdue: bool = False


def judge(facts: Facts) -> Verdict:
    if facts.displacement:  # Any other reason would promise what no longer holds.
        message = (
            f"{facts.displacement}, so new writes are refused. Put it back, or stop the daemon and start it again."
        )
        return Verdict(Status.UNHEALTHY, [Reason("data_displaced", message, Status.UNHEALTHY)])
    reasons = [*_cortex(facts), *_journal(facts), *_archive(facts), *_features(facts), *_checks(facts)]
    reasons.sort(key=lambda reason: reason.severity is not Status.UNHEALTHY)
    return Verdict(reasons[0].severity if reasons else Status.HEALTHY, reasons)


def _meanwhile(facts: Facts) -> str:
    reads = {
        Standing.SURE: "reads come from the archive",
        Standing.UNSURE: "protected names are refused, other reads come from the archive, which may be stale,",
        Standing.NONE: "protected names are refused, other reads get empty answers",
    }[facts.standing]
    if facts.journal_full or facts.journal_error:  # Those reasons say what becomes of writes.
        return f"Meanwhile {reads.rstrip(',')}."
    return f"Meanwhile {reads} and writes are {'refused' if facts.exiting else 'queued'}."


def _cortex(facts: Facts) -> Iterator[Reason]:
    because, meanwhile = f": {facts.why}" if facts.why else "", _meanwhile(facts)
    if facts.next_start:
        wait = f"{math.ceil(facts.next_start):,} s"
        because += f"; run `restart`, or wait {wait}" if facts.phase is Phase.FAILED else f"; it starts in {wait}"
    if facts.phase is not Phase.RUNNING:
        if facts.gave_up or facts.phase is Phase.FAILED:
            yield Reason("cortex_failed", f"Cortex cannot be kept running{because}. {meanwhile}", Status.UNHEALTHY)
        elif facts.phase is Phase.ABSENT:
            severity = Status.UNHEALTHY if facts.blocked else Status.DEGRADED
            yield Reason("cortex_absent", f"There is no Cortex{because}. {meanwhile}", severity)
        else:
            doing = "waiting to restart" if facts.phase is Phase.BACKOFF else facts.phase
            yield Reason(f"cortex_{facts.phase}", f"Cortex is {doing}{because}. {meanwhile}")
    if facts.said is Sign.UNHEALTHY:
        yield Reason("cortex_unhealthy", "Cortex says that it is unhealthy; see `logs`.", Status.UNHEALTHY)
    elif facts.phase is Phase.RUNNING and (facts.silent or facts.probe_failures):
        yield Reason("cortex_silent", f"Cortex runs, but answers nothing. {meanwhile}")
    elif facts.phase is Phase.RUNNING and facts.said is Sign.DEGRADED:
        yield Reason("cortex_degraded", "Cortex says that it is degraded. It is served as usual.")
    if facts.spare_port:
        yield Reason(
            "spare_port",
            f"A Cortex that we do not run holds the clients' port, so they bypass us; we serve on {facts.spare_port} "
            "and take over when it has gone.",
        )


def _journal(facts: Facts) -> Iterator[Reason]:
    refused = "New writes are refused, and accepted ones are kept."
    if facts.journal_error:
        message = f"The journal cannot be written ({facts.journal_error}); free some disk space. {refused}"
        yield Reason("journal_unwritable", message, Status.UNHEALTHY)
    if facts.journal_full:
        message = f"The journal is full; bring Cortex back, use `queue drop` or raise its limits. {refused}"
        yield Reason("journal_full", message, Status.UNHEALTHY)
    for path in facts.damaged_journals:
        yield Reason(
            "journal_damaged",
            f"A damaged journal was set aside as {path}, so writes that had not reached the archive may be lost. "
            "New writes are safe. Remove it to clear this.",
        )
    for path in facts.lost_snapshots:
        yield Reason(
            "snapshot_damaged",
            f"Cortex could not load its memory snapshot, now at {path}, and there was no good copy. Memories written "
            "through the proxy were put back. Remove it to clear this.",
        )
    if facts.flush_error:
        yield Reason("flush_failing", f"Cortex does not flush ({facts.flush_error}). Its writes stay in the journal.")
    if facts.pending:
        yield Reason("writes_pending", f"Writes waiting on disk for Cortex: {facts.pending:,}.")
    if facts.rejected:
        yield Reason("writes_rejected", f"Queued writes that Cortex refused: {facts.rejected:,}. See `queue list`.")


def _archive(facts: Facts) -> Iterator[Reason]:
    if facts.data_missing:
        yield Reason("data_missing", facts.data_missing)
    if facts.archive_error and not facts.journal_error:
        message = f"The archive cannot be written ({facts.archive_error}). Writes stay in the journal meanwhile."
        yield Reason("archive_unwritable", message)
    if facts.repairing:
        yield Reason("archive_repairing", f"Cortex has lost triples, which are being put back. {_meanwhile(facts)}")
    if facts.backup_error:
        yield Reason("backup_failing", f"The scheduled backup fails: {facts.backup_error}. Cortex is not affected.")
    elif facts.backup_overdue:
        yield Reason("backup_overdue", "The scheduled backup is overdue. Cortex is not affected.")
    more_room = "Raise supervisor.memories and restart, or forget some."
    if facts.memory_full:
        message = "Cortex's memory is full, so each new memory evicts another, which only the archive then holds."
        yield Reason("memory_full", f"{message} {more_room}")
    if facts.memory_nearly_full:
        yield Reason("memory_nearly_full", f"Cortex's memory is over 80 % full. Nothing is evicted yet. {more_room}")


def _features(facts: Facts) -> Iterator[Reason]:
    for feature, state in facts.breakers.items():
        if state is BreakerState.OPEN:
            yield Reason("breaker_open", f"{feature} requests keep failing, so they fall back.")
        elif state is BreakerState.HALF_OPEN:
            yield Reason("breaker_open", f"{feature} requests kept failing, and no trial has succeeded since.")
    for client, route, status, length, _ in facts.refused:
        message = f"The last {length:,} writes of the client {client} to {route} got {status}, and are not stored."
        yield Reason("client_refused", message)


def _checks(facts: Facts) -> Iterator[Reason]:
    unaffected = " Cortex is served as usual." if not any(_cortex(facts)) and not any(_features(facts)) else ""
    for check in facts.checks:
        if check.passing is False:
            severity = Status.UNHEALTHY if check.critical else Status.DEGRADED
            yield Reason("check_failing", f"{check.name}: {check.error}.{unaffected}", severity)
        elif check.passing is None and check.critical:
            yield Reason("check_pending", f"{check.name}: it has not passed yet.", Status.UNHEALTHY)
