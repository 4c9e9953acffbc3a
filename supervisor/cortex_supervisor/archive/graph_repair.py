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
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.lineage import Evidence, Lineage, Missing
from cortex_supervisor.archive.repairs import Repairs, repairing
from cortex_supervisor.cortex.requests import body_for_triple
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.states import WriteState
from cortex_supervisor.journal.triple_queue import TripleQueue
from cortex_supervisor.journal.write import Unsaved
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream import graph_requests as graph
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


class GraphRepair:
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
        """Whether it has too few triples even if none of the unsaved ones has landed, and all the rest are deletes."""
        archive, unsaved = self._archive, self._queue.unsaved()
        uncertain = len(await archive.peek(lambda file: file.unsaved_ids(Store.TRIPLES, unsaved)))
        unapplied = max(0, archive.feed.last_of(Store.TRIPLES) - archive.feed.applied)
        return await graph.count_triples(pool) < archive.count(Store.TRIPLES) - uncertain - unapplied

    async def _verify(self, pool: Pool, evidence: Evidence) -> None:
        await self._archive.read(ArchiveFile.end_comparison)
        if evidence.needs_a_listing or not await self._has_the_right_count(pool):
            found = await self._compare(pool, evidence, repair=True)
            if not self._archive.is_rebuilding:
                found.report(Store.TRIPLES, self._incidents, by_others=not evidence.watched)
            if found.mended:
                await self._queue.flush(pool, graph.PATIENCE)
        await self._trust(pool)

    async def _trust(self, pool: Pool) -> None:
        """Notes the graph's tips without a flush. If a kill loses them, the next start only does one more listing."""
        tips = await graph.read_tips(pool)
        await self._archive.note(clean_stop=False)
        self._watched, self._owes_a_look, self._queue.is_verified = True, False, True
        self._queue.note_tips(tips)

    async def tend(self, pool: Pool) -> None:
        """While clients are served: fills the archive, and follows writes whose effect only Cortex knows."""
        archive, queue = self._archive, self._queue

        def is_due() -> bool:
            return self._owes_a_look or archive.has_unknown_effect or not archive.is_filled(Store.TRIPLES)

        while not archive.detached:
            await queue.watch.until(is_due, P2P_SECONDS if self._has_peers else None)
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
        noted = self._queue.tips or self._archive.facts.get("tips", [])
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
        most, unsaved, sent = self._most_lookups(pool), self._queue.unsaved(), await self._queue.ids_of_clients()

        def count(file: ArchiveFile) -> tuple[set[str], int]:
            uncertain = sent.union(file.unsaved_ids(Store.TRIPLES, unsaved, most + 1))
            return uncertain, file.counts[Store.TRIPLES] - len(file.ids(Store.TRIPLES, among=uncertain))

        uncertain, certain = await self._archive.read(count)
        if len(uncertain) > most:
            return False
        landed = await graph.select(uncertain, partial(graph.has_triple, pool))
        return await graph.count_triples(pool) - len(landed) == certain

    async def _compare(self, pool: Pool, evidence: Evidence, *, repair: bool) -> Repairs:
        archive, found, unknown_effects = self._archive, Repairs(), self._queue.unknown_effects
        # A comparison skips unsaved writes, so it would miss one that a write of unknown effect has undone.
        if self._queue.ledger.count(WriteState.DELIVERED):
            await self._queue.flush(pool, graph.PATIENCE)
        await archive.read(partial(ArchiveFile.begin_comparison, unsaved=self._queue.unsaved()))
        came_back, left_out = set[str](), set[str]()
        async for page in graph.list_triples(pool):
            left_out |= await self._leave_writes_out()
            take = partial(_take_in, page, spare_ended=repair and evidence.lineage is Lineage.BROKEN)
            new, ended = await archive.take_in(take)
            found.new += new
            came_back |= ended
        left_out |= await self._leave_writes_out()
        await self._settle_unlisted(pool, evidence, found, repair=repair)
        if repair and left_out and evidence.missing is Missing.LOST:
            # Their clients' writes have not reached this Cortex, and may yet fail, so they are mended too.
            live, ended = await archive.read(partial(_as_saved, left_out, self._queue.unsaved()))
            held = await graph.select(live | ended, partial(graph.has_triple, pool))
            found.put_back += await self._put_back(pool, sorted(live - held))
            came_back |= ended & held if evidence.lineage is Lineage.BROKEN else set()
        if came_back:
            with repairing(archive, Store.TRIPLES):
                await graph.select(came_back, partial(graph.delete_triple, pool))
            found.deleted_again = len(came_back)
        await archive.note(compared=unknown_effects)
        await archive.read(ArchiveFile.end_comparison)
        await archive.set_filled(Store.TRIPLES)
        return found

    async def _settle_unlisted(self, pool: Pool, evidence: Evidence, found: Repairs, *, repair: bool) -> None:
        """Each archived triple that the listing lacks has either been deleted by somebody else, or lost."""
        archive = self._archive
        lookups, after = _FEW_ON_ONE_LANE if pool.lanes.count == 1 else 2**62, ""
        while missing := await archive.read(partial(ArchiveFile.unlisted, after=after, most=_MISSING_AT_ONCE)):
            after, deleted = missing[-1], set(missing if evidence.missing is Missing.DELETED else ())
            if evidence.missing is Missing.ASK:
                deleted = await self._deleted_among(missing[:lookups], pool, evidence)
                lookups = max(0, lookups - len(missing))
            await archive.take_in(partial(_end_unless_touched, deleted))
            found.deleted += len(deleted)
            lost = [each for each in missing if each not in deleted]
            restored = await self._put_back(pool, lost) if lost and repair else 0
            found.put_back += restored
            found.beyond_repair += len(lost) - restored

    async def _leave_writes_out(self) -> set[str]:
        """The listing may or may not show a write that is under way."""
        ids = await self._queue.ids_of_clients()
        await self._archive.read(lambda file: file.touch(ids))
        return ids

    async def _deleted_among(self, ids: Sequence[str], pool: Pool, evidence: Evidence) -> set[str]:
        def read(file: ArchiveFile) -> dict[str, float]:
            made_again = file.ever_deleted(Store.TRIPLES, ids)  # Cortex's history shows our own delete of these too.
            entries = file.entries(Store.TRIPLES, ids)
            return {each.id: max(each.at, evidence.noted_at * (each.id in made_again)) for each in entries}

        since = await self._archive.read(read)
        return await graph.select(since, lambda each: graph.was_deleted(pool, each, since[each]))

    async def _put_back(self, pool: Pool, ids: Sequence[str]) -> int:
        archive = self._archive
        await archive.note(clean_stop=False)  # After a kill, these writes must not be taken for somebody else's.
        with repairing(archive, Store.TRIPLES):
            rows = await archive.read(partial(_as_requests, ids))
            await graph.create_triples(pool, list(rows.values()))
        if beyond_repair := set(ids) - rows.keys():  # They count as deleted, so that no start looks for them again.
            await archive.take_in(partial(_end_unless_touched, beyond_repair))
        return len(rows)


def _take_in(page: graph.Page, file: ArchiveFile, number: int, *, spare_ended: bool) -> tuple[int, set[str]]:
    """Says how many were new, and which of the others have come back."""
    absent = file.take_listed(page)
    ended = file.ids(Store.TRIPLES, among=absent, live=False) if spare_ended else set()
    new = [(each, *graph.as_stored(page[each])) for each in absent - ended]
    new.sort(key=lambda found: found[1].subject)  # So that each page of the index by subject is written once.
    file.apply_found(number, [of_triple(each, triple, created_at, None) for each, triple, created_at in new])
    return len(new), ended


def _as_saved(ids: set[str], unsaved: Unsaved, file: ArchiveFile) -> tuple[set[str], set[str]]:
    """Those that are live and those that are deleted, but for the ones that an acknowledged write will settle."""
    ids = ids.difference(file.unsaved_ids(Store.TRIPLES, unsaved))
    return file.ids(Store.TRIPLES, among=ids), file.ids(Store.TRIPLES, among=ids, live=False)


def _end_unless_touched(ids: set[str], file: ArchiveFile, number: int) -> None:
    now = time.time()
    file.apply_found(number, [ending(Store.TRIPLES, each, now, None) for each in file.untouched(ids)])


def _as_requests(ids: Sequence[str], file: ArchiveFile) -> dict[str, bytes]:
    """An id is a checksum too. It fails for a kind of value that only Cortex's own tools can store."""
    rows = {}
    for change in file.entries(Store.TRIPLES, ids):
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            triple = Triple(*json.loads(f"[{change.subject},{change.predicate},{change.content}]"))
            if triple.id() == change.id and (body := body_for_triple(triple)):
                rows[change.id] = body
    return rows
