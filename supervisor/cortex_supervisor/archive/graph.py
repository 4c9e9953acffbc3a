"""Keeps the graph and the archive alike: it repairs the one, and takes others' changes into the other."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import structlog

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.changes import ending, of_triple
from cortex_supervisor.archive.database import Database
from cortex_supervisor.archive.lineage import Evidence, Lineage, Missing
from cortex_supervisor.archive.repairs import Differences, repairing
from cortex_supervisor.cortex.messages import BODY_LIMIT
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.states import State
from cortex_supervisor.journal.triples import TripleQueue
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream import graph
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.pool import Pool

log = structlog.get_logger()

P2P_SECONDS = 600.0
RETRY_SECONDS = 5.0
_SHARE = 1 / 10
"""Of the time, for listings while clients are served."""
_TRIPLES_PER_LOOKUP = 20
"""A listing of this many takes as long as one request."""
_FEW_LOOKUPS, _FEW_ON_ONE_LANE = 1000, 20
_MISSING_AT_ONCE = 20_000


class GraphKeeper:
    def __init__(self, archive: Archive, queue: TripleQueue, current: Current, incidents: Incidents) -> None:
        self._archive = archive
        self._queue = queue
        self._current = current
        self._incidents = incidents
        self._watched = False
        self._owes_a_look = False
        """The present Cortex was served before it had been compared."""

    async def recover(self, pool: Pool) -> int:
        """Before clients are served."""
        watched = self._watched
        self._watched, self._owes_a_look = watched and pool.recoverable, True
        if pool.recoverable and self._archive.is_filled(Store.TRIPLES):
            evidence = replace(await self._gather(pool), watched=watched)
            try:
                await self._verify(pool, evidence)
            except JournalError as error:  # A full disk must not keep clients from a graph that shows no sign of loss.
                if evidence.lineage is Lineage.BROKEN or await self._is_plainly_short(pool):
                    raise
                log.warning("the graph is served before it has been checked", error=str(error))
        return self._queue.take_resent()

    async def _is_plainly_short(self, pool: Pool) -> bool:
        """Even if every write that the archive has not taken is a delete."""
        unarchived = len(self._queue.ledger.queue) + self._queue.ledger.count(State.TO_ARCHIVE)
        return await graph.count_triples(pool) < self._archive.count(Store.TRIPLES) - unarchived

    async def _verify(self, pool: Pool, evidence: Evidence) -> None:
        await self._archive.read(Database.end_comparison)
        if evidence.needs_a_listing or not await self._has_the_right_count(pool):
            found = await self._compare(pool, evidence, repair=True)
            found.report(Store.TRIPLES, self._incidents, by_others=not evidence.watched)
            if found.mended:
                await self._queue.flush(pool, graph.PATIENCE)
        await self._trust(pool)

    async def _trust(self, pool: Pool) -> None:
        """Tips that a kill then takes away cost no more than a listing, so they need no flush."""
        tips = await graph.read_tips(pool)
        await self._archive.note(clean_stop=False, tips=tips)
        self._watched, self._owes_a_look = True, False
        self._queue.set_verified(tips)

    async def tend(self, pool: Pool) -> None:
        """While clients are served: fills the archive, and follows writes whose effect only Cortex knows."""
        archive, queue = self._archive, self._queue

        def is_due() -> bool:
            return self._owes_a_look or archive.has_unknown_effect or not archive.is_filled(Store.TRIPLES)

        while not archive.detached:
            await queue.changes.until(is_due, P2P_SECONDS if self._has_peers else None)
            started = time.monotonic()
            try:
                await self._follow(pool)
            except (Failure, JournalError) as failure:
                await pool.is_dead()  # If it is, this task is cancelled and there is nothing to report.
                log.warning("cannot compare the archive with Cortex", error=str(failure))
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep((time.monotonic() - started) / _SHARE)

    async def _follow(self, pool: Pool) -> None:
        evidence = await self._gather(pool)
        if not self._owes_a_look:  # It is the graph that was checked, whatever has been pruned from its history.
            evidence = replace(evidence, lineage=Lineage.MOVED_ON, is_telling=True)
        if evidence.lineage is Lineage.BROKEN and self._archive.is_filled(Store.TRIPLES):
            has_lost = True
            await self._archive.note(compared=self._queue.unknown_effects)
        else:
            has_lost = bool((await self._compare(pool, evidence, repair=False)).beyond_repair)
        if pool.recoverable and has_lost and self._owes_a_look:
            pool.close("it has lost triples, and a restart puts them back")
        elif pool.recoverable:
            await self._trust(pool)
        else:
            await self._archive.note(clean_stop=False)  # What it lacks from now on, it may have lost in a crash.
        self._owes_a_look = False  # An attached Cortex is not repaired, and the archive does not follow its losses.

    @property
    def _has_peers(self) -> bool:
        return self._current.settings.cortex.p2p.enabled

    async def _gather(self, pool: Pool) -> Evidence:
        noted = self._queue.saved_tips or self._archive.facts.get("tips", [])
        actions = [await graph.find_action(pool, tip) for tip in noted]
        if None in actions:
            lineage = Lineage.BROKEN
        else:
            lineage = Lineage.SAME if await graph.read_tips(pool) == noted else Lineage.MOVED_ON
        return Evidence(
            lineage,
            is_telling=any(action and action.get("parents") for action in actions),
            clean_stop=bool(self._archive.facts.get("clean_stop")),
            noted_at=max((graph.time_of(action) for action in actions if action), default=0.0),
            unknown_effect=self._archive.has_unknown_effect or self._has_peers,
        )

    def _most_lookups(self, pool: Pool) -> int:
        if pool.lanes.count == 1:
            return _FEW_ON_ONE_LANE
        return max(_FEW_LOOKUPS, self._archive.count(Store.TRIPLES) // _TRIPLES_PER_LOOKUP)

    async def _has_the_right_count(self, pool: Pool) -> bool:
        """Writes that are still in the journal may or may not have landed, so their triples are asked for."""
        most, uncertain = self._most_lookups(pool), await self._queue.ids_of_clients()
        await self._archive.catch_up()
        uncertain.update(await self._archive.read(lambda database: database.pending_ids(Store.TRIPLES, most + 1)))
        if len(uncertain) > most:
            return False
        archived = await self._archive.read(lambda database: database.ids(Store.TRIPLES, among=uncertain))
        landed = await graph.select(uncertain, partial(graph.has_triple, pool))
        return await graph.count_triples(pool) - len(landed) == self._archive.count(Store.TRIPLES) - len(archived)

    async def _compare(self, pool: Pool, evidence: Evidence, *, repair: bool) -> Differences:
        archive, found, unknown_effects = self._archive, Differences(), self._queue.unknown_effects
        await self._take_earlier_writes_in(pool)
        await archive.read(Database.begin_comparison)
        came_back: set[str] = set()
        async for page in graph.list_triples(pool):
            await self._leave_writes_out()
            take = partial(_take_in, page, spare_ended=repair and evidence.lineage is Lineage.BROKEN)
            new, ended = await archive.change(take)
            found.new += new
            came_back |= ended
        await self._leave_writes_out()
        lookups, after = _FEW_ON_ONE_LANE if pool.lanes.count == 1 else 2**62, ""
        while missing := await archive.read(partial(Database.unlisted, after=after, most=_MISSING_AT_ONCE)):
            after, deleted = missing[-1], set(missing if evidence.missing is Missing.DELETED else ())
            if evidence.missing is Missing.ASK:
                deleted = await self._deleted_among(missing[:lookups], pool, evidence)
                lookups = max(0, lookups - len(missing))
            await archive.change(partial(_end_unless_touched, deleted))
            found.deleted += len(deleted)
            lost = [each for each in missing if each not in deleted]
            restored = await self._put_back(pool, lost) if lost and repair else 0
            found.put_back += restored
            found.beyond_repair += len(lost) - restored
        if came_back:
            with repairing(archive, Store.TRIPLES):
                await graph.select(came_back, partial(graph.delete_triple, pool))
            found.deleted_again = len(came_back)
        await archive.note(compared=unknown_effects)
        await archive.read(Database.end_comparison)
        await archive.set_filled(Store.TRIPLES)
        return found

    async def _take_earlier_writes_in(self, pool: Pool) -> None:
        """Or the comparison would leave them out, though a write of unknown effect may have undone them."""
        if self._queue.ledger.count(State.DELIVERED):
            await self._queue.flush(pool, graph.PATIENCE)
        await self._archive.catch_up()

    async def _leave_writes_out(self) -> None:
        """The listing may or may not show a write that is under way."""
        ids = await self._queue.ids_of_clients()
        await self._archive.catch_up()
        await self._archive.read(lambda database: database.touch(ids))

    async def _deleted_among(self, ids: Sequence[str], pool: Pool, evidence: Evidence) -> set[str]:
        def read(database: Database) -> dict[str, float]:
            made_again = database.ended_ids(Store.TRIPLES, among=ids)  # So one of the deletes is nobody else's.
            entries = database.entries(Store.TRIPLES, ids)
            return {each.id: max(each.at, evidence.noted_at * (each.id in made_again)) for each in entries}

        since = await self._archive.read(read)
        return await graph.select(since, lambda each: graph.was_deleted(pool, each, since[each]))

    async def _put_back(self, pool: Pool, ids: Sequence[str]) -> int:
        archive = self._archive
        await archive.note(clean_stop=False)  # Or after a kill, our own writes would pass for somebody else's.
        with repairing(archive, Store.TRIPLES):
            rows = await archive.read(partial(_as_requests, ids))
            await graph.create_triples(pool, list(rows.values()))
        if beyond_repair := set(ids) - rows.keys():  # Or they would be found missing at every start.
            await archive.change(partial(_end_unless_touched, beyond_repair))
        return len(rows)


def _take_in(page: graph.Page, database: Database, *, spare_ended: bool) -> tuple[int, set[str]]:
    """Says how many were new, and which of the others have come back."""
    absent = database.take_listed(page)
    ended = database.ended_ids(Store.TRIPLES, among=absent) if spare_ended else set()
    new = [(each, *graph.as_stored(page[each])) for each in absent - ended]
    database.apply([of_triple(each, triple, created_at, None) for each, triple, created_at in new], found=True)
    return len(new), ended


def _end_unless_touched(ids: set[str], database: Database) -> None:
    now = time.time()
    database.apply([ending(Store.TRIPLES, each, now, None) for each in database.untouched(ids)], found=True)


def _as_requests(ids: Sequence[str], database: Database) -> dict[str, bytes]:
    """An id is a checksum too. It fails for a kind of value that only Cortex's own tools can store."""
    rows = {}
    for change in database.entries(Store.TRIPLES, ids):
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            triple = Triple(*json.loads(f"[{change.subject},{change.predicate},{change.content}]"))
            if triple.id() == change.id and len(body := triple.as_request()) <= BODY_LIMIT:
                rows[change.id] = body
    return rows
