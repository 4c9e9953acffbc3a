"""The numbered feed: all that the journal tells the archive, in one order.

Items are rows of the journal's file, so they share its commits. One task of the archive reads and applies them, and
everybody else only waits until that task has reached a number.
"""

import json
import time
from collections import deque
from collections.abc import Collection, Mapping
from enum import StrEnum, auto
from typing import Any, NamedTuple

from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.file import JournalFile
from cortex_supervisor.journal.subjects import BatchSubjects
from cortex_supervisor.journal.write import Write
from cortex_supervisor.waiting import Watch


class News(StrEnum):
    """What an item says. The journal stores these values."""

    ACKNOWLEDGED = auto()
    """A write is part of the contents from now on. The item stays for as long as the write's row does."""
    WITHDRAWN = auto()
    """An acknowledged write will not reach our Cortex after all."""
    CLEARED = auto()
    """A sandbox has been deleted, and with it every triple whose subject begins with its namespace."""
    RENAMED = auto()
    """Cortex has given a memory or proof a new id."""
    DATED = auto()
    """Entries that have been put back were first stored at these times."""
    SAVED = auto()
    """Cortex has saved its graph, as far as these tips of its history."""
    FOUND = auto()
    """Reserves a number for what a comparison found. That is only in memory; after a kill, the next finds it again."""


class Item(NamedTuple):
    number: int
    news: News
    detail: Any
    """The `Write` that was acknowledged, or else what `Feed.add` was given."""


class Feed:
    def __init__(self, file: JournalFile, watch: Watch) -> None:
        self.applied = file.counters["applied"]
        """The archive holds everything up to this number."""
        self.last = max(self.applied, file.last_item_at_start())
        self.waiters = 0
        self._file = file
        self._watch = watch
        self._last_of = dict.fromkeys(Store, self.last)
        self._unwritten: list[tuple[int, int, float, str]] = []
        """Acknowledgements, which are written together. After a kill, the next start makes them again from the rows."""
        self._released: deque[tuple[int, Collection[int]]] = deque()
        self._batches = BatchSubjects()
        self._failure: JournalError | None = None

    def resume(self, position: int, *, after: int) -> None:
        """For an archive that stands at `position`, and that has used the numbers up to `after`."""
        self.applied, self.last = position, max(self.last, position, after)
        self._last_of = dict.fromkeys(Store, self.last)

    # The journal's side.

    def acknowledge(
        self, store: Store, seq: int, entry_id: str, at: float | None = None, subjects: bytes = b""
    ) -> None:
        self.last = self._last_of[store] = self.last + 1
        if subjects:
            self._batches.add(self.last, seq, subjects)
        self._unwritten.append((self.last, seq, at or time.time(), entry_id))
        if self.last == self.applied + 1:  # After the first unapplied item, the archive's task is awake already.
            self._watch.notify()

    def withdraw(self, store: Store, seqs: Collection[int]) -> None:
        self._last_of[store] = self.add(News.WITHDRAWN, list(seqs))
        self._file.remove_acknowledgements(seqs)

    def clear(self, write: Write, prefix: str) -> None:
        self._last_of[Store.TRIPLES] = self.add(News.CLEARED, [write.seq, prefix, time.time(), write.request.client])

    def rename(self, store: Store, old: str, new: str) -> None:
        self._last_of[store] = self.add(News.RENAMED, [old, new])

    def date(self, store: Store, dates: Mapping[str, float]) -> None:
        self._last_of[store] = self.add(News.DATED, [store, dates])

    def add(self, news: News, detail: object = None) -> int:
        self._write_acknowledgements()
        self.last += 1
        self._file.add_item(self.last, news, json.dumps(detail))
        self._watch.notify()
        return self.last

    def release(self, seqs: Collection[int]) -> None:
        """These writes need nothing more from Cortex. Their rows go once the archive has all the feed so far."""
        if seqs:
            self._released.append((self.last, seqs))
            self._remove_released()

    # The side of the archive's task.

    async def read(self, after: int) -> tuple[list[Item], int]:
        """The next page, and the number that the archive has reached once it has applied that."""
        last = self.last
        await self._settle()
        items = [
            Item(number, News(news), write or json.loads(detail))
            for number, news, detail, write in await self._file.load_items(after)
        ]
        return items, items[-1].number if items else last

    def advance(self, position: int) -> None:
        """The archive has synced everything up to here."""
        self._file.trim_feed(position)
        self.applied = position
        self._batches.drop_up_to(position)
        self._remove_released()
        self._watch.notify()

    def fail(self, error: JournalError) -> None:
        """Ends the waits under way. The task tries again by itself, and at once for the next that waits."""
        self._failure = error
        self._watch.notify()

    # The side of those who read the archive.

    def last_of(self, store: Store) -> int:
        return self._last_of[store]

    async def last_about(self, subject: str) -> int:
        """The latest item that could change which triples have this subject, as far as the bodies' bytes tell."""
        await self._settle()
        latest, known = self._batches.divide(subject)
        return max(latest, await self._file.last_item_about(subject, self.applied, but_for=known))

    async def reach(self, number: int | None = None) -> None:
        """Waits until the archive has this number, or else all so far. Raises JournalError if it cannot get there."""
        wanted, failure = self.last if number is None else number, self._failure
        if self.applied >= wanted:
            return
        self.waiters += 1
        self._watch.notify()
        try:
            await self._watch.until(lambda: self.applied >= wanted or self._failure is not failure)
        finally:
            self.waiters -= 1
        if self.applied < wanted:
            raise JournalError(str(self._failure))

    async def _settle(self) -> None:
        self._write_acknowledgements()
        await self._file.settle()

    def _write_acknowledgements(self) -> None:
        if self._unwritten:
            self._file.add_acknowledgements(self._unwritten)
            self._unwritten = []

    def _remove_released(self) -> None:
        seqs: list[int] = []
        while self._released and self._released[0][0] <= self.applied:
            seqs += self._released.popleft()[1]
        if seqs:
            self._file.remove(seqs)
