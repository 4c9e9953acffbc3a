"""Sees to it that Cortex holds the archive's memories.

A memory that Cortex lacks is lost, with one exception. After a clean stop we put a random mark in the snapshot's
settings, which Cortex keeps when it saves. A snapshot that has the mark descends from that one, so whatever it lacks
was forgotten through somebody else's Cortex.
"""

import asyncio
import json
import secrets
import time
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.changes import ending, of_memory
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.repairs import Repairs
from cortex_supervisor.archive.snapshot import Amendment, within
from cortex_supervisor.cortex.memories import Entry, as_request, size_of
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.routes import API, Store
from cortex_supervisor.cortex.snapshot import Snapshot
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.memory_queue import MemoryQueue
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.capacity import NEARLY_FULL
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Memories
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.pool import Pool
from cortex_supervisor.waiting import in_thread

RETRY_SECONDS = 5.0


class MemoryRepair:
    def __init__(
        self, archive: Archive, queue: MemoryQueue, layout: Layout, current: Current, incidents: Incidents
    ) -> None:
        self._archive = archive
        self._queue = queue
        self._layout = layout
        self._current = current
        self._incidents = incidents
        self._amendment: Amendment | None = None
        self._was_filled = False

    async def before_spawn(self) -> Amendment:
        self._amendment = None
        await self._archive.meet(in_our_folder=True)
        await self._queue.come_to_rest()
        if self._archive.facts.get("snapshot_mark"):
            await self._take_in_forgets()
        self._was_filled = self._archive.is_filled(Store.MEMORIES)
        self._amendment = await self._amend(self._current.settings.supervisor.memories)
        return self._amendment

    async def after_clean_stop(self) -> None:
        mark = 1 + secrets.randbelow(999_999_999)
        if (ids := await in_thread(self._write_mark, mark)) is not None:
            saved_at = self._layout.snapshot.stat().st_mtime_ns

            def note(file: ArchiveFile) -> None:
                evicted = list(file.ids(Store.MEMORIES) - ids)
                file.note(snapshot_mark=[mark, saved_at, file.last_number(), evicted])

            await self._archive.update(note)

    async def recover(self, pool: Pool) -> int:
        """Before clients are served. Says how many writes that took."""
        queue, archive = self._queue, self._archive
        held = await queue.measure(pool)
        amendment = self._amendment if pool.recoverable else None
        unsaved = 0 if amendment and amendment.was_replaced else queue.at_risk
        # An archive that has been replaced since the snapshot was made knows none of its memories.
        is_new_archive = self._was_filled and not archive.is_filled(Store.MEMORIES)
        if amendment and amendment.given is not None and held == len(amendment.given) and not is_new_archive:
            strangers = {entry["id"]: entry for entry in amendment.strangers}
            await queue.begin_with(amendment.given - strangers.keys(), strangers.keys(), pool)
            with suppress(JournalError):
                await self._adopt(strangers)
                queue.at_risk = 0
            found = Repairs(len(amendment.put_back), amendment.came_back)
        else:
            held_before = await queue.file.known_memories()
            listed = {memory.id: memory.entry for memory in await queue.look(pool)}
            if not archive.detached:
                await self._adopt(listed)
            found = await self._resend(set(listed), held_before) if pool.recoverable else Repairs()
        return found.resent_or_reported(Store.MEMORIES, self._incidents, unsaved=unsaved)

    async def tend(self, pool: Pool) -> None:
        """Takes in the strangers that the queue comes across, and fills an archive that is replaced meanwhile."""
        archive, queue = self._archive, self._queue
        while not archive.detached:
            await queue.watch.until(lambda: queue.strangers or not archive.is_filled(Store.MEMORIES))
            try:
                listed = list(queue.strangers) if archive.is_filled(Store.MEMORIES) else await queue.look(pool)
                await self._adopt({memory.id: memory.entry for memory in listed})
                queue.strangers = [memory for memory in queue.strangers if memory not in listed]
            except (Failure, JournalError):
                await asyncio.sleep(RETRY_SECONDS)

    async def _adopt(self, entries: Mapping[str, Entry]) -> None:
        """Those of them that the archive has never held."""

        def adopt(file: ArchiveFile, number: int) -> int:
            new = entries.keys() - file.known_ids(Store.MEMORIES, among=list(entries))
            dates = {each: entries[each]["metadata"]["created_at"] / 1e6 for each in new}
            file.apply_found(
                number,
                [of_memory(each, entries[each], dates[each], None) for each in sorted(new, key=dates.__getitem__)],
            )
            return len(new)

        if entries:
            adopted = await self._archive.take_in(adopt)
            self._queue.at_risk += adopted
        await self._archive.set_filled(Store.MEMORIES)

    async def _amend(self, limits: Memories) -> Amendment:
        # Those that are on their way back through the journal must not be in the snapshot as well.
        unsaved, on_their_way, held = (
            self._queue.unsaved(),
            await self._queue.ids_in_rows(creates_only=True),
            await self._queue.file.known_memories(),
        )

        def read_from_a_thread(ids: Set[str]) -> Mapping[str, str] | None:
            with suppress(JournalError):
                return asyncio.run_coroutine_threadsafe(self._texts(ids), loop).result() if ids else {}
            return None

        def read(file: ArchiveFile) -> Amendment:
            live, ended = file.expected(Store.MEMORIES, unsaved)
            return Amendment(limits, live - on_their_way, read_from_a_thread, ended, held, file.first_dates())

        loop = asyncio.get_running_loop()
        return await self._archive.read(read)

    async def _texts(self, ids: Set[str]) -> dict[str, str]:
        entries = await self._archive.peek(partial(ArchiveFile.entries, store=Store.MEMORIES, ids=ids))
        return {each.id: each.content or "" for each in entries}

    async def _resend(self, listed: set[str], held_before: set[str]) -> Repairs:
        """The slow way, for a snapshot that we could not amend. The memories get new ids."""
        capacity = self._queue.capacity
        limits = Memories.model_construct(max_entries=capacity.max_entries, max_bytes=capacity.max_bytes)
        amendment = await self._amend(limits)
        texts = await self._texts(amendment.live)
        entries = await in_thread(lambda: {each: json.loads(text) for each, text in texts.items()})
        wanted = within(limits, entries, held_before | listed)
        missing = {each: entry for each, entry in wanted.items() if each not in listed}
        creates = {each: (f"{API}/memory/remember", as_json(as_request(entry))) for each, entry in missing.items()}
        await self._queue.withdraw_repairs(listed.intersection(entries))
        came_back = listed.intersection(amendment.ended)
        return Repairs(*await self._queue.repair(creates, came_back, f"{API}/memory"))

    async def _take_in_forgets(self) -> None:
        mark, saved_at, last_number, evicted = self._archive.facts["snapshot_mark"]
        remaining = await in_thread(self._left_by_others, mark, saved_at)

        def take_in(file: ArchiveFile, number: int) -> int:
            forgotten = set() if remaining is None else file.ids(Store.MEMORIES) - remaining
            forgotten.difference_update(evicted, file.changed_since(Store.MEMORIES, last_number))
            file.apply_found(number, [ending(Store.MEMORIES, each, time.time(), None) for each in forgotten])
            file.note(snapshot_mark=None, others_ran=remaining is not None)
            return len(forgotten)

        Repairs(deleted=await self._archive.take_in(take_in)).report(Store.MEMORIES, self._incidents, by_others=True)

    def _left_by_others(self, mark: int, saved_at: int) -> frozenset[str] | None:
        """The memories in a snapshot that another Cortex has saved, unless it may have evicted some."""
        snapshot = Snapshot.in_folder(self._layout.data)
        if snapshot is None or (document := snapshot.document) is None or snapshot.mark != mark:
            return None
        limits, entries = document["config"]["stm"], document["stm_entries"]
        with suppress(KeyError, TypeError, OSError):
            used = max(len(entries) / limits["max_entries"], sum(map(size_of, entries)) / limits["max_memory_bytes"])
            if used < NEARLY_FULL and self._layout.snapshot.stat().st_mtime_ns != saved_at:
                return snapshot.ids
        return None

    def _write_mark(self, mark: int) -> frozenset[str] | None:
        snapshot = Snapshot.in_folder(self._layout.data)
        if snapshot is None or (marked := snapshot.with_mark(mark)) is None:
            return None
        marked.write_to_folder(self._layout.data)
        return snapshot.ids
