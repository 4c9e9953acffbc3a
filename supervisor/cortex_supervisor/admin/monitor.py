"""Looks at the daemon each second, to remember what happened and to tell the owner. No request waits for it."""

import asyncio
import time
from collections import Counter

from cortex_supervisor.admin.attached import AttachedCrashes, AttachedWrites
from cortex_supervisor.admin.deletions import watch_deletions
from cortex_supervisor.admin.last_run import LastRun, Run
from cortex_supervisor.admin.notifications import Notifications
from cortex_supervisor.admin.outages import OutageRecorder, has_no_cortex
from cortex_supervisor.admin.traffic_history import BUCKETS, STEP, Sample, TrafficHistory
from cortex_supervisor.incidents import Incident
from cortex_supervisor.policy.outage import SETTLE_SECONDS
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import in_thread

LOOK_SECONDS = 1.0
LAST_MESSAGE_SECONDS = 2.0
FIRST_BACKUP_SECONDS = 600.0
"""If no backup has been made or has failed this long after the start, none was due."""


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
        self._recorder = OutageRecorder(report, traffic)
        self._attached = AttachedWrites(supervisor, last.exposed)
        self._attached_crashes = AttachedCrashes(supervisor)
        self._sampled = Counter[str]()
        self._absence = ""
        self._is_unwritable = False

    async def run(self) -> None:
        """Returns once Cortex has been stopped for good."""
        view = self._supervisor.view
        self._recorder.take_over(self._last_run)
        self._incidents.listen(self._hear)
        self._last_run.keep(self._this_run())
        async with asyncio.TaskGroup() as tasks:
            watchers = [
                tasks.create_task(each) for each in (self._recorder.keep_pulse(), watch_deletions(self._report))
            ]
            self.history = await in_thread(self._loaded_history)
            save_at, saved = 0.0, self._news()
            while not view.exited:
                seen = self._state()
                self._look(tasks)
                if (news := self._news()) != saved or time.monotonic() >= save_at:
                    save_at, saved = time.monotonic() + STEP, news
                    await self._save()
                pause = SETTLE_SECONDS if self._recorder.outages.is_settling else LOOK_SECONDS
                await view.watch.until(lambda seen=seen: self._state() != seen, pause)  # type: ignore[misc]
            self._look(tasks)
            how = "was stopped on request" if self._report.stopping else "made way for the installed version"
            self._incidents.record("daemon", f"The daemon {how}.")
            await self._save()
            await self._notifications.finish(LAST_MESSAGE_SECONDS)
            for watcher in watchers:
                watcher.cancel()
        self._recorder.look(None, self._sample())
        await self._save()

    def _loaded_history(self) -> TrafficHistory:
        history = TrafficHistory(self._report.layout.traffic)
        history.load(time.time())
        return history

    def _news(self) -> object:
        """What is saved at once when it changes, since a kill must not take it."""
        outage = self._recorder.outages.present
        return self._notifications.accounts, outage and (outage.cause, outage.ended is None)

    def _state(self) -> object:
        """What cannot wait for the next look. It is asked at every change of the view, so it must stay cheap."""
        view = self._supervisor.view
        pool = view.pool
        return pool, pool and pool.silent, view.phase, view.why, view.exited, self._supervisor.journal.caught_up_with

    def _hear(self, incident: Incident) -> None:
        self._recorder.hear(incident)
        self._notifications.hear(incident)
        self._attached.hear(incident)
        self._attached_crashes.hear(incident)

    def _look(self, senders: asyncio.TaskGroup) -> None:
        slowest = self._sample()
        if self._supervisor.view.exiting:
            self._recorder.look(None, slowest)
            return
        verdict = self._report.verdict()
        self._note_absence()
        self._note_storage()
        self._attached.look()
        self._attached_crashes.look()
        self._recorder.look(verdict, slowest)
        self._notifications.observe(verdict, self._unknown(), self._report.address.url, senders)

    def _unknown(self) -> list[str]:
        """The troubles, as the alarm names them, of which the verdict says nothing because nothing has been tried."""
        unknown = [f"check_failing {check.name}" for check in self._report.checks.results if check.passing is None]
        backup = self._supervisor.backups.status()
        if backup and (backup["lastAt"] or 0) < self._began and time.time() < self._began + FIRST_BACKUP_SECONDS:
            unknown += ["backup_failing", "backup_overdue"]
        return unknown

    def _note_absence(self) -> None:
        view, is_absent = self._supervisor.view, has_no_cortex(self._supervisor)
        if is_absent and view.why != self._absence:
            self._incidents.record("absent", f"There is no Cortex: {view.why}.", bad=True)
        if is_absent or view.pool:
            self._absence = view.why

    def _note_storage(self) -> None:
        error = self._supervisor.journal.file.error
        if error and not self._is_unwritable:
            self._incidents.record("storage", f"The journal cannot be written ({error}): writes are refused.", bad=True)
        self._is_unwritable = bool(error)

    def _sample(self) -> float:
        """Adds the latest traffic to the history, and returns the seconds that its slowest request took."""
        self._traffic.log_refusals()
        totals = Counter(refused=self._traffic.refusals.total())
        for each in self._traffic.features.values():
            totals.update(each.requests)
            totals.update(dict(zip(BUCKETS, each.latencies, strict=True)))
        for attempts in self._supervisor.breakers.attempts.values():
            totals["failed_attempts"] += attempts.total() - attempts["answered"]
        (clients, slowest), unseen = self._traffic.take_latest(), self._recorder.unseen_wait()
        slowest = max(slowest, unseen) if clients else slowest
        self.history.add(time.time(), Sample(totals - self._sampled, clients, slowest))
        self._sampled = totals
        return slowest

    def _this_run(self) -> Run:
        accounts = self._notifications.accounts
        run = Run(stopped=self._supervisor.view.exited, accounts=accounts, exposed=self._attached.exposed)
        self._recorder.bequeath(run)
        return run

    async def _save(self) -> None:
        if self._supervisor.folder.displacement():
            return
        await in_thread(self._last_run.keep, self._this_run())
        if self.history.has_unsaved:
            await in_thread(self.history.save)
