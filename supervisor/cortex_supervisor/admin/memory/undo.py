"""Forgetting and undoing from the page. Each is a restore, and the plan that was shown is the one carried out."""

import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.admin.memory.contents import PAGE, Contents, Document
from cortex_supervisor.backup import plan
from cortex_supervisor.backup.differences import Cut, Difference, undoer_of
from cortex_supervisor.backup.records import Records, reading
from cortex_supervisor.backup.restorer import UNFINISHED
from cortex_supervisor.backup.scratch import scratch
from cortex_supervisor.cortex.routes import lookup
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.supervisor import Supervisor
from cortex_supervisor.waiting import in_thread

FORGETTER = "dashboard"
"""The client in whose name an entry is forgotten."""
PREVIEW_SECONDS = 900.0
_OUT_OF_DATE = "this preview is out of date, so nothing has changed. Close it and try again."


class Wish(NamedTuple):
    client: str
    """In whose name the changes are made."""
    compare: Callable[[Records], Iterable[Difference]]


def forgetting(store: str, entry_id: str) -> Wish:
    def compare(records: Records) -> Iterator[Difference]:
        if (found := Contents(records, ()).find(store, entry_id)) and found[1]:
            yield Difference(delete=[found[0]])

    return Wish(FORGETTER, compare)


def forgetting_subject(name: str) -> Wish:
    return Wish(FORGETTER, lambda records: (Difference(delete=[it]) for it in Contents(records, ()).facts_about(name)))


def undoing(client: str, first: int, last: int) -> Wish:
    def compare(records: Records) -> Iterator[Difference]:
        if first < records.begins.number:
            raise SupervisorError("the history no longer goes back that far. For anything older, restore a backup.")
        return plan.without(client, Cut(first), records, last)

    return Wish(undoer_of(client), compare)


@dataclass
class _Preview:
    id: str
    """Chosen by the page, so that it can follow or cancel a long comparison."""
    client: str
    number: int
    """The plan's number, which the restorer refuses if another plan has begun meanwhile."""
    folder: ExitStack = field(default_factory=ExitStack)
    file: Path | None = None
    """Set once the plan is whole."""
    compared: int = 0
    total: int = 0


class Undo:
    """There is one preview at a time, and a new one ends the last."""

    def __init__(self, supervisor: Supervisor, current: Current) -> None:
        self.starts: dict[str | None, list[int]] = {}
        """The first possible change of each plan that was begun here, by its client."""
        self._supervisor = supervisor
        self._current = current
        self._watch = supervisor.view.watch
        self._preview: _Preview | None = None
        self._thread = ThreadPoolExecutor(1, "memory-plans")  # A folder's lock belongs to the thread that took it.

    async def run(self) -> None:
        """A plan holds deleted values, so it is removed once it is old, or as soon as a purge has made it stale."""
        try:
            while await self._watch.until(lambda: self._preview):
                await self._outlast(self._preview)
        finally:
            self._replace(None)
            self._thread.shutdown()

    async def preview(self, preview_id: str, wish: Wish) -> Document:
        await self._supervisor.upkeep.catch_up(whole=True)
        if (number := self._supervisor.restorer.next_number) is None:
            raise SupervisorError(UNFINISHED)
        self._replace(preview := _Preview(preview_id, wish.client, number))
        try:
            summary = await in_thread(self._write, preview, wish, on=self._thread)
        except BaseException:
            self._end(preview)
            raise
        return {
            "total": summary.total,
            "pages": math.ceil(summary.total / PAGE),
            **summary.document(),
            "steps": await self.steps(preview.id, 0),
        }

    async def steps(self, preview_id: str, page: int) -> Document:
        preview, file = self._ready(preview_id)
        items = await in_thread(self._read, file, page, on=self._thread)
        return {"items": items, "more": preview.total > (page + 1) * PAGE}

    async def confirm(self, preview_id: str) -> Document:
        """Begins the plan. Its changes will be those of `client` from `first` on, which is how to undo it in turn."""
        preview, file = self._ready(preview_id)
        self._preview = None  # From here on, nobody else removes its folder.
        first = self._supervisor.journal.feed.last + 1
        self.starts.setdefault(preview.client, []).append(first)
        try:
            await self._supervisor.restorer.begin(file)
        finally:
            self._thread.submit(preview.folder.close)
        return {"plan": preview.number, "client": preview.client, "first": first}

    async def progress(self, number: int) -> Document:
        """Of the plan with that number. Once it is done, none of its changes comes after `last`."""
        progress, journal = await self._supervisor.restorer.progress(), self._supervisor.journal
        if journal.file.counters["plan"] != number:  # The figures are those of a later plan.
            return {"state": "superseded"}
        return progress | {"last": journal.feed.last}

    def compared(self, preview_id: str) -> int:
        return self._preview.compared if self._preview and self._preview.id == preview_id else 0

    def cancel(self, preview_id: str) -> None:
        if self._preview and self._preview.id == preview_id:
            self._replace(None)

    async def _outlast(self, preview: _Preview | None) -> None:
        assert preview
        restorer = self._supervisor.restorer
        await self._watch.until(
            lambda: self._preview is not preview or restorer.next_number != preview.number, PREVIEW_SECONDS
        )
        self._end(preview)

    def _end(self, preview: _Preview) -> None:
        if self._preview is preview:
            self._replace(None)

    def _replace(self, preview: _Preview | None) -> None:
        earlier, self._preview = self._preview, preview
        if earlier:
            self._thread.submit(earlier.folder.close)
        self._watch.notify()

    def _ready(self, preview_id: str) -> tuple[_Preview, Path]:
        if (preview := self._preview) and preview.id == preview_id and preview.file:
            return preview, preview.file
        raise SupervisorError(_OUT_OF_DATE)

    def _write(self, preview: _Preview, wish: Wish) -> plan.Summary:
        def while_wanted(differences: Iterable[Difference]) -> Iterator[Difference]:
            for difference in differences:
                if self._preview is not preview or self._supervisor.view.exiting:
                    raise SupervisorError(_OUT_OF_DATE)
                preview.compared += 1
                yield difference

        layout, protected = self._supervisor.layout, self._current.settings.supervisor.protected_names
        try:
            file = preview.folder.enter_context(scratch(layout)) / plan.FILE_NAME
            with reading(layout.archive) as records:
                differences = while_wanted(wish.compare(records))
                summary = plan.write(file, preview.number, wish.client, differences, records, protected)
        except OSError as error:
            raise SupervisorError(f"cannot write the plan in {layout.scratch}: {error.strerror}.") from error
        preview.file, preview.total = file, summary.total
        return summary

    def _read(self, file: Path, page: int) -> list[Document]:
        try:
            steps = plan.read_outline(file, page * PAGE, PAGE)
        except sqlite3.Error as error:
            raise SupervisorError(_OUT_OF_DATE) from error
        with reading(self._supervisor.layout.archive) as records:
            contents = Contents(records, self._current.settings.supervisor.protected_names)
            entries = contents.named((str(lookup(method, target).store), each) for method, target, each in steps)
        actions = ("delete" if method == "DELETE" else "put back" for method, _, _ in steps)
        return [{"action": action, "entry": entry} for action, entry in zip(actions, entries, strict=True)]
