"""Answering a client's look-up from the archive, where that is sure to be what Cortex would say."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import structlog

from cortex_supervisor.archive.answers import Reader
from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.lookups import is_about_one_thing, scans_the_graph, subject_in
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.protected import names_any
from cortex_supervisor.cortex.routes import MEMORY_STATS, Route, Store
from cortex_supervisor.files import identity
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.budget import SMALL, Share
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import SLIGHT, parsing

log = structlog.get_logger()

_AT_ONCE_SECONDS = 0.002
"""Handing a look-up to a thread costs several times what most take, so the event loop gives each this long."""
_NO_ANSWER = (InvalidBody, JournalError)
_DAMAGED = (sqlite3.Error, ValueError, KeyError, TypeError)


class TooMuch(Exception):
    """The archive has the answer, but it is too large or takes too long. Saying "nothing" instead would mislead."""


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

    def is_sure_of(self, store: Store | None) -> bool:
        archive = self._archive
        return (
            self._current.settings.supervisor.archive.reads
            and not (archive.detached or archive.error)
            and store is not None
            and archive.is_filled(store)
            and not (store is Store.TRIPLES and archive.has_unknown_effect)
        )

    async def answer(self, route: Route, request: Request, share: Share, deadline: float) -> Answer | None:
        """None if the archive cannot be sure. Raises TooMuch."""
        if not self.is_sure_of(route.store):
            return None
        seconds = deadline - time.monotonic()
        if route.path == MEMORY_STATS:
            return self._memory_stats()
        try:
            answer = await self._answer(route, request, share, deadline)
            if answer and not share.take(len(answer.body)):
                raise OverflowError
        except TimeoutError:
            raise TooMuch(f"the archive needs more than {seconds:.1f} s for this answer") from None
        except OverflowError:
            raise TooMuch("the archive's answer is larger than there is room for") from None
        except _NO_ANSWER:
            return None
        except _DAMAGED as error:
            log.warning("cannot answer a read from the archive", route=route.path, error=repr(error))
            return None
        if answer and route.path.endswith("{id}"):  # The request holds no name, but what it finds may be protected.
            found, names = Request("", "", body=answer.body), self._current.settings.supervisor.protected_names
            answer = None if await parsing(found.size, names_any, found, names) else answer
        return answer and answer._replace(fallback="archive")

    def close(self) -> None:
        """Before the archive's own connection, which tidies up only if it is the last."""
        for thread in self._threads:
            thread.shutdown(cancel_futures=True)
        if self._on_the_loop:
            self._on_the_loop.close()

    async def _answer(self, route: Route, request: Request, share: Share, deadline: float) -> Answer | None:
        feed = self._journal.feed
        if route.store and feed.applied < (number := feed.last_of(route.store)):
            async with asyncio.timeout(deadline - time.monotonic()):
                subject = await parsing(request.size, subject_in, route, request)
                await feed.reach(number if subject is None else min(number, await feed.last_about(subject)))
        if not self.is_sure_of(route.store):
            return None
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
        return Answer.of(200, stats, "archive")

    def _try_at_once(self, route: Route, request: Request) -> Answer | None:
        most = min(self._current.settings.supervisor.limits.answer_bytes, SMALL)
        with suppress(TimeoutError, OverflowError, sqlite3.OperationalError):
            if self._on_the_loop is None or self._on_the_loop.file != identity(self._path):
                self._on_the_loop = Reader(self._path, may_block=False)
            return self._on_the_loop.answer(route, request, most, time.monotonic() + _AT_ONCE_SECONDS)
        return None

    def _look_up(self, route: Route, request: Request, share: Share, deadline: float) -> Answer:
        most = min(self._current.settings.supervisor.limits.answer_bytes, share.room)
        with closing(Reader(self._path, may_block=True)) as reader:
            return reader.answer(route, request, most, deadline)
