"""Tells `policy.outage` what the daemon sees, and puts on record what it decides."""

import asyncio
import math
import time
from collections import Counter

import psutil

from cortex_supervisor import __version__
from cortex_supervisor.admin.last_run import LastRun, Run
from cortex_supervisor.incidents import Incident
from cortex_supervisor.policy.outage import FROZEN, NO_DAEMON, Outage, Outages, Toll
from cortex_supervisor.policy.verdict import Phase, Verdict
from cortex_supervisor.proxy.traffic import SLOW_SECONDS, Traffic
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.supervise.supervisor import Supervisor
from cortex_supervisor.waiting import uptime
from cortex_supervisor.words import exact_duration

PULSE_SECONDS = 0.25
THAW_SECONDS = 1.0
"""A request that is answered this soon after a freeze may have waited through all of it."""
SUSPEND_SECONDS = 30.0
"""A machine may hold its processes still for this long as it falls asleep and wakes, which is no freeze of ours."""

_SILENT = "Cortex answered nothing"
_STOPPED = "the daemon was stopped"
_FAULTS = {
    "cortex_silent": _SILENT,
    "journal_unwritable": "the journal could not be written",
    "journal_full": "the journal was full",
    "data_displaced": "the data folder was moved or deleted",
}
_OCCASIONS = {
    Phase.UPDATING: "Cortex was being updated",
    Phase.STOPPING: "Cortex was being restarted",
    Phase.RUNNING: "Cortex was being checked against the archive and the journal",
}


def has_no_cortex(supervisor: Supervisor) -> bool:
    """Not when restart attempts are used up: the crashes are then on record as the cause."""
    phase = supervisor.view.phase
    return phase is Phase.ABSENT or (phase is Phase.FAILED and not supervisor.lifecycle.gave_up)


class OutageRecorder:
    def __init__(self, report: Report, traffic: Traffic) -> None:
        self.outages = Outages(time.monotonic)
        self._report = report
        self._traffic = traffic
        self._supervisor = report.supervisor
        self._incidents = report.supervisor.incidents
        self._totals = Counter[str]()
        self._spell: tuple[float, float] | None = None
        self._beat = time.monotonic()
        self._asleep = uptime() - self._beat
        """How long the machine had slept in all at the last beat."""
        self._frozen = self._thawed = 0.0
        self._began: tuple[float, float] | None = None
        """The present outage's start by the monotonic clock and by the wall clock."""

    def take_over(self, last_run: LastRun) -> None:
        """The time since the last daemon was seen is an outage. After a clean stop, only since the machine booted."""
        self._beat = time.monotonic()
        if (last := last_run.found) is None:
            return
        now, seen_at = time.time(), last_run.seen_at
        away = max(0.0, now - seen_at)
        causes, gap = list(last.outage_causes), exact_duration(away)
        before_boot = min(away, max(0.0, psutil.boot_time() - seen_at))
        if last.stopped:
            self._incidents.record("daemon", f"The daemon ({__version__}) started, {gap} after it was stopped.")
            now, away = now - before_boot, away - before_boot
        else:
            how = "ended when the machine lost power or was reset" if before_boot else "was killed or crashed"
            self._incidents.record("daemon", f"The last daemon {how}. This one started within {gap} of that.", bad=True)
            causes.append(f"the daemon {how}")
        since = self._beat - max(away, now - (last.outage_began or now))
        for cause in causes or [_STOPPED]:
            outage = self.outages.note(cause, since)
        counts = Counter(last.outage_counts) + Counter({NO_DAEMON: max(1, round(away * 1000))})
        outage.toll.add(Toll(counts, last.outage_slowest))

    def bequeath(self, run: Run) -> None:
        """Adds the outage under way, for the next daemon to finish."""
        if (outage := self.outages.present) and outage.is_worth_a_record:
            run.outage_began, run.outage_causes = self._wall_start(outage), outage.causes or [outage.occasion]
            run.outage_counts, run.outage_slowest = dict(outage.toll.counts), outage.toll.slowest

    def hear(self, incident: Incident) -> None:
        if incident["kind"] in ("crash", "detach"):
            self.outages.note(incident["cause"])

    async def keep_pulse(self) -> None:
        """A frozen daemon times no request, so it has to notice the freeze itself."""
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            self._feel_pulse()

    def unseen_wait(self) -> float:
        """How long a request that has just been answered may have waited in the kernel, before it could be timed."""
        self._feel_pulse()
        return self._frozen if time.monotonic() - self._thawed < THAW_SECONDS else 0.0

    def look(self, verdict: Verdict | None, slowest: float) -> None:
        """`slowest` is of the requests since the last look. There is no verdict once the daemon is leaving."""
        totals = self._count()
        toll, self._totals = Toll(totals - self._totals, slowest), totals
        match self.outages.observe(toll, self._note_troubles(verdict) if verdict else self._note_exit()):
            case Outage() as outage:
                message, figures, cause = outage.message, outage.figures, outage.cause
                self._incidents.record("recovery", message, bad=outage.is_bad, figures=figures, cause=cause)
            case Toll() as stray:
                self._incidents.add_requests(stray)
        self._report.outage = None
        if (present := self.outages.present) and present.is_worth_a_record:
            self._report.outage = {"since": self._wall_start(present), "cause": present.cause}

    def _feel_pulse(self) -> None:
        last, self._beat = self._beat, time.monotonic()
        asleep_before, self._asleep = self._asleep, uptime() - self._beat
        has_slept = self._asleep - asleep_before >= SLOW_SECONDS
        if (gap := self._beat - last) >= (SUSPEND_SECONDS if has_slept else SLOW_SECONDS):
            outage = self.outages.note("the daemon was frozen, or starved of CPU or memory", last, self._beat)
            outage.toll.counts[FROZEN] += math.ceil(gap * 1000)
            self._frozen, self._thawed = gap, self._beat

    def _note_troubles(self, verdict: Verdict) -> str | None:
        """Returns why clients are not served as usual, if they are not."""
        view, codes = self._supervisor.view, {reason.code for reason in verdict.reasons}
        pool = view.pool
        if pool and (spell := pool.silence.spell) and spell != self._spell:
            self._spell = spell
            self.outages.note(_SILENT, *spell, fault=False)
        causes = [cause for code, cause in _FAULTS.items() if code in codes]
        causes += [
            f"{name} requests kept failing" for name, each in self._supervisor.breakers.items() if each.is_failing
        ]
        if has_no_cortex(self._supervisor):
            causes.append(f"there was no Cortex ({view.why})")
        for cause in causes:
            self.outages.note(cause)
        if causes or pool is None or pool is not self._supervisor.journal.caught_up_with:
            return _OCCASIONS.get(view.phase, "Cortex was starting")
        return None

    def _note_exit(self) -> str:
        cause = _STOPPED if self._report.stopping else "the daemon made way for the installed version"
        self.outages.note(cause)
        return cause

    def _count(self) -> Counter[str]:
        traffic = self._traffic
        totals = sum((each.fallbacks for each in traffic.features.values()), self._supervisor.journal.recovered)
        del totals["unavailable"]  # Those are errors, or answers about health.
        overloaded = traffic.refusals["TOO_MANY_REQUESTS"] + traffic.refusals["TOO_MANY_CONNECTIONS"]
        failed = overloaded + sum(each.requests["error"] for each in traffic.features.values())
        return totals + Counter(held=traffic.held, slow=traffic.slow, failed=failed)

    def _wall_start(self, outage: Outage) -> float:
        """The same each time, so that an unchanged record is not written again."""
        if self._began is None or self._began[0] != outage.began:
            self._began = outage.began, max(0.0, time.time() - (time.monotonic() - outage.began))
        return self._began[1]
