"""Group commit: the journal's changes share their syncs, which are made off the event loop."""

import asyncio
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import structlog

from cortex_supervisor.journal.write import Write
from cortex_supervisor.sqlite import size_of
from cortex_supervisor.waiting import in_thread

log = structlog.get_logger()

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]

RETRY_SECONDS = 0.5
NOTE_SECONDS = 0.1
_SMALLEST_TRIAL = 64 * 1024


class JournalError(Exception):
    """The journal cannot take a write."""

    code = "JOURNAL_UNWRITABLE"


class Commits(ABC):
    """Takes two kinds of change, and applies each kind in order.

    An appended write either reaches the disk or is reported as failed, and then it is forgotten. A note records
    something that has already happened, so it is kept until the disk takes it.
    """

    def __init__(self, connection: sqlite3.Connection, displacement: Callable[[], str | None]) -> None:
        self._displacement = displacement
        self.error: str | None = None
        self._connection = connection
        self._thread = ThreadPoolExecutor(1, "journal")
        self._appends: list[Write] = []
        self._notes: list[Statement] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._work = asyncio.Event()
        self._notes_are_due = False
        self._committing = False
        self._trial_size = 0
        self.size = size_of(connection)

    @abstractmethod
    def _inserts(self, writes: Sequence[Write]) -> list[Statement]: ...

    @abstractmethod
    def _write_trial(self, size: int) -> None:
        """Writes that much and takes it out again."""

    async def append(self, write: Write) -> None:
        if self.error or not self._appends:  # Checked once for each group, since it costs two system calls.
            self.check_writable()
        self._appends.append(write)
        await self._next_commit()

    def _note(self, sql: str, arguments: Sequence[object]) -> None:
        """Notes made with no `await` between them are committed together."""
        self._notes.append((sql, arguments))
        # Nobody waits for it yet, and a sync for each would slow a run of deliveries.
        if not self._notes_are_due:
            self._notes_are_due = True
            asyncio.get_running_loop().call_later(NOTE_SECONDS, self._work.set)

    def check_writable(self) -> None:
        if fault := self.error or self._displacement():
            raise JournalError(f"the journal cannot be written ({fault})")

    async def settle(self) -> None:
        """Returns once every note so far is on disk."""
        if self._notes or self._committing:
            await self._next_commit()

    async def settle_if_possible(self) -> None:
        """The notes are kept until the disk takes them."""
        with suppress(JournalError):
            await self.settle()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            await self._commit_group()
            while self.error:
                await asyncio.sleep(RETRY_SECONDS)
                await self._commit_group()
                await self._try_again()

    def close(self) -> None:
        self._thread.shutdown()
        with suppress(sqlite3.Error):
            self._apply(self._notes)
        self._connection.close()

    def _next_commit(self) -> "asyncio.Future[None]":
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._work.set()
        return waiter

    async def _commit_group(self) -> None:
        self._work.clear()
        self._notes_are_due = False
        appends, notes, waiters = self._appends, self._notes, self._waiters
        self._appends, self._notes, self._waiters = [], [], []
        added = sum([len(write.request.body) + len(write.request.headers) for write in appends])
        failure = None
        self._committing = True
        try:
            await self._in_thread(lambda: self._apply(self._inserts(appends) + notes, added if not notes else None))
        except JournalError as error:
            failure = error
            self._notes[:0] = notes
            self._trial_size = max(self._trial_size, added)
        self._committing = False
        for waiter in waiters:
            if not waiter.done():
                waiter.set_exception(failure) if failure else waiter.set_result(None)

    async def _try_again(self) -> None:
        with suppress(JournalError):
            await self._in_thread(lambda: self._write_trial(max(self._trial_size, _SMALLEST_TRIAL)))
            if not self._notes:
                self.error, self._trial_size = None, 0
                log.info("the journal can be written again")

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await in_thread(work, on=self._thread)
        except sqlite3.Error as error:
            if not self.error:
                log.error("the journal cannot be written", error=str(error))
            self.error = str(error)
            self._work.set()
            raise JournalError(f"the journal cannot be written ({error})") from error

    def _apply(self, statements: Sequence[Statement], growth: int | None = None) -> None:
        # Each call into SQLite gives up the GIL and has to win it back from a busy loop, so the usual group, which
        # is nothing but appends, is one statement, and its growth is estimated.
        if len(statements) == 1:
            self._connection.execute(*statements[0])
        elif statements:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                for statement in statements:
                    self._connection.execute(*statement)
        with suppress(sqlite3.Error):  # The commit stands.
            self.size = size_of(self._connection) if growth is None else self.size + growth
