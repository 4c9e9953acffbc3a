"""Owns the archive's file, and the one task that applies the journal's feed to it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import structlog

from cortex_supervisor import sqlite
from cortex_supervisor.archive.changes import changes_of
from cortex_supervisor.archive.file import ArchiveFile, Numbered
from cortex_supervisor.archive.formats import FORMATS
from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.folder import FolderWatcher
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.feed import Item, News
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.write import REPAIR_HEADERS
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.ageing import aged
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import Watch, in_thread, uptime

log = structlog.get_logger()

T = TypeVar("T")

BATCH_SECONDS = 0.2
RETRY_SECONDS = 1.0
EXPIRY_SECONDS = 3600.0
_DAY = 86_400
_NO_ACTION = "0" * 64
"""No graph has this tip, so any graph counts as one that has fallen behind the archive."""


class ArchiveError(JournalError):
    """The archive cannot be read or written just now. Its writes stay in the journal."""


class Archive:
    """Its facts, each under a name:

    position         the number of the last item of the feed that it has applied
    last_write       the highest sequence number among the writes that it has applied
    saved_write      the same, as of the last stop at which Cortex had saved them all
    age, marks       the seconds that a daemon has run on it, and some readings of that: see `policy.ageing`
    filled           the stores whose existing data it has taken in
    origin           "folder", or "elsewhere" if it mirrors an attached Cortex that does not use our data folder
    tips             the tips of Cortex's history, as of the last flush
    compared         how many writes of unknown effect the last comparison took in
    clean_stop       the daemon stopped Cortex with everything saved, and has not served it since
    converted        it has just been converted from version 1, which had these writes as queued
    purge            a purge is under way, and has set aside these folders: see `backup.purge`
    identity         tells this archive from one that has taken its place: see `backup.witness`
    snapshot_mark    see `memory_repair`
    others_ran       another Cortex has had the data folder, and its proofs have not been looked at
    """

    def __init__(
        self,
        layout: Layout,
        folder: FolderWatcher,
        current: Current,
        journal: Journal,
        watch: Watch,
        incidents: Incidents,
    ) -> None:
        self.error: str | None = None
        self.repairing: set[Store] = set()
        self.detached = False
        """The Cortex being served has other data than this archive, so it is neither fed nor read."""
        self.feed = feed = journal.feed
        self._layout = layout
        self._folder = folder
        self._current = current
        self._journal = journal
        self._watch = watch
        self._incidents = incidents
        self._thread = ThreadPoolExecutor(1, "archive")
        self._meeting = asyncio.Lock()
        self._findings: dict[int, Callable[[ArchiveFile], None]] = {}
        connection, set_aside = sqlite.open_file(layout.archive, FORMATS, layout.set_aside)
        folder.opened(layout.archive)
        try:
            self._file = ArchiveFile(connection)
        except (sqlite3.DatabaseError, ValueError):
            self._report_refill("was damaged", self._start_anew(connection))
        else:
            if set_aside:
                self._report_refill("was damaged", set_aside)
            elif self._position < feed.applied:
                why, kept = ("was an older copy", self._start_anew(connection)) if self.facts else ("was missing", None)
                self._report_refill(why, kept)
        self._origin: str | None = self.facts.get("origin")
        self._born: float = uptime() - self.facts.get("age", 0)
        self._resume()

    @property
    def facts(self) -> Mapping[str, Any]:
        return self._file.facts

    @property
    def state(self) -> str:
        return "repairing" if self.repairing else "ready" if all(map(self.is_filled, Store)) else "filling"

    @property
    def has_unknown_effect(self) -> bool:
        """Whether a write whose effect only Cortex knows has come since the last comparison."""
        return bool(self._journal.triples.unknown_effects > self.facts.get("compared", 0))

    @property
    def is_rebuilding(self) -> bool:
        """Whether a purge has taken Cortex's stores away, so that what they lack is no loss."""
        return bool((self.facts.get("purge") or {}).get("old"))

    def is_filled(self, store: Store) -> bool:
        return store in self.facts.get("filled", ())

    def count(self, store: Store) -> int:
        return self._file.counts[store]

    def status(self) -> dict[str, object]:
        return {"state": self.state, **{store.value: self.count(store) for store in Store}, "bytes": self._file.size}

    async def read(self, work: Callable[[ArchiveFile], T]) -> T:
        """Sees every write that was acknowledged before the call."""
        await self.feed.reach()
        return await self.peek(work)

    async def peek(self, work: Callable[[ArchiveFile], T]) -> T:
        """As `read`, but it takes the archive as it stands."""
        try:
            return await in_thread(self._guarded, work, asyncio.get_running_loop(), on=self._thread)
        except sqlite3.Error as error:
            if not self.error:
                log.error("the archive cannot be written", error=str(error))
            self.error = str(error)
            self._watch.notify()
            raise ArchiveError(f"the archive cannot be written ({error})") from error

    async def take_in(self, work: Callable[[ArchiveFile, int], T]) -> T:
        """For changes that were found in Cortex. `work` is run in the feed's order, and is given their number."""
        number, results = self.feed.add(News.FOUND), list[T]()
        self._findings[number] = lambda file: results.append(work(file, number))
        try:
            await self.feed.reach(number)
        finally:
            del self._findings[number]
        return results[-1]

    async def update(self, work: Callable[[ArchiveFile], T]) -> T:
        """One transaction. Only the feed's task may use it to change which entries are live."""

        def in_transaction(file: ArchiveFile) -> T:
            if fault := self._folder.moved(self._layout.archive):
                raise sqlite3.OperationalError(fault)
            with file.transaction():
                if file.facts.get("origin") != self._origin:
                    file.note(origin=self._origin)
                return work(file)

        return await self.peek(in_transaction)

    async def note(self, **facts: object) -> None:
        if any((self.facts.get(name) or None) != (value or None) for name, value in facts.items()):
            await self.update(lambda file: file.note(**facts))

    async def set_filled(self, store: Store) -> None:
        if not self.is_filled(store):
            await self.take_in(lambda file, _: file.note(filled=[*file.facts.get("filled", ()), store]))

    async def meet(self, *, in_our_folder: bool) -> None:
        """Decides whether the Cortex about to be served is the archive's. That Cortex gets no write if this raises."""
        origin, loop = "folder" if in_our_folder else "elsewhere", asyncio.get_running_loop()
        async with self._meeting:
            if in_our_folder and self._origin == "elsewhere":
                await self.read(lambda _: self._replace("was of an attached Cortex", loop))
                self._origin = None
            self._origin = self._origin or origin
            self.detached = self._origin != origin

    async def run(self) -> None:
        feed, expire_at = self.feed, 0.0

        def may_expire() -> bool:
            """Not before Cortex has been checked: the record of a delete is what keeps its entry from coming back."""
            return time.monotonic() >= expire_at and all(queue.ready for queue in self._journal.queues)

        while True:
            await self._watch.until(lambda: feed.applied < feed.last or self.error or may_expire(), EXPIRY_SECONDS)
            await self._watch.until(lambda: feed.waiters, RETRY_SECONDS if self.error else BATCH_SECONDS)
            try:
                last = feed.last
                while feed.applied < last or self.error:
                    await self._apply_next_page()
                if may_expire():
                    expire_at = 0.0 if await self._expire() else time.monotonic() + EXPIRY_SECONDS
            except JournalError as error:
                feed.fail(error)
                await asyncio.sleep(0.01)  # Those who were waiting must see the failure before the next attempt.

    def close(self) -> None:
        self._thread.shutdown()
        self._file.connection.close()

    @property
    def _position(self) -> int:
        return int(self.facts.get("position", 0))

    def _resume(self) -> None:
        """Either file may be newer than the other. No number or sequence number that one has used is used again."""
        journal, converted, last_write = self._journal, self.facts.get("converted"), self.facts.get("last_write", 0)
        is_journal_lost = journal.is_new or (self.feed.last < self._position and converted is None)
        self.feed.resume(self._position, after=self._file.last_number())
        journal.file.next_seq = max(journal.file.next_seq, last_write + 1)
        journal.triples.count_unknown_effects_from(self.facts.get("compared", 0))
        if converted is not None:
            self._finish_conversion([] if is_journal_lost else converted)
        earlier_ids = self._file.earlier_ids()
        if is_journal_lost:
            for given, latest in earlier_ids.items():
                journal.aliases.rename(given, latest)
            # The archive may be all that is left of queued writes, so Cortex must be checked against it.
            if last_write > self.facts.get("saved_write", 0):
                journal.triples.note_tips([_NO_ACTION])
        self._feed_aliases(but_for=earlier_ids)
        journal.feed_leftovers(self._file.last_time(), outdated_up_to=last_write if is_journal_lost else 0)

    def _finish_conversion(self, queued: list[int]) -> None:
        """The journal knows which of the writes that version 1 had as queued still are, and feeds those again."""
        try:
            with self._file.transaction():
                self._file.withdraw(queued)
                self._file.note(converted=None)
        except sqlite3.Error as error:
            raise SupervisorError(f"cannot convert {self._layout.archive}: {error}. Check the free space.") from error

    def _feed_aliases(self, but_for: Mapping[str, str]) -> None:
        for given, latest in self._journal.aliases.items():
            if given not in but_for:
                self.feed.rename(Store.MEMORIES, given, latest)

    async def _apply_next_page(self) -> None:
        file = self._file
        items, position = await self.feed.read(after=self._position)
        unreadable = await self.update(partial(self._apply, items, position, file))
        if file is self._file:
            self.error = None
            self.feed.advance(position)
        if unreadable:
            self._journal.triples.note_unknown_effect()

    def _apply(self, items: Sequence[Item], position: int, read_for: ArchiveFile, file: ArchiveFile) -> bool:
        """On the archive's thread. Says whether there was a write whose body could not be read."""
        if file is not read_for:  # It has been replaced meanwhile, and the new one starts further back.
            return False
        unreadable, last_write = False, file.facts.get("last_write", 0)
        for news, run in groupby(items, lambda item: item.news):
            changes: list[Numbered] = []
            for number, _, detail in run:
                if news is News.ACKNOWLEDGED:
                    if detail.request.headers == REPAIR_HEADERS:
                        continue
                    last_write = max(last_write, detail.seq)
                    try:
                        changes += [(number, detail.seq, change) for change in changes_of(detail)]
                    except InvalidBody as invalid:
                        log.warning("cannot read a write for the archive", write=detail.seq, error=invalid.message)
                        unreadable = True
                elif news is News.WITHDRAWN:
                    file.withdraw(detail)
                elif news is News.CLEARED:
                    last_write = max(last_write, detail[0])
                    file.clear(number, *detail)
                elif news is News.RENAMED:
                    file.rename(*detail)
                elif news is News.DATED:
                    file.date(*detail)
                elif news is News.SAVED:
                    file.note(tips=detail)
                elif work := self._findings.get(number):
                    work(file)
            file.apply(changes)
        file.note(age=self._age(), position=position, last_write=last_write)
        return unreadable

    async def _expire(self) -> bool:
        keep_seconds, unsaved = self._current.settings.supervisor.archive.keep_days * _DAY, self._journal.unsaved()

        def expire(file: ArchiveFile) -> bool:
            up_to, marks = aged(file.facts.get("marks", ()), (self._age(), file.last_number()), keep_seconds)
            file.note(age=self._age(), marks=marks)
            return file.expire(up_to, unsaved)

        return await self.update(expire)

    def _age(self) -> int:
        return int(uptime() - self._born)

    def _guarded(self, work: Callable[[ArchiveFile], T], loop: asyncio.AbstractEventLoop) -> T:
        try:
            return work(self._file)
        except sqlite3.DatabaseError as error:
            if sqlite.is_corruption(error):
                why = "was damaged"
            # If the journal has gone too, so has the data folder, and a new file has no place.
            elif self._folder.moved(self._layout.archive) and not self._folder.displacement():
                why = "was moved, deleted or replaced"
            else:
                raise
        self._replace(why, loop)
        raise ArchiveError(f"the archive {why}")

    def _replace(self, why: str, loop: asyncio.AbstractEventLoop) -> None:
        """On the archive's thread, while the daemon runs."""
        try:
            kept = self._start_anew(self._file.connection)
        except (OSError, SupervisorError) as error:
            raise sqlite3.OperationalError(f"it {why}, and no new one can be made: {error}") from error

        def begin_refill() -> None:
            self._report_refill(why, kept)
            self.feed.resume(0, after=0)
            self._journal.triples.tips = None  # So that the new file is told of them, even if they stay the same.
            self._feed_aliases(but_for={})
            self._watch.notify()

        loop.call_soon_threadsafe(begin_refill)

    def _start_anew(self, connection: sqlite3.Connection) -> Path | None:
        """Says where the old file has gone, if there was one."""
        path, set_aside = self._layout.archive, self._layout.set_aside
        kept = sqlite.put_aside(path, set_aside) if any(path.parent.glob(f"{path.name}*")) else None
        connection.close()
        self._file = ArchiveFile(sqlite.open_file(path, FORMATS, set_aside)[0])
        self._folder.opened(path)
        return kept

    def _report_refill(self, why: str, kept: Path | None) -> None:
        where = f" See {kept}." if kept else ""
        self._incidents.record("archive", f"The archive {why}, so it is filled again.{where}", bad=True)
