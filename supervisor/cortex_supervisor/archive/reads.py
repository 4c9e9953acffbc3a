"""Answering a client's look-up from the archive, and knowing how sure that answer is."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import structlog

from cortex_supervisor.archive.answers import Reader
from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.cortex.lookups import is_about_one_thing, scans_the_graph, subject_in
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.protected import has_any
from cortex_supervisor.cortex.routes import MEMORY_STATS, Route, Store
from cortex_supervisor.files import identity
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.budget import SMALL, Share
from cortex_supervisor.policy.standing import Standing
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import SLIGHT, parsing

log = structlog.get_logger()

_AT_ONCE_SECONDS = 0.002
"""Handing a look-up to a thread costs several times what most take, so the event loop gives each this long."""
_DAMAGED = (sqlite3.Error, ValueError, KeyError, TypeError)


class CannotAnswer(Exception):
    """The archive may have the answer, but cannot give it."""


class Reads:
    def __init__(self, layout: Layout, current: Current, archive: Archive, journal: Journal) -> None:
        self._path = layout.archive
        self._on_the_loop: Reader | None = None
        self._current = current
        self._archive = archive
        self._journal = journal
        # Apart, so that a look-up never waits behind requests of a kind that takes longer.
        self._by_subject, self._by_predicate, self._of_everything = self._threads = [
            ThreadPoolExecutor(1, "archive-reads") for _ in range(3)
        ]

    def standing(self, store: Store | None) -> Standing:
        archive, settings = self._archive, self._current.settings
        if store is None or archive.detached or not (settings.supervisor.archive.reads and archive.is_filled(store)):
            return Standing.NONE
        if latest := self._journal.caught_up_with:
            is_ours = latest.recoverable
        else:
            is_ours = archive.facts.get("origin") != "elsewhere" and not archive.facts.get("others_ran")
        may_have_changed = store is Store.TRIPLES and (archive.has_unknown_effect or settings.cortex.p2p.enabled)
        return Standing.SURE if is_ours and not (may_have_changed or archive.error) else Standing.UNSURE

    async def answer(
        self, route: Route, request: Request, share: Share, deadline: float, *, only_if_sure: bool
    ) -> Answer | None:
        """None if the archive's standing is not good enough for it. Raises CannotAnswer or InvalidBody."""
        allowed = (Standing.SURE,) if only_if_sure else (Standing.SURE, Standing.UNSURE)
        if self.standing(route.store) not in allowed:
            return None
        seconds = deadline - time.monotonic()
        try:
            has_every_write = await self._catch_up(route, request, deadline)
            answer = await self._answer(route, request, share, deadline)
            if not share.take(len(answer.body)):
                raise OverflowError
        except TimeoutError:
            raise CannotAnswer(f"the archive needs more than {seconds:.1f} s for this answer") from None
        except OverflowError:
            raise CannotAnswer("the archive's answer is larger than there is room for") from None
        except _DAMAGED as error:
            log.warning("cannot answer a read from the archive", route=route.path, error=repr(error))
            raise CannotAnswer("the archive cannot be read") from None
        if (standing := self.standing(route.store)) is Standing.SURE and not has_every_write:
            standing = Standing.UNSURE
        if standing is Standing.UNSURE and route.path.endswith("{id}"):  # It holds no name, but what it finds does.
            found = await parsing(len(answer.body), answer.fields)
            if self._protects([found.get("subject", ""), found.get("predicate", "")]):
                return None
        return answer._replace(fallback=standing.value) if standing in allowed else None

    async def may_be_protected(self, triple_id: str, deadline: float) -> bool:
        """An id is a hash of its triple, so an archive that has ever seen it knows its names, however unsure it is."""
        if not self._current.settings.supervisor.protected_names:
            return False
        with suppress(TimeoutError, JournalError, *_DAMAGED):
            async with asyncio.timeout(deadline - time.monotonic()):
                if not (names := self._reader().names_of(triple_id)):
                    await self._journal.feed.reach()
            if names := names or self._reader().names_of(triple_id):
                return self._protects(names)
        return True

    def has_subject_from(self, prefix: str) -> bool:
        with suppress(sqlite3.Error):
            return self._reader().has_subject_from(prefix)
        return False

    def close(self) -> None:
        """Before the archive's own connection, which tidies up only if it is the last."""
        for thread in self._threads:
            thread.shutdown(cancel_futures=True)
        if self._on_the_loop:
            self._on_the_loop.close()

    def _protects(self, names: list[str]) -> bool:
        return any(has_any(name, self._current.settings.supervisor.protected_names) for name in names)

    async def _catch_up(self, route: Route, request: Request, deadline: float) -> bool:
        """Waits for the writes that could change the answer. False if the archive cannot take them in."""
        feed = self._journal.feed
        if route.store and route.path != MEMORY_STATS and feed.applied < (number := feed.last_of(route.store)):
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    subject = await parsing(request.size, subject_in, route, request)
                    await feed.reach(number if subject is None else min(number, await feed.last_about(subject)))
            except JournalError:
                return False
        return True

    async def _answer(self, route: Route, request: Request, share: Share, deadline: float) -> Answer:
        if route.path == MEMORY_STATS:
            return self._memory_stats()
        if not is_about_one_thing(route, request):
            reads_all = route.store is Store.MEMORIES or scans_the_graph(route, request)
            thread = self._of_everything if reads_all else self._by_predicate
        elif request.size <= SLIGHT and (answer := self._try_at_once(route, request)):
            return answer
        else:
            thread = self._by_subject
        async with asyncio.timeout(deadline - time.monotonic()):
            return await asyncio.get_running_loop().run_in_executor(
                thread, self._look_up, route, request, share, deadline
            )

    def _memory_stats(self) -> Answer:
        """Mayros uses its memories only while this route answers."""
        stats = {
            "stm_count": self._archive.count(Store.MEMORIES),
            "stm_capacity": self._current.settings.supervisor.memories.max_entries,
            "ltm_entity_count": 0,
            "ltm_link_count": 0,
            "total_memory_bytes": self._journal.memories.capacity.bytes_seen,
        }
        return Answer.of(200, stats)

    def _try_at_once(self, route: Route, request: Request) -> Answer | None:
        most = min(self._current.settings.supervisor.limits.answer_bytes, SMALL)
        with suppress(TimeoutError, OverflowError, sqlite3.OperationalError):
            return self._reader().answer(route, request, most, time.monotonic() + _AT_ONCE_SECONDS)
        return None

    def _reader(self) -> Reader:
        """For look-ups by an index, which the event loop makes itself."""
        if self._on_the_loop is None or self._on_the_loop.file != identity(self._path):
            self._on_the_loop = Reader(self._path, may_block=False)
        return self._on_the_loop

    def _look_up(self, route: Route, request: Request, share: Share, deadline: float) -> Answer:
        most = min(self._current.settings.supervisor.limits.answer_bytes, share.room)
        with closing(Reader(self._path, may_block=True)) as reader:
            return reader.answer(route, request, most, deadline)
