"""Deletes traces that are older than `traces.keepDays`, by ordinary journaled writes, so that it can be undone."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.traces import TRACES, TYPED_PREFIX
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import API, Store, lookup
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.replay import Serving
from cortex_supervisor.journal.write import Write
from cortex_supervisor.settings.current import Current
from cortex_supervisor.sqlite import ANY_OF, listing

CLIENT = "traces.keepDays"
LOOK_SECONDS = 3600.0
_DAY = 86_400
_TRACES_AT_ONCE = 12
"""Clients' requests wait behind each lot."""
_ONE_LANE_SECONDS_PER_WRITE = 2.0
_DELETE = lookup("DELETE", f"{API}/triples/0")


class TraceExpiry:
    def __init__(self, current: Current, archive: Archive, journal: Journal, serving: Serving) -> None:
        self._current = current
        self._archive = archive
        self._journal = journal
        self._serving = serving
        self._lot: list[int] = []

    @property
    def pending(self) -> int:
        """How many of the journal's queued writes are these deletes, for which no client waits."""
        return sum(map(self._journal.triples.is_queued, self._lot))

    async def run(self) -> None:
        while True:
            if days := self._keep_days():
                with suppress(JournalError):
                    await self._expire(days)
            await self._serving.watch.until(partial(self._has_changed_from, days), LOOK_SECONDS if days else None)

    async def _expire(self, days: int) -> None:
        queue, after = self._journal.triples, 0
        while await self._serving.watch.until(self._may_go_on) and not self._has_changed_from(days):
            has_one_lane = (pool := self._serving.replay_pool) and pool.lanes.count == 1
            most = 1 if has_one_lane else _TRACES_AT_ONCE  # A whole lot would use up a single lane's allowance.
            after, ids = await self._archive.read(partial(_older_than, time.time() - days * _DAY, after, most))
            if not after:
                return
            started = time.monotonic()
            async with queue.to_ourselves(len(ids)) as places:
                queue.file.check_writable()
                queue.submit(lot := [Write(next(places), _DELETE, self._request_to_delete(each)) for each in ids])
                self._lot = [write.seq for write in lot]
            await self._serving.watch.until(self._may_go_on)
            self._lot, took = [], min(time.monotonic() - started, 1.0)
            # Clients keep at least half of Cortex's time, and most of a single lane's allowance.
            await asyncio.sleep(len(ids) * _ONE_LANE_SECONDS_PER_WRITE if has_one_lane else took)

    def _keep_days(self) -> int | None:
        return self._current.settings.supervisor.traces.keep_days

    def _has_changed_from(self, days: int | None) -> bool:
        return self._keep_days() != days

    def _may_go_on(self) -> bool:
        archive, journal = self._archive, self._journal
        is_served = self._serving.replay_pool is not None and journal.triples.has_delivered(journal.file.next_seq)
        return is_served and archive.is_filled(Store.TRIPLES) and not archive.detached

    def _request_to_delete(self, triple_id: str) -> Request:
        headers = f"host: localhost\r\nx-cortex-client: {CLIENT}\r\n"
        if token := self._current.settings.cortex.auth_token:
            headers += f"authorization: {token.get_secret_value()}\r\n"
        return Request("DELETE", f"{API}/triples/{triple_id}", headers.encode())


def _older_than(moment: float, after: int, most: int, file: ArchiveFile) -> tuple[int, list[str]]:
    """The triples of the next few such traces, and the row to go on after, or 0 at the end.

    A trace is as old as its newest triple. What others have said about it, with other predicates, stays.
    """
    own = f"""FROM entries WHERE store = 'triples' AND live AND subject = typed.subject
        AND instr(predicate, {TYPED_PREFIX}) = 1"""
    is_old = f"n > ?1 AND created_at < ?2 AND NOT EXISTS (SELECT 1 {own} AND created_at >= ?2)"
    rows = file.column(f"SELECT n {TRACES} AND {is_old} ORDER BY n LIMIT ?3", after, moment, most)
    each_trace = f"SELECT (SELECT group_concat(id) {own}) FROM entries AS typed WHERE n IN {ANY_OF}"
    ids = {each for joined in file.column(each_trace, listing(rows)) for each in joined.split(",")}
    return max(rows, default=0), sorted(ids)
