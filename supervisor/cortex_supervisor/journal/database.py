"""The journal's SQLite file, committed in groups off the event loop."""

import asyncio
import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeVar

import structlog

from cortex_supervisor.journal.write import COLUMNS, Write

log = structlog.get_logger()

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]

ANY_OF = "(SELECT value FROM json_each(?))"
"""For `IN`, with one argument made by `listing`."""

RETRY_SECONDS = 0.5
NOTE_SECONDS = 0.1
_ROWS_PER_INSERT = 96  # Within the oldest limit on a statement's arguments.
_SMALLEST_TRIAL = 64 * 1024


class JournalError(Exception):
    """The journal cannot take a write."""

    code = "JOURNAL_UNWRITABLE"


def listing(values: Iterable[object]) -> str:
    return json.dumps(list(values))


class Database:
    """Takes two kinds of change, and applies each kind in order.

    An appended write either reaches the disk or is reported as failed, and then it is forgotten. A note records
    something that has already happened, so it is kept until the disk takes it.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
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
        self.size = self._measure()
        self.next_seq: int = self.read_now("SELECT coalesce(max(seq), 0) + 1 FROM writes")[0][0]

    def take_seq(self) -> int:
        self.next_seq += 1
        return self.next_seq - 1

    async def append(self, write: Write) -> None:
        self.check_writable()
        self._appends.append(write)
        await self._next_commit()
        write.stored = True

    def note(self, sql: str, *arguments: object) -> None:
        """Notes made with no `await` between them are committed together."""
        self._notes.append((sql, arguments))
        # Nobody waits for it yet, and a sync for each would slow a run of deliveries.
        if not self._notes_are_due:
            self._notes_are_due = True
            asyncio.get_running_loop().call_later(NOTE_SECONDS, self._work.set)

    def note_delivered(self, write: Write) -> None:
        """A row for a write that is recorded only once Cortex has taken it."""
        self._notes.append(_insert([write]))
        self.note("UPDATE writes SET state = 'delivered' WHERE seq = ?", write.seq)

    def remove(self, seqs: Iterable[int]) -> None:
        self.note(f"DELETE FROM writes WHERE seq IN {ANY_OF}", listing(seqs))

    def check_writable(self) -> None:
        if self.error:
            raise JournalError(f"the journal cannot be written ({self.error})")

    async def settle(self) -> None:
        """Returns once every note so far is on disk."""
        if self._notes or self._committing:
            await self._next_commit()

    async def read(self, sql: str, *arguments: object) -> list[Any]:
        return await self._in_thread(lambda: self.read_now(sql, *arguments))

    def read_now(self, sql: str, *arguments: object) -> list[Any]:
        """Blocks, so it is for start-up."""
        return self._connection.execute(sql, arguments).fetchall()

    async def load(self, seqs: Sequence[int], max_bytes: int) -> list[Write]:
        """The first of these writes whose bodies fit in `max_bytes`; at least one, if any has a row."""

        def rows() -> list[Write]:
            writes: list[Write] = []
            room = max_bytes
            sql = f"SELECT {COLUMNS} FROM writes WHERE seq IN {ANY_OF} ORDER BY seq"
            with closing(self._connection.execute(sql, [listing(seqs)])) as cursor:
                for write in map(Write.from_row, cursor):
                    room -= len(write.request.body) + 1
                    if room < 0 and writes:
                        break
                    writes.append(write)
            return writes

        return await self._in_thread(rows)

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
        inserts = [_insert(appends[at : at + _ROWS_PER_INSERT]) for at in range(0, len(appends), _ROWS_PER_INSERT)]
        added = sum([len(write.request.body) + len(write.request.headers) for write in appends])
        failure = None
        self._committing = True
        try:
            await self._in_thread(lambda: self._apply(inserts + notes, added if not notes else None))
        except JournalError as error:
            failure = error
            self._notes[:0] = notes
            self._trial_size = max(self._trial_size, added)
        self._committing = False
        for waiter in waiters:
            if not waiter.done():
                waiter.set_exception(failure) if failure else waiter.set_result(None)

    async def _try_again(self) -> None:
        def write_something() -> None:
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._apply([("INSERT INTO trial VALUES (zeroblob(?))", [max(self._trial_size, _SMALLEST_TRIAL)])])
            self._apply([("DELETE FROM trial", ())])

        with suppress(JournalError):
            await self._in_thread(write_something)
            if not self._notes:
                self.error, self._trial_size = None, 0
                log.info("the journal can be written again")

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            # Shielded, so that a commit that has been handed over is made even if we are cancelled.
            return await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._thread, work))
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
            self.size = self._measure() if growth is None else self.size + growth

    def _measure(self) -> int:
        return int(self.read_now("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0])


def _insert(writes: Sequence[Write]) -> Statement:
    now = time.time()
    arguments: list[object] = []
    for write in writes:
        arguments += (write.seq, write.route.store, write.route.kind, *write.request, now, write.id, write.sent_at)
    columns = "seq, store, kind, method, target, headers, body, accepted_at, id, sent_at"
    return f"INSERT INTO writes ({columns}) VALUES {','.join(['(?,?,?,?,?,?,?,?,?,?)'] * len(writes))}", arguments
