"""Looks at the daemon each second, to remember what happened and to tell the owner. No request waits for it."""

import asyncio
import math
import time
from collections import Counter

from cortex_supervisor import __version__
from cortex_supervisor.admin.attached import AttachedCrashes, AttachedWrites
from cortex_supervisor.admin.last_run import LastRun, Run
from cortex_supervisor.admin.notifications import Notifications
from cortex_supervisor.admin.traffic_history import BUCKETS, STEP, Sample, TrafficHistory
from cortex_supervisor.incidents import Incident
from cortex_supervisor.policy.outage import Outages
from cortex_supervisor.policy.silence import CERTAIN_AFTER
from cortex_supervisor.policy.verdict import Phase, Verdict
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import in_thread
from cortex_supervisor.words import duration

LOOK_SECONDS = 1.0
LAST_MESSAGE_SECONDS = 2.0
FIRST_BACKUP_SECONDS = 600.0
"""If no backup has been made or has failed this long after the start, none was due."""

_FAULTS = ("cortex_failed", "cortex_absent", "cortex_silent", "breaker_open", "journal_unwritable")
"""Reasons that mean an outage which nobody asked for."""


class Monitor:
    def __init__(self, report: Report, traffic: Traffic) -> None:
        self.history = TrafficHistory(report.layout.traffic)
        self._report = report
        self._traffic = traffic
        self._supervisor = supervisor = report.supervisor
        self._incidents = supervisor.incidents
        self._last_run = last_run = LastRun(report.layout.last_run)
        last = last_run.found or Run()
        self._notifications = Notifications(report.current, supervisor.incidents, last)
        self._began = time.time()
        self._outages = Outages(time.monotonic)
        self._attached = AttachedWrites(supervisor, last.exposed)
        self._attached_crashes = AttachedCrashes(supervisor)
        self._sampled = Counter[str]()
        self._absence = ""
        self._is_unwritable = False
        self._outage_began: float | None = None

    async def run(self) -> None:
        """Returns once Cortex has been stopped for good."""
        view = self._supervisor.view
        self._incidents.listen(self._hear)
        self._note_start()
        self._last_run.keep(self._this_run())
        self.history = await in_thread(self._loaded_history)
        save_at, saved = 0.0, self._notifications.accounts
        async with asyncio.TaskGroup() as senders:
            while not view.exited:
                seen = self._state()
                self._look(senders)
                if (accounts := self._notifications.accounts) != saved or time.monotonic() >= save_at:
                    save_at, saved = time.monotonic() + STEP, accounts
                    await self._save()
                await view.watch.until(lambda seen=seen: self._state() != seen, LOOK_SECONDS)  # type: ignore[misc]
            self._sample()
            how = "was stopped on request" if self._report.stopping else "made way for the installed version"
            self._incidents.record("daemon", f"The daemon {how}.")
            await self._save()
            await self._notifications.finish(LAST_MESSAGE_SECONDS)
        await self._save()

    def _loaded_history(self) -> TrafficHistory:
        history = TrafficHistory(self._report.layout.traffic)
        history.load(time.time())
        return history

    def _state(self) -> object:
        """What cannot wait for the next look. It is asked at every change of the view, so it must stay cheap."""
        view = self._supervisor.view
        pool = view.pool
        return pool, pool and pool.silent, view.why, view.exited, self._supervisor.journal.caught_up_with

    def _note_start(self) -> None:
        if (last := self._last_run.found) is None:
            return
        now, seen_at = time.time(), self._last_run.seen_at
        away = duration(math.ceil(now - seen_at))
        if last.stopped:
            self._incidents.record("daemon", f"The daemon ({__version__}) started, {away} after it was stopped.")
        else:
            message = f"The last daemon was killed, crashed or lost power. This one started within {away} of that."
            self._incidents.record("daemon", message, bad=True)
        if began := last.outage_began or (not last.stopped and seen_at):
            self._outage_began = began
            self._outages.resume(max(0.0, now - began), last.outage_counts)

    def _hear(self, incident: Incident) -> None:
        if incident["kind"] in ("crash", "detach"):
            self._outages.note_fault()
        self._notifications.hear(incident)
        self._attached.hear(incident)
        self._attached_crashes.hear(incident)

    def _look(self, senders: asyncio.TaskGroup) -> None:
        self._sample()
        if not self._supervisor.view.exiting:
            verdict = self._report.verdict()
            self._note_absence()
            self._note_storage()
            self._attached.look()
            self._attached_crashes.look()
            self._follow_outage(verdict)
            self._notifications.observe(verdict, self._unknown(), self._report.address.url, senders)

    def _unknown(self) -> list[str]:
        """The troubles, as the alarm names them, of which the verdict says nothing because nothing has been tried."""
        unknown = [f"check_failing {check.name}" for check in self._report.checks.results if check.passing is None]
        backup = self._supervisor.backups.status()
        if backup and (backup["lastAt"] or 0) < self._began and time.time() < self._began + FIRST_BACKUP_SECONDS:
            unknown += ["backup_failing", "backup_overdue"]
        return unknown

    def _note_absence(self) -> None:
        view = self._supervisor.view
        # When restart attempts are used up, the last crash says so.
        is_absent = view.phase is Phase.ABSENT or (
            view.phase is Phase.FAILED and not self._supervisor.lifecycle.gave_up
        )
        if is_absent and view.why != self._absence:
            self._incidents.record("absent", f"There is no Cortex: {view.why}.", bad=True)
        if is_absent or view.pool:
            self._absence = view.why

    def _note_storage(self) -> None:
        error = self._supervisor.journal.file.error
        if error and not self._is_unwritable:
            self._incidents.record("storage", f"The journal cannot be written ({error}): writes are refused.", bad=True)
        self._is_unwritable = bool(error)

    def _follow_outage(self, verdict: Verdict) -> None:
        pool = self._supervisor.view.pool
        if is_faulty := any(reason.code in _FAULTS for reason in verdict.reasons):
            self._outages.note_fault(ago=CERTAIN_AFTER if pool and pool.silent else 0.0)
        serving = pool is not None and pool is self._supervisor.journal.caught_up_with and not is_faulty
        if outage := self._outages.observe(self._outage_totals(), serving=serving):
            self._outage_began = None
            self._incidents.record("recovery", outage.message, bad=outage.counts["refused"] > 0, figures=outage.figures)

    def _outage_totals(self) -> Counter[str]:
        traffic = self._traffic
        totals = sum((each.fallbacks for each in traffic.features.values()), self._supervisor.journal.recovered)
        del totals["unavailable"]  # Those are errors, or answers about health.
        overloaded = traffic.refusals["TOO_MANY_REQUESTS"] + traffic.refusals["TOO_MANY_CONNECTIONS"]
        failed = overloaded + sum(each.requests["error"] for each in traffic.features.values())
        return totals + Counter(held=traffic.held, failed=failed)

    def _sample(self) -> None:
        self._traffic.log_refusals()
        totals = Counter(refused=self._traffic.refusals.total())
        for each in self._traffic.features.values():
            totals.update(each.requests)
            totals.update(dict(zip(BUCKETS, each.latencies, strict=True)))
        for attempts in self._supervisor.breakers.attempts.values():
            totals["failed_attempts"] += attempts.total() - attempts["answered"]
        self.history.add(time.time(), Sample(totals - self._sampled, *self._traffic.take_latest()))
        self._sampled = totals

    def _this_run(self) -> Run:
        accounts = self._notifications.accounts
        run = Run(stopped=self._supervisor.view.exited, accounts=accounts, exposed=self._attached.exposed)
        if outage := self._outages.so_far(self._outage_totals()):
            self._outage_began = self._outage_began or time.time() - outage.seconds
            run.outage_began, run.outage_counts = self._outage_began, dict(outage.counts)
        return run

    async def _save(self) -> None:
        if self._supervisor.folder.displacement():
            return
        await in_thread(self._last_run.keep, self._this_run())
        if self.history.has_unsaved:
            await in_thread(self.history.save)
