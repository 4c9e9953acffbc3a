"""Carries out a plan as ordinary journaled writes, a page at a time, so that clients get their turns in between.

Each page is committed together with the count of what has been done. So after a kill, each write is made exactly once.
A page is checked just before: what anybody has changed since the plan was made is left as it is.
"""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.file import ArchiveFile, Standing
from cortex_supervisor.backup import plan
from cortex_supervisor.backup.plan import Heading, Step
from cortex_supervisor.cortex.messages import JSON_HEADER, Request
from cortex_supervisor.cortex.routes import API, Store, lookup
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import set_aside, sync
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal import replay
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.states import WriteState
from cortex_supervisor.journal.write import Write
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import in_thread
from cortex_supervisor.words import counted

PAGE_WRITES = 500
ONE_LANE_PAGE_WRITES = 4
STUCK_SECONDS = 60.0
UNFINISHED = "an earlier restore, import or purge has not finished. It goes on while Cortex runs; try again after it."
_POLL_SECONDS = 0.25
_TRIPLES = f"{API}/triples"


class Serving(replay.Serving, Protocol):
    @property
    def worth_waiting(self) -> bool: ...

    @property
    def exiting(self) -> bool: ...

    @property
    def trouble(self) -> str: ...


class Restorer:
    def __init__(
        self,
        layout: Layout,
        current: Current,
        archive: Archive,
        journal: Journal,
        serving: Serving,
        restart: Callable[[], Awaitable[None]],
        incidents: Incidents,
    ) -> None:
        self.is_busy = layout.restore_plan.exists()
        self._layout = layout
        self._current = current
        self._archive = archive
        self._restart = restart
        self._journal = journal
        self._file = journal.file
        self._serving = serving
        self._incidents = incidents
        self._has_a_plan = self.is_busy
        self._failure: str | None = None
        self._end = self._file.next_seq
        """Our writes so far come before this place in the journal."""
        self._rejected_before = journal.rejected
        self._moved: tuple[object, float] = (None, 0.0)

    @property
    def next_number(self) -> int | None:
        """For a plan that is made now. None while one is being carried out."""
        return None if self.is_busy else self._file.counters["plan"] + 1

    def check_idle(self) -> None:
        if self.is_busy:
            raise SupervisorError(UNFINISHED)

    @contextmanager
    def kept_out(self) -> Iterator[None]:
        """For a purge. It also makes every plan stale that has been made so far, since those hold what it erases."""
        self.check_idle()
        self.is_busy = True
        self._file.set_counter("plan", self._file.counters["plan"] + 1)
        try:
            yield
        finally:
            self.is_busy = False

    async def begin(self, file: Path) -> None:
        """Takes the file over. From then on, the plan is finished whatever happens."""
        self.check_idle()
        self._file.check_writable()
        self.is_busy = True
        try:
            heading = await in_thread(plan.read_heading, file)
            if heading.number != self._file.counters["plan"] + 1:
                raise SupervisorError(
                    "another restore, import or purge has run meanwhile. Nothing has changed; try again."
                )
            self._file.set_counter("plan", heading.number)
            self._file.set_counter("plan_done", 0)
            self._file.set_counter("plan_passed_over", 0)
            await self._file.settle()
            self._failure, self._rejected_before = None, self._journal.rejected
            await in_thread(file.replace, self._layout.restore_plan)
            self._has_a_plan = True
            await in_thread(sync, self._layout.ours)
        except (sqlite3.Error, OSError) as error:
            raise SupervisorError(f"cannot take the plan {file}: {error}") from error
        finally:
            self.is_busy = self._has_a_plan
            self._serving.watch.notify()

    async def progress(self) -> dict[str, Any]:
        """Waits a moment for the end. `state` is running, done, waiting (for Cortex) or failed."""
        journal, serving = self._journal, self._serving
        await serving.watch.until(lambda: self._is_done(), _POLL_SECONDS)
        done = self._file.counters["plan_done"]
        place = done, [tuple(queue.ledger.queue[:1]) for queue in journal.queues]
        if place != self._moved[0]:
            self._moved = place, time.monotonic()
        state, why = "running", None
        if self._failure:
            state, why = "failed", self._failure
        elif self._is_done():
            state = "done"
        elif serving.exiting or not (serving.worth_waiting or (self.is_busy and self._has_room())):
            state, why = "waiting", serving.trouble
        elif time.monotonic() - self._moved[1] > STUCK_SECONDS:
            state, why = "waiting", "it is taking no writes"
        if state != "running":
            self._moved = None, 0.0
        left_out = {
            "rejected": max(0, journal.rejected - self._rejected_before),
            "passedOver": self._file.counters["plan_passed_over"],
        }
        return {"state": state, "why": why, "done": done, **left_out}

    async def run(self) -> None:
        file = self._layout.restore_plan
        while await self._serving.watch.until(lambda: self._has_a_plan or self._owes_dates()):
            if not self._has_a_plan:
                with suppress(SupervisorError):
                    await self._restart()
                self._file.set_counter("misdated", 0)
                self._serving.watch.notify()
                continue
            try:
                heading = await in_thread(plan.read_heading, file)
                if heading.number != self._file.counters["plan"]:
                    raise sqlite3.DatabaseError("the journal that knew how far it had come is gone")
                await self._carry_out(heading)
                file.unlink()
            except JournalError:
                await asyncio.sleep(1)
                continue
            except (sqlite3.Error, OSError) as error:
                self._give_up(error)
            else:
                made = heading.total - self._file.counters["plan_passed_over"]
                self._incidents.record(
                    "restore",
                    f"{heading.client} made {counted(made, 'change')}.",
                )
            self.is_busy = self._has_a_plan = False
            self._serving.watch.notify()

    def _give_up(self, error: Exception) -> None:
        self._failure = f"A restore or import stopped partway, as its plan cannot be used: {error}. Run it again."
        self._incidents.record("restore", self._failure, bad=True)
        with suppress(OSError):
            set_aside(self._layout.restore_plan, self._layout.set_aside)

    async def _carry_out(self, heading: Heading) -> None:
        headers = f"host: localhost\r\nx-cortex-client: {heading.client}\r\n".encode() + JSON_HEADER
        if token := self._current.settings.cortex.auth_token:
            headers += f"authorization: {token.get_secret_value()}\r\n".encode()
        while (done := self._file.counters["plan_done"]) < heading.total:
            # The journal does not tell when it shrinks.
            if await self._serving.watch.until(self._may_go_on, _POLL_SECONDS):
                steps = await in_thread(plan.read_steps, self._layout.restore_plan, done, self._page_size())
                await self._take(steps, heading.as_of, headers)
                await self._file.settle()
        await self._file.settle()

    async def _take(self, steps: list[Step], as_of: int, headers: bytes) -> None:
        """A page's steps of one store, from its start."""
        store = lookup(steps[0].method, steps[0].target).store
        steps = list(takewhile(lambda step: lookup(step.method, step.target).store is store, steps))
        assert store
        queue = next(queue for queue in self._journal.queues if queue.store is store)
        singles = sum(step.target != _TRIPLES for step in steps)
        async with self._journal.triples.to_ourselves(singles + 1 if store is Store.TRIPLES else 0) as places:
            ids = [step.id for step in steps]
            standing = await self._archive.read(partial(ArchiveFile.standing, store=store, ids=ids, since=as_of))
            self._file.check_writable()
            changed = {each: found for each, found in standing.items() if found.has_changed}
            passed_over = sum(
                step.id in changed and changed[step.id].is_live != (step.method == "POST") for step in steps
            )
            wanted = [step for step in steps if step.id not in changed]
            if store is Store.TRIPLES:
                queue.submit([_write(next(places), step, headers, "") for step in _with_one_batch(wanted)])
            else:
                wanted = [step._replace(id=step.id or secrets.token_hex(32)) for step in wanted]
                queue.submit([_write(self._file.take_seq(), step, headers, step.id) for step in wanted])
                self._keep_ids(store, wanted, standing)
            if dates := {step.id: step.created_at for step in wanted if step.created_at}:
                self._journal.feed.date(store, dates)
                self._file.set_counter("misdated", self._file.counters["misdated"] or store is Store.MEMORIES)
            self._file.set_counter("plan_passed_over", self._file.counters["plan_passed_over"] + passed_over)
            self._file.set_counter("plan_done", steps[-1].done)
            self._end = self._file.next_seq

    def _keep_ids(self, store: Store, steps: list[Step], standing: Mapping[str, Standing]) -> None:
        """Every id that an entry has had, here or in a backup, leads to the one that Cortex will give it."""
        for step in (step for step in steps if step.method == "POST"):
            known = standing[step.id].ids if step.id in standing else []
            for earlier in {*known, *step.earlier_ids.split(",")} - {step.id, ""}:
                self._journal.aliases.rename(earlier, step.id)
                if earlier not in known:
                    self._journal.feed.rename(store, earlier, step.id)

    def _owes_dates(self) -> bool:
        """Only a start gives memories their first dates back, through the snapshot."""
        pool = self._serving.replay_pool
        return bool(self._file.counters["misdated"] and pool and pool.recoverable and self._is_delivered())

    def _is_done(self) -> bool:
        pool = self._serving.replay_pool
        is_dated = not self._file.counters["misdated"] or (pool is not None and not pool.recoverable)
        return not self.is_busy and self._is_delivered() and is_dated

    def _is_delivered(self) -> bool:
        return all(queue.has_delivered(self._end) for queue in self._journal.queues)

    def _may_go_on(self) -> bool:
        serving = self._serving
        return not serving.exiting and self._has_room() and (self._is_delivered() or not serving.worth_waiting)

    def _has_room(self) -> bool:
        """Half of the journal is left to clients."""
        journal, limits = self._journal, self._current.settings.supervisor.journal
        if journal.pending < limits.max_writes // 4 and self._file.size < limits.max_bytes // 2:
            return True
        is_idle = not (journal.pending or journal.triples.ledger.count(WriteState.DELIVERED))
        return is_idle and journal.feed.applied == journal.feed.last  # It is as small as it will get.

    def _page_size(self) -> int:
        pool, limits = self._serving.replay_pool, self._current.settings.supervisor.journal
        most = ONE_LANE_PAGE_WRITES if pool and pool.lanes.count == 1 else PAGE_WRITES
        return max(1, min(most, limits.max_writes // 4))


def _write(seq: int, step: Step, headers: bytes, entry_id: str) -> Write:
    return Write(seq, lookup(step.method, step.target), Request(step.method, step.target, headers, step.body), entry_id)


def _with_one_batch(steps: list[Step]) -> list[Step]:
    """Each batch costs Cortex two passes over the graph, and a single create costs it none."""
    creates = [step.body for step in steps if step.target == _TRIPLES]
    if len(creates) < 2:
        return steps
    batch = Step(0, "POST", f"{_TRIPLES}/batch", b'{"triples":[%b]}' % b",".join(creates), "")
    return [*(step for step in steps if step.target != _TRIPLES), batch]
