"""Answering a client's look-up from the archive, where that is sure to be what Cortex would say."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import structlog

from cortex_supervisor.archive import answers
from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.lookups import has_namespace, is_about_one_thing
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import Kind, Route, Store
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.budget import Share
from cortex_supervisor.settings.current import Current

log = structlog.get_logger()

_STEPS_BETWEEN_LOOKS = 200_000  # At the clock. Each look takes the GIL.


class TooMuch(Exception):
    """The archive has the answer, but it is too large or takes too long. Saying "nothing" instead would mislead."""


class Reads:
    def __init__(self, layout: Layout, current: Current, archive: Archive, journal: Journal) -> None:
        self._uri = f"{layout.archive.absolute().as_uri()}?mode=ro"
        self._current = current
        self._archive = archive
        self._journal = journal
        # Apart, so that a look-up of one subject never waits behind a search of the whole store.
        self._narrow = ThreadPoolExecutor(1, "look-ups")
        self._wide = ThreadPoolExecutor(1, "searches")
        self._catching_up: set[asyncio.Task[None]] = set()

    @property
    def triples(self) -> int:
        return self._archive.count(Store.TRIPLES)

    def is_sure_of(self, store: Store) -> bool:
        archive = self._archive
        return (
            self._current.settings.supervisor.archive.reads
            and not archive.detached
            and archive.is_filled(store)
            and (
                store is not Store.TRIPLES or self._journal.triples.unknown_effects <= archive.facts.get("compared", 0)
            )
        )

    def can_answer(self, route: Route, request: Request) -> bool:
        return (
            route.kind is Kind.READ
            and route.path in answers.BY_PATH
            and route.store is not None
            and self.is_sure_of(route.store)
            and not has_namespace(request)
        )

    async def answer(self, route: Route, request: Request, share: Share, seconds: float) -> Answer | None:
        """None if it turns out that the archive cannot be sure. Raises TooMuch."""
        deadline = time.monotonic() + seconds
        thread = self._narrow if is_about_one_thing(route, request) else self._wide
        try:
            async with asyncio.timeout(seconds):
                await self._catch_up()
                if not self.can_answer(route, request):
                    return None
                arguments = route, request, share, deadline
                answer = await asyncio.get_running_loop().run_in_executor(thread, self._look_up, *arguments)
        except TimeoutError:
            raise TooMuch(f"the archive needs more than {seconds:.1f} s for this answer") from None
        except (InvalidBody, JournalError):
            return None
        except (sqlite3.Error, ValueError, KeyError, TypeError) as error:  # The last three: a damaged row.
            log.warning("cannot answer a read from the archive", route=route.path, error=repr(error))
            return None
        return answer._replace(fallback="archive")

    async def _catch_up(self) -> None:
        """It outlives a caller that gives up, since a page that is half taken in would be taken in twice."""
        task = asyncio.create_task(self._archive.catch_up())
        self._catching_up.add(task)
        task.add_done_callback(self._forget)
        await asyncio.shield(task)

    def _forget(self, task: "asyncio.Task[None]") -> None:
        self._catching_up.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller may have left, and the archive reports its own trouble.

    def _look_up(self, route: Route, request: Request, share: Share, deadline: float) -> Answer:
        most = min(self._current.settings.supervisor.limits.answer_bytes, share.room)
        with closing(sqlite3.connect(self._uri, uri=True, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            connection.execute("SELECT 1 FROM present LIMIT 0")  # Reads the schema, which the limit would apply to.
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(most, 2**31 - 1))
            connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_LOOKS)
            try:
                answer = answers.BY_PATH[route.path](answers.Answers(connection, request))
            except sqlite3.Error as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                    raise TimeoutError from None
                if error.sqlite_errorcode != sqlite3.SQLITE_TOOBIG:
                    raise
                answer = None
        if answer is None or len(answer.body) > most:
            raise TooMuch(f"the archive's answer is larger than the {most} bytes that there is room for")
        return answer
