"""Keeps a Cortex running.

One task supervises: it finds or spawns a Cortex, watches it, and backs off after a crash. An order (restart, update,
stop) cancels that task, runs alone, and lets a new one carry on from the state that it leaves.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil
import structlog

from cortex_supervisor.cortex import binary
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import has_room
from cortex_supervisor.folder import FolderWatcher
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.children import on_our_data
from cortex_supervisor.ownership.orphan import stop_orphan
from cortex_supervisor.ownership.ownership import UPSTREAM_HOST, Attach, Ownership, Spawn, Wait
from cortex_supervisor.ownership.processes import is_alive
from cortex_supervisor.policy.restart import RestartBudget
from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.child import Exit
from cortex_supervisor.supervise.peers import resolve_peers
from cortex_supervisor.supervise.phases import Event, Phases
from cortex_supervisor.supervise.runner import Runner, StartFailed, Unfit
from cortex_supervisor.supervise.updater import Moved, Updater
from cortex_supervisor.update.binaries import Swaps, signature
from cortex_supervisor.update.plan import Plan
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.pool import UNREADABLE_PROOFS, Pool
from cortex_supervisor.waiting import cancel, in_thread

log = structlog.get_logger()

T = TypeVar("T")

LOOK_SECONDS = 0.5
"""How often to look for a Cortex or a binary that is missing."""
START_PATIENCE = 10.0
"""How long an update waits for a starting Cortex, whose contents it would like to verify against."""
LONGEST_UPDATE = 600.0
DISK_RETRY_SECONDS = 5.0
STORAGE_FAILURES = 3
_CANNOT_STORE = "its storage keeps failing, though the disk has room"
_LOST_FILES = "its files have been moved, deleted or replaced"
_CAUSES = ("crash", "hang", "unhealthy", "storage", "start_failed", "request", "update")


class Lifecycle:
    def __init__(
        self,
        current: Current,
        layout: Layout,
        phases: Phases,
        ownership: Ownership,
        runner: Runner,
        incidents: Incidents,
        folder: FolderWatcher,
    ) -> None:
        self.restarts: dict[str, int] = dict.fromkeys(_CAUSES, 0)
        self.last_exit: Exit | None = None
        self.gave_up = False
        self.blocked = False
        self._current = current
        self._layout = layout
        self._phases = phases
        self._ownership = ownership
        self._runner = runner
        self._incidents = incidents
        self._updater = Updater(current, layout, phases, runner, incidents)
        self._budget = RestartBudget(time.monotonic)
        self._orders: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]]] = asyncio.Queue()
        self._start_at = 0.0
        self._folder = folder
        self._stores = layout.database, layout.proofs
        self._attached_processes: list[psutil.Process] = []
        self._last_tried: object = None
        self._swaps = Swaps(current, runner.binaries)

    async def run(self) -> None:
        """Returns after `stop`."""
        try:
            if pid := await stop_orphan(self._layout, self._current, UPSTREAM_HOST):
                log.info("stopped the child of an earlier run", pid=pid)
            await in_thread(self._updater.clean_up)
            async with asyncio.TaskGroup() as tasks:
                while not self._phases.exiting:
                    supervising = tasks.create_task(self._supervise())
                    work, outcome = await self._orders.get()
                    await cancel(supervising)
                    await self._kill_if_displaced()
                    try:
                        outcome.set_result(await work())
                    except SupervisorError as error:
                        outcome.set_exception(error)
                    except OSError as error:
                        outcome.set_exception(SupervisorError(f"cannot use the data folder: {error}"))
        finally:
            while not self._orders.empty():
                self._orders.get_nowait()[1].set_exception(SupervisorError("the supervisor has stopped."))
            await self._runner.reap()
            self._runner.close()
            self._ownership.release()
        self._phases.fire(Event.ENDED)

    async def restart(self) -> str:
        async def work() -> None:
            self._refuse_if_attached("restart")
            if self._phases.phase is not Phase.ABSENT:
                self._incidents.record("restart", "Cortex is being restarted on request.")
                self.restarts["request"] += 1
            await self._runner.stop(Event.STOP)
            self._start_afresh()

        await self._order(work)
        if await self.settled() is not Phase.RUNNING:
            output = self.last_exit.output if self.last_exit and self._phases.phase.returning else []
            raise SupervisorError("\n".join([f"Cortex did not come back: {self._phases.trouble}.", *output]))
        return f"Cortex {self._runner.version or 'of an unknown version'} is running."

    async def restart_around(self, job: Callable[[], Awaitable[None]] | None = None) -> None:
        """For work of our own that needs Cortex stopped, or only started anew."""

        async def work() -> None:
            self._refuse_if_attached("restart")
            is_ours = self._runner.child is not None
            await self._runner.stop(Event.STOP)
            try:
                if job and not is_ours:  # Another Cortex may have the files open.
                    raise SupervisorError("Cortex has stopped meanwhile")
                if job:
                    await job()
            except JournalError as error:
                raise SupervisorError(str(error)) from error
            finally:
                self._start_afresh()

        await self._order(work)
        await self.settled()

    async def update(self, candidate: Path) -> Moved:
        await self._updater.check(candidate)
        await self.settled(START_PATIENCE)
        try:
            return await self._order(lambda: self._move(candidate))
        finally:
            await self.settled()

    async def stop(self) -> None:
        await self._order(lambda: self._runner.stop(Event.EXIT))

    @property
    def next_start(self) -> float:
        """Seconds until the pause after a crash ends."""
        pausing = self._phases.phase is Phase.BACKOFF or (self.gave_up and self._phases.phase is Phase.FAILED)
        return max(0.0, self._start_at - time.monotonic()) if pausing else 0.0

    def longest_stop(self) -> float:
        """Seconds after which a stop is certainly stuck. It waits for an update under way, which copies the data."""
        settings = self._current.settings
        stop = settings.supervisor.stop
        milliseconds = stop.drain_ms + stop.kill_ms + 3 * settings.cortex.resilience.timeout_ms + 30_000
        return milliseconds / 1000 + (LONGEST_UPDATE if self._phases.phase is Phase.UPDATING else 0)

    async def settled(self, timeout: float | None = None) -> Phase:
        """Waits until Cortex runs, or is known not to for now."""
        phases = self._phases
        passing = (Phase.STARTING, Phase.STOPPING, Phase.UPDATING)
        await phases.watch.until(lambda: phases.phase not in passing or phases.exiting, timeout)
        return phases.phase

    async def _order(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._phases.exiting:
            raise SupervisorError("the supervisor is stopping.")
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._orders.put_nowait((work, outcome))
        return await asyncio.shield(outcome)

    async def _supervise(self) -> None:
        while True:
            if self._phases.phase is Phase.RUNNING:
                await self._watch()
            await self._kill_if_displaced()
            await self._runner.reap()
            await self._wait_for_next_start()
            try:
                await self._bring_up()
            except Unfit as unfit:
                self._pause(Event.FAIL, str(unfit), LOOK_SECONDS)
            except OSError as error:
                self._pause(Event.FAIL, f"a file cannot be used ({error})", DISK_RETRY_SECONDS)
            except SupervisorError as error:
                self._pause(Event.FAIL, str(error), self._current.settings.supervisor.restart.retry_failed_ms / 1000)

    async def _wait_for_next_start(self) -> None:
        """A pause ends early once somebody has changed the binary or the settings."""
        seen = self._last_tried
        while (left := self._start_at - time.monotonic()) > 0:
            await asyncio.sleep(min(left, LOOK_SECONDS))
            seen, before = self._what_would_run(), seen
            if seen == before != self._last_tried:  # Only once it has stopped changing: it may be being copied.
                self._budget.reset()
                self._start_at = 0.0
        self._last_tried = self._what_would_run()

    def _what_would_run(self) -> object:
        settings = self._current.settings
        path = binary.locate(settings.cortex.binary_path)
        return settings, path, path and signature(path)

    async def _bring_up(self) -> None:
        if self._phases.phase in (Phase.BACKOFF, Phase.STOPPING):
            self._phases.fire(Event.START, self._phases.why)
        if fault := self._folder.displacement():
            self._pause(Event.FAIL, fault, LOOK_SECONDS)
            return
        interrupted = Plan.find(self._layout)
        decision = await self._ownership.decide(to_install=interrupted.target if interrupted else None)
        self.blocked = isinstance(decision, Wait) and decision.blocked
        match decision:
            case Attach(host, port):
                if interrupted:
                    self._updater.let_stand(interrupted)
                # Before it is served, or one that dies at once would have no process to be missed by.
                self._attached_processes = await in_thread(on_our_data, self._layout, port)
                await self._runner.attach(host, port)
                self._incidents.record("attach", f"Attached to a Cortex that somebody else runs, on port {port}.")
                self._serve()
            case Spawn() if interrupted:
                await self._updater.undo(interrupted)
            case Spawn(path):
                await self._spawn(path)
            case Wait(why):
                self.gave_up = False
                self._runner.liveness.said = None
                self._pause(Event.FIND_NONE, why, LOOK_SECONDS)

    async def _spawn(self, path: Path) -> None:
        runner = self._runner
        if await self._swaps.is_swapped(path):
            if self._swaps.is_due(path):
                await self._adopt(path)
            path = runner.binaries.proven  # The move could not be made just now.
        await runner.check_binary(path)
        if self._phases.phase is not Phase.STARTING:
            self._phases.fire(Event.START)
        await resolve_peers(self._current)
        await in_thread(runner.binaries.stage, path, path, self._current.settings.cortex.binary_path)
        try:
            await runner.start(path)
        except StartFailed as failure:
            self._crashed("start_failed", f"it {failure}", await runner.reap())
            return
        log.info("Cortex is running", pid=runner.child and runner.child.pid, version=str(runner.version))
        self._serve()
        await in_thread(runner.binaries.prove, path)

    def _serve(self) -> None:
        self.gave_up = False
        self._folder.opened(*self._stores)
        self._runner.serve()

    async def _watch_stores(self, pool: Pool) -> None:
        """Cortex goes on writing to deleted files. The next child is repaired from the archive."""
        while not self._folder.moved(*self._stores):
            await asyncio.sleep(LOOK_SECONDS)
        pool.close(_LOST_FILES)

    async def _watch_attached(self, pool: Pool) -> None:
        """Its owner may start another between two probes, and nothing else would show that."""
        if self._attached_processes:
            while any(map(is_alive, self._attached_processes)):
                await asyncio.sleep(LOOK_SECONDS)
            pool.close("its process has ended")

    async def _kill_if_displaced(self) -> None:
        """On SIGTERM it would save its memories by path, over those of whatever folder is there now."""
        if self._runner.child and self._folder.displacement() and self._folder.moved(*self._stores):
            await self._runner.reap(kill_after=0)

    async def _watch(self) -> None:
        """Returns once the Cortex that we serve is lost."""
        runner = self._runner
        pool, child = runner.pool, runner.child
        assert pool
        self._budget.healthy()
        async with asyncio.TaskGroup() as tasks:
            watchers = [tasks.create_task(self._watch_health())]
            if child:
                watchers.append(tasks.create_task(self._watch_binary()))
                watchers.append(tasks.create_task(self._watch_stores(pool)))
            else:
                watchers.append(tasks.create_task(self._watch_attached(pool)))
            await pool.closed.wait()
            for watcher in watchers:
                watcher.cancel()
        if child is None:
            went = f"the attached Cortex went away ({pool.fault})"
            self._incidents.record("detach", f"The attached Cortex is gone: {pool.fault}.", bad=True, cause=went)
            self._budget.reset()
            self._phases.fire(Event.START, f"the attached one is gone: {pool.fault}")
        elif child.exited.done():
            self._crashed("crash", str(pool.fault), child.exited.result())
        else:
            cause = "unhealthy" if runner.liveness.failures and not runner.liveness.is_silent else "hang"
            cause = "storage" if pool.fault in (_CANNOT_STORE, _LOST_FILES, UNREADABLE_PROOFS) else cause
            self._crashed(cause, str(pool.fault), Exit(None, None, f"was replaced: {pool.fault}", list(child.output)))

    async def _watch_health(self) -> None:
        """Closes the pool once Cortex has failed too many probes."""
        runner, budget = self._runner, self._budget
        pool, prober, liveness = runner.pool, runner.prober, runner.liveness
        assert pool and prober
        async for _ in prober.rounds():
            if pool.owned and not self._folder.displacement():
                with suppress(OSError):
                    self._ownership.lock.take()
                await self._watch_storage(pool)
            limit = self._current.settings.supervisor.health.failures
            if not liveness.failures:
                budget.healthy()
                continue
            budget.unwell()
            log.warning("a health probe failed", failures=liveness.failures, limit=limit)
            if liveness.failures < limit:
                continue
            if liveness.is_silent:
                pool.close(f"it did not answer {limit} probes in a row")
            elif pool.owned:  # Letting go of an attached Cortex that still answers would mend nothing.
                with suppress(Failure):
                    await runner.quiesce(Event.STOP, insist=False)
                pool.close(f"it said unhealthy to {limit} probes in a row")

    async def _watch_storage(self, pool: Pool) -> None:
        """Once its disk has been full, Cortex fails every write until it is restarted, and says that it is healthy."""
        for store, failures in list(pool.storage_failures.items()):
            if failures >= STORAGE_FAILURES:
                pool.storage_failures[store] = STORAGE_FAILURES - 1  # So that it has to fail again once there is room.
                if await in_thread(has_room, self._layout.data):
                    pool.close(_CANNOT_STORE)

    async def _watch_binary(self) -> None:
        while True:
            await self._adopt(await self._swaps.next())

    async def _adopt(self, path: Path) -> None:
        """Orders the move to a binary that somebody has swapped in, which cancels the caller."""

        async def work() -> None:
            if not await self._swaps.is_swapped(path):
                return  # An update got there first.
            self._swaps.trying(path)
            log.info("the binary has been replaced", path=str(path))
            try:
                await self._updater.check(path)
            except SupervisorError as error:
                self._incidents.record("update", f"{path} was replaced, and the old binary is kept: {error}", bad=True)
                return
            with suppress(SupervisorError):  # It is on record as an incident, and nobody waits for it.
                await self._move(path)

        with suppress(SupervisorError):
            await self._order(work)

    async def _move(self, candidate: Path) -> Moved:
        self._refuse_if_attached("update")
        if fault := self._folder.displacement():
            raise SupervisorError(f"cannot update: {fault}.")
        target = binary.install_path(self._current.settings.cortex.binary_path)
        await resolve_peers(self._current)
        try:
            if self._phases.pool is None:
                if self._phases.phase is Phase.RUNNING:  # It has died this very moment.
                    self._start_afresh()
                await self._runner.reap()
                match await self._ownership.decide(to_install=target):
                    case Wait(why):
                        raise SupervisorError(f"cannot update, because the new binary could not be tried: {why}.")
                    case Attach():
                        raise _not_ours("update")
                if interrupted := Plan.find(self._layout):
                    await self._updater.undo(interrupted)
            moved = await self._updater.move(candidate, target)
            self._folder.opened(*self._stores)
        finally:
            if self._phases.phase is Phase.UPDATING:
                self._start_afresh()
        self.restarts["update"] += moved.old is not None
        self.gave_up = False
        self._start_at = 0.0
        self._budget.reset()
        return moved

    def _refuse_if_attached(self, verb: str) -> None:
        if (pool := self._phases.pool) and not pool.owned:
            raise _not_ours(verb)

    def _start_afresh(self) -> None:
        self._budget.reset()
        self._start_at = 0.0
        self._phases.fire(Event.START)

    def _crashed(self, cause: str, what: str, ended: Exit | None) -> None:
        self.last_exit = ended or self.last_exit
        pause = self._budget.crashed(self._current.settings.supervisor.restart)
        if pause.gave_up:
            self.gave_up = True
            event, then = Event.FAIL, f"restart attempts are used up; run `restart`, or wait {pause.seconds:g} s"
        else:
            self.restarts[cause] += 1
            event = Event.BACK_OFF if pause.seconds else Event.START
            then = f"restarting in {pause.seconds:g} s" if pause.seconds else "restarting now"
        message, output = f"Cortex is down: {what}; {then}.", ended.output if ended else ()
        self._incidents.record("crash", message, bad=True, output=output, cause=f"Cortex went down ({what})")
        self._start_at = time.monotonic() + pause.seconds
        self._phases.fire(event, f"{what}; restart attempts are used up" if pause.gave_up else what)

    def _pause(self, event: Event, why: str, seconds: float) -> None:
        phase = Phase.FAILED if event is Event.FAIL else Phase.ABSENT
        if (phase, why) != (self._phases.phase, self._phases.why):
            (log.error if phase is Phase.FAILED else log.warning)("there is no Cortex to serve", why=why)
            self._phases.fire(event, why)
        self._start_at = time.monotonic() + seconds


def _not_ours(verb: str) -> SupervisorError:
    return SupervisorError(f"cannot {verb}: somebody else runs this Cortex. Stop it there, and we will take over.")
