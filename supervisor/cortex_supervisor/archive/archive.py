"""The archive's file, and feeding it from the journal."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import structlog

from cortex_supervisor import sqlite
from cortex_supervisor.archive.changes import Change, changes_of, of_memory
from cortex_supervisor.archive.database import FORMATS, Database
from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.queue import PAGE_BYTES, PAGE_WRITES, WriteQueue
from cortex_supervisor.journal.states import IN_QUEUE, State
from cortex_supervisor.journal.write import Write
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import Changes

log = structlog.get_logger()

T = TypeVar("T")

BATCH_SECONDS = 0.1
RETRY_SECONDS = 1.0
EXPIRY_SECONDS = 3600.0
_DAY = 86_400
_NO_ACTION = "0" * 64
"""As a tip, it makes any graph count as one that has fallen behind."""


class ArchiveError(JournalError):
    """The archive cannot be read or written just now. Its writes stay in the journal."""


class Archive:
    """Its facts, each under a name:

    batch            how many times it has been fed. The journal keeps the number too, which shows up an older copy
    filled           the stores whose existing data it has taken in
    origin           "folder", or "elsewhere" if it mirrors an attached Cortex that does not use our data folder
    tips             the tips of Cortex's history, as of the last flush
    compared         how many writes of unknown effect the last comparison took in
    clean_stop       the daemon stopped Cortex with everything saved, and has not served it since
    snapshot_mark    see `archive.memories`
    unsaved_STORE    how many writes of memories or proofs Cortex has taken since it last had them all on disk
    others_ran       another Cortex has had the data folder, and its proofs have not been looked at
    """

    def __init__(
        self, layout: Layout, current: Current, journal: Journal, changes: Changes, incidents: Incidents
    ) -> None:
        self.error: str | None = None
        self.repairing: set[Store] = set()
        self.detached = False
        """The Cortex being served has other data than this archive, so it is neither fed nor read."""
        self._layout = layout
        self._current = current
        self._journal = journal
        self._changes = changes
        self._incidents = incidents
        self._thread = ThreadPoolExecutor(1, "archive")
        self._feeding = asyncio.Lock()
        self._meeting = asyncio.Lock()
        connection, set_aside = sqlite.open_file(layout.archive, FORMATS, layout.set_aside)
        try:
            self._database = Database(connection)
        except (sqlite3.DatabaseError, ValueError):
            self._report_refill("was damaged", self._start_anew(connection))
        else:
            if set_aside:
                self._report_refill("was damaged", set_aside)
            elif self.facts and self.facts.get("batch", 0) < journal.database.counters["batch"]:
                self._report_refill("was an older copy", self._start_anew(connection))
            elif not self.facts and journal.database.counters["batch"]:
                self._report_refill("was missing", None)
        self._origin: str | None = self.facts.get("origin")
        if journal.is_new and self.facts:
            self._outlive_journal()
        journal.triples.count_unknown_effects_from(self.facts.get("compared", 0))
        journal.renew(set(self._database.staged_seqs()))  # After a kill, they may differ from the journal's.

    @property
    def facts(self) -> Mapping[str, Any]:
        return self._database.facts

    @property
    def state(self) -> str:
        return "repairing" if self.repairing else "ready" if all(map(self.is_filled, Store)) else "filling"

    @property
    def has_unknown_effect(self) -> bool:
        """Whether a write whose effect only Cortex knows has come since the last comparison."""
        return bool(self._journal.triples.unknown_effects > self.facts.get("compared", 0))

    def is_caught_up(self, *, unsaved_too: bool = True) -> bool:
        return not (self._has_news() or self._feeding.locked() or (unsaved_too and self._journal.triples.unsaved_news))

    def is_filled(self, store: Store) -> bool:
        return store in self.facts.get("filled", ())

    def count(self, store: Store) -> int:
        return self._database.counts[store]

    def unsaved(self, store: Store) -> int:
        return int(self.facts.get(f"unsaved_{store}", 0))

    async def set_unsaved(self, store: Store, writes: int) -> None:
        await self.note(**{f"unsaved_{store}": writes})

    def status(self) -> dict[str, object]:
        return {
            "state": self.state,
            **{store.value: self.count(store) for store in Store},
            "bytes": self._database.size,
        }

    async def read(self, work: Callable[[Database], T]) -> T:
        loop = asyncio.get_running_loop()
        outcome = loop.run_in_executor(self._thread, self._guarded, work, loop)
        outcome.add_done_callback(asyncio.Future.exception)  # Or one that nobody waits for any more is logged as a bug.
        try:
            # Shielded, so that a transaction that has been handed over is finished even if we are cancelled.
            return await asyncio.shield(outcome)
        except sqlite3.Error as error:
            if not self.error:
                log.error("the archive cannot be written", error=str(error))
            self.error = str(error)
            self._changes.notify()
            raise ArchiveError(f"the archive cannot be written ({error})") from error

    async def change(self, work: Callable[[Database], T]) -> T:
        def in_transaction(database: Database) -> T:
            sqlite.check_in_place(database.connection)
            with database.transaction():
                if "batch" not in database.facts:  # Or a new archive would pass for an older copy.
                    database.note({"batch": self._journal.database.counters["batch"], "origin": self._origin})
                return work(database)

        return await self.read(in_transaction)

    async def note(self, **facts: object) -> None:
        if any((self.facts.get(name) or None) != (value or None) for name, value in facts.items()):
            await self.change(lambda database: database.note(facts))

    async def set_filled(self, store: Store) -> None:
        if not self.is_filled(store):
            await self.change(lambda database: database.note({"filled": [*database.facts.get("filled", ()), store]}))

    async def meet(self, *, in_our_folder: bool) -> None:
        """Call it before a Cortex is served. Two Cortexes' contents must never mix."""
        origin, loop = "folder" if in_our_folder else "elsewhere", asyncio.get_running_loop()
        async with self._meeting:
            if (self._origin == origin) == self.detached:
                await self.catch_up()  # What the last one took is not this one's.
                if in_our_folder and self._origin == "elsewhere":
                    await self.read(lambda _: self._replace("was of an attached Cortex", loop))
                    self._origin = None
                self._origin = self._origin or origin
                self.detached = self._origin != origin
            await self.note(origin=self._origin)

    async def run(self) -> None:
        expire_at = 0.0

        def may_expire() -> bool:
            """Not before Cortex has been checked: an ended row is what keeps its entry from coming back."""
            return time.monotonic() >= expire_at and all(queue.ready for queue in self._journal.queues)

        while True:
            try:
                await self._changes.until(lambda: self._has_news() or may_expire(), EXPIRY_SECONDS)
                if may_expire():
                    expire_at = time.monotonic() + EXPIRY_SECONDS
                    await self._expire()
                await asyncio.sleep(BATCH_SECONDS)
                await self.catch_up(unsaved_too=False)
            except JournalError:
                await asyncio.sleep(RETRY_SECONDS)

    async def catch_up(self, *, unsaved_too: bool = True) -> None:
        """Takes in every write acknowledged so far. Those that Cortex is about to save can be left until it has."""
        if self.is_caught_up(unsaved_too=unsaved_too):
            return
        async with self._feeding:
            await self._adopt_strangers()
            for queue in self._journal.queues:
                await self._feed(queue, unsaved_too)
            tips = self._journal.triples.saved_tips
            if tips is not None and not self.detached:
                await self.note(tips=tips)
            self._journal.triples.forget_tips(tips)
            self.error = None

    def close(self) -> None:
        self._thread.shutdown()
        self._database.connection.close()

    def _has_news(self) -> bool:
        journal = self._journal
        return bool(
            journal.triples.saved_tips is not None
            or journal.memories.strangers
            or self.error
            or any(queue.news or queue.ledger.count(State.TO_ARCHIVE) for queue in journal.queues)
        )

    async def _feed(self, queue: WriteQueue, unsaved_too: bool) -> None:
        with queue.taking_news(unsaved_too) as news:
            staged = [seq for seq in news if queue.ledger[seq] in (*IN_QUEUE, State.DELIVERED)]
            withdrawn = [seq for seq in news if queue.ledger[seq] in (State.GONE, State.REJECTED)]
            await self._in_pages(queue.ledger.having(State.TO_ARCHIVE), lambda page: self._archive(queue, page))
            await self._in_pages(staged, self._stage)
            if withdrawn:
                await self.change(lambda database: database.unstage(withdrawn))

    async def _in_pages(self, seqs: Sequence[int], take: Callable[[list[Write]], Awaitable[None]]) -> None:
        if seqs:
            await self._journal.database.settle()
        while seqs:
            page = await self._journal.database.load(seqs[:PAGE_WRITES], PAGE_BYTES)
            if page:  # Or they have been dropped meanwhile.
                await take(page)
            seqs = seqs[seqs.index(page[-1].seq) + 1 if page else PAGE_WRITES :]

    async def _stage(self, page: list[Write]) -> None:
        for write in page:
            write.id = self._journal.aliases.latest(write.id)
        await self.change(lambda database: database.stage([(w.seq, *c) for w in page for c in _readable(w) or ()]))

    async def _archive(self, queue: WriteQueue, page: list[Write]) -> None:
        batch = max(self.facts.get("batch", 0), self._journal.database.counters["batch"]) + 1
        aliases, tips = self._journal.aliases, self._journal.triples.saved_tips
        renamed = [
            (write, earlier) for write in page if not write.route.repeatable and (earlier := aliases.earlier(write.id))
        ]

        def take_in(database: Database) -> bool:
            database.unstage(write.seq for write in page)
            changes = [] if self.detached else [_readable(write) for write in page]
            for write, earlier in () if self.detached else renamed:
                database.rename(queue.store, earlier, write.id, write.accepted_at)
            database.apply([change for each in changes for change in each or ()])
            database.note({"batch": batch})
            if queue.store is not Store.TRIPLES:
                database.note_unsaved(queue.store, len(changes))
            elif tips is not None and not self.detached:  # Or after a kill, a graph without these could pass.
                database.note({"tips": tips})
            return None not in changes

        if not await self.change(take_in):
            self._journal.triples.note_unknown_effect()
        queue.archived(page)
        self._journal.database.set_counter("batch", batch)

    async def _adopt_strangers(self) -> None:
        strangers = self._journal.memories.strangers
        if (taken := list(strangers)) and not self.detached:
            changes = [of_memory(each.id, each.entry, each.created_at, None) for each in taken]

            def adopt(database: Database) -> None:
                database.apply(changes)
                database.note_unsaved(Store.MEMORIES, len(changes))

            await self.change(adopt)
        del strangers[: len(taken)]

    async def _expire(self) -> None:
        before = time.time() - self._current.settings.supervisor.archive.keep_days * _DAY
        while await self.change(lambda database: database.expire(before)):
            pass

    def _outlive_journal(self) -> None:
        """Pending changes whose journal is gone are the last copy of acknowledged writes."""
        with suppress(sqlite3.Error), self._database.transaction():
            if self._database.apply_all_staged():
                self._database.note({"tips": [_NO_ACTION]})

    def _guarded(self, work: Callable[[Database], T], loop: asyncio.AbstractEventLoop) -> T:
        try:
            return work(self._database)
        except sqlite3.DatabaseError as error:
            if sqlite.is_corruption(error):
                why = "was damaged"
            # If the journal has gone too, so has the data folder, and a new file has no place.
            elif sqlite.displacement(self._database.connection) and not self._journal.database.displacement():
                why = "was moved, deleted or replaced"
            else:
                raise
        self._replace(why, loop)
        raise ArchiveError(f"the archive {why}")

    def _replace(self, why: str, loop: asyncio.AbstractEventLoop) -> None:
        """On the archive's thread, while the daemon runs."""
        try:
            kept = self._start_anew(self._database.connection)
        except (OSError, SupervisorError) as error:
            raise sqlite3.OperationalError(f"it {why}, and no new one can be made: {error}") from error

        def begin_refill() -> None:
            self._report_refill(why, kept)
            self._journal.renew(set())
            self._changes.notify()

        loop.call_soon_threadsafe(begin_refill)

    def _start_anew(self, connection: sqlite3.Connection) -> Path | None:
        """Says where the old file has gone, if there was one."""
        path, set_aside = self._layout.archive, self._layout.set_aside
        kept = sqlite.put_aside(path, set_aside) if any(path.parent.glob(f"{path.name}*")) else None
        connection.close()
        self._database = Database(sqlite.open_file(path, FORMATS, set_aside)[0])
        return kept

    def _report_refill(self, why: str, kept: Path | None) -> None:
        where = f" See {kept}." if kept else ""
        self._incidents.record("archive", f"The archive {why}, so it is filled again.{where}", bad=True)


def _readable(write: Write) -> Sequence[Change] | None:
    try:
        return changes_of(write)
    except InvalidBody as invalid:
        log.warning("cannot read a write for the archive", write=write.seq, error=invalid.message)
        return None
