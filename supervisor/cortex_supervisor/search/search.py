"""Owns the index: keeps it in step with the archive, and answers searches from both.

The archive notes which blocks of its rows have changed. To catch up is to compare each of those with the index, and
to compare every block is how the index is built, and how it is checked at each start. So no write does any work for
it, and nothing depends on where an earlier run had got to.
"""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import structlog

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.backup.exports import document_of
from cortex_supervisor.backup.stored import Stored
from cortex_supervisor.backup.upkeep import Upkeep
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.folder import FolderWatcher
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.layout import Layout
from cortex_supervisor.search import index, source
from cortex_supervisor.search.index import Index
from cortex_supervisor.search.query import Query
from cortex_supervisor.search.ranking import Match
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import in_thread

log = structlog.get_logger()

T = TypeVar("T")

BUILDING_SECONDS = 2.0
"""How long a search waits for an index that has never been whole. It then answers from the part that there is."""
CATCHING_UP_SECONDS = 30.0
"""How long it waits for one that has only fallen behind."""
LOOK_SECONDS = 1.0
RETRY_SECONDS = 60.0
BUSY_RATE, BUSY_SHARE, LONGEST_REST = 200, 0.01, 10.0
"""While clients write more often than that each second, the index takes only that share of the time."""


class _Discarded(SupervisorError):
    """The index could not be used, and a new one can be made."""


class Search:
    def __init__(
        self, layout: Layout, folder: FolderWatcher, current: Current, archive: Archive, upkeep: Upkeep
    ) -> None:
        self._layout = layout
        self._folder = folder
        self._current = current
        self._archive = archive
        self._upkeep = upkeep
        self._thread = ThreadPoolExecutor(1, "search")
        self._turn = asyncio.Lock()
        """Held for each use of the index, so that it is never discarded in the middle of one."""
        self._index: Index | None = None
        self._behind: set[int] = set()
        """The blocks in which the index may differ from the archive."""
        self._compared_with: ArchiveFile | None = None
        """The archive file that `_behind` refers to. If another takes its place, every block must be compared."""
        self._is_built = False

    async def find(self, query: Query, *, patient: bool = False) -> dict[str, Any]:
        """Sees every write acknowledged before the call, or says that it is not complete. `patient` waits for that."""
        await self._upkeep.catch_up(whole=False)
        was_filled = self._upkeep.is_filled and not self._archive.has_unknown_effect
        (total, results), is_current = await self._ask(partial(self._find, query), patient)
        is_filled = self._upkeep.is_filled  # A damaged archive may have given way to an empty one meanwhile.
        return {"total": total, "results": results, "complete": was_filled and is_current and is_filled}

    async def find_entities(self, prefix: str, query: str, wanted: int) -> tuple[list[str], bool]:
        """As `entity_index.find`, and whether the index had all that the archive has."""
        return await self._ask(lambda opened: self._use(opened.find_entities, prefix, query, wanted))

    async def run(self) -> None:
        """Does in the background what the next search would have to wait for."""
        feed, seen, is_busy = self._archive.feed, None, True
        await asyncio.sleep(LOOK_SECONDS)  # A start has more urgent work.
        while True:
            started, last = time.monotonic(), feed.last
            state = feed.applied, self._protected_names
            if self._behind or not self._index or state != seen:
                try:
                    await self._catch_up(0 if is_busy else LOOK_SECONDS)
                    seen = state
                except (SupervisorError, JournalError) as error:
                    log.warning("cannot bring the search index up to date", error=str(error))
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
            if is_busy or not self._behind:
                rest = min((time.monotonic() - started) / BUSY_SHARE, LONGEST_REST) if is_busy and self._behind else 0
                await asyncio.sleep(max(rest, LOOK_SECONDS))
            is_busy = feed.last - last > BUSY_RATE * (time.monotonic() - started) or self._archive.state != "ready"

    async def discard(self) -> None:
        """Deletes the file, and with it the remains of deleted entries. A new one is made when it is next needed."""
        async with self._turn:
            await self._discard()

    def close(self) -> None:
        self._thread.shutdown()
        if self._index:
            self._index.close()

    @property
    def _protected_names(self) -> Sequence[str]:
        return self._current.settings.supervisor.protected_names

    async def _ask(self, question: Callable[[Index], Awaitable[T]], patient: bool = False) -> tuple[T, bool]:
        with suppress(_Discarded):
            return await self._ask_once(question, patient)
        return await self._ask_once(question, patient)

    async def _ask_once(self, question: Callable[[Index], Awaitable[T]], patient: bool) -> tuple[T, bool]:
        seconds = None if patient else CATCHING_UP_SECONDS if self._is_built else BUILDING_SECONDS
        caught_up = await self._catch_up(seconds)
        async with self._turn:
            opened = await self._opened()
            return await question(opened), caught_up is opened

    async def _find(self, query: Query, opened: Index) -> tuple[int, list[dict[str, Any]]]:
        total, matches = await self._use(opened.find, query)
        entries = await self._archive.peek(partial(source.look_up, {match.n: match.stamp for match in matches}))
        results = await in_thread(_results, matches, entries, self._protected_names, on=self._thread)
        return total - (len(matches) - len(results)), results

    async def _catch_up(self, seconds: float | None) -> Index | None:
        """The index, if it has taken in all that the archive had at the call. It begins with the newest entries."""
        started = time.monotonic()
        async with self._turn:
            opened = await self._opened()
            await self._note_changes(opened)
            blocks = sorted(self._behind)
        while blocks:
            async with self._turn:
                if opened is not self._index:
                    raise _Discarded("the search index is being made anew. Try again.")
                if blocks[-1] not in self._behind or await self._take_in(opened, blocks[-1]):
                    self._behind.discard(blocks.pop())
            if blocks and seconds is not None and time.monotonic() - started > seconds:
                return None
        self._is_built = True
        return opened

    async def _note_changes(self, opened: Index) -> None:
        indexed_blocks = await self._use(opened.blocks)

        def note(file: ArchiveFile) -> None:
            """In one step, so that a cancellation cannot lose the notes that it has taken."""
            self._behind |= file.take_changed_blocks()
            if file is not self._compared_with:
                self._behind.update(file.blocks(), indexed_blocks)
                self._compared_with, self._is_built = file, False

        await self._archive.peek(note)

    async def _take_in(self, opened: Index, block: int) -> bool:
        """One batch. True if that was all that the block had."""
        indexed = await self._use(opened.stamps, block)
        difference = await self._archive.peek(partial(source.compare, block, indexed))
        if difference.add and not await self._use(opened.has_room):
            raise SupervisorError(f"the search index needs more free space in {self._layout.ours}.")
        if difference.add or difference.remove:
            await self._use(opened.apply, difference)
        return difference.is_all

    async def _opened(self) -> Index:
        if fault := self._folder.displacement():
            raise SupervisorError(f"{fault}. Put it back, or stop the daemon and start it again.")
        if self._index and not (self._index.is_in_place and self._index.protected_names == self._protected_names):
            await self._discard()
        if self._index is None:
            self._index = await self._use(Index, self._layout.search_index, self._protected_names)
        return self._index

    async def _use(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await in_thread(work, *arguments, on=self._thread)
        except (sqlite3.Error, OSError, ValueError) as error:
            log.warning("the search index cannot be used, so it is made anew", error=str(error))
            await self._discard()
            path = self._layout.search_index
            raise _Discarded(f"cannot use {path}: {error}. Check that folder's permissions and free space.") from error

    async def _discard(self) -> None:
        opened, self._index, self._compared_with, self._is_built = self._index, None, None, False
        if opened:
            await in_thread(opened.close, on=self._thread)
        try:
            await in_thread(index.delete, self._layout.search_index, on=self._thread)
        except OSError as error:
            raise SupervisorError(f"cannot delete {error.filename}: {error.strerror}. Remove it yourself.") from error


def _results(
    matches: Sequence[Match], entries: Mapping[int, tuple[Stored, str | None]], protected_names: Sequence[str]
) -> list[dict[str, Any]]:
    """The archive has the last word, so an index that is behind can miss an entry but never show a wrong one."""
    results = []
    for match in (each for each in matches if each.n in entries):
        entry, client = entries[match.n]
        if not entry.is_protected(protected_names) and (document := document_of(entry)):
            results.append(document | {"client": client, "score": match.score})
    return results
