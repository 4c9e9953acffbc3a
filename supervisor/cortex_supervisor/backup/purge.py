"""Erases what has been deleted from everything that the daemon keeps.

Cortex's history of actions holds every value that it was ever given, so its stores are set aside and made again from
the archive. The archive's fact `purge` lasts from the first step to the last, and each step can be repeated. So the
next daemon finishes what a kill has cut off, and the old stores are removed only once the new ones are whole.
"""

import asyncio
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cortex_supervisor import sqlite
from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.backup.records import reading
from cortex_supervisor.backup.restorer import Restorer, Serving
from cortex_supervisor.backup.schedule import Schedule
from cortex_supervisor.backup.scratch import scratch
from cortex_supervisor.backup.upkeep import Upkeep
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import set_aside
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.retry import doubling
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.contents import list_proofs
from cortex_supervisor.upstream.pool import Pool
from cortex_supervisor.waiting import in_thread
from cortex_supervisor.words import counted

LONGEST_PAUSE = 3600.0

Restart = Callable[[Callable[[], Awaitable[None]] | None], Awaitable[None]]
"""Stops Cortex safely, runs the function if there is one, and starts Cortex again."""


class Purge:
    def __init__(
        self,
        layout: Layout,
        archive: Archive,
        journal: Journal,
        upkeep: Upkeep,
        restorer: Restorer,
        backups: Schedule,
        serving: Serving,
        restart: Restart,
        discard_index: Callable[[], Awaitable[None]],
        incidents: Incidents,
    ) -> None:
        self._layout = layout
        self._archive = archive
        self._journal = journal
        self._upkeep = upkeep
        self._restorer = restorer
        self._backups = backups
        self._serving = serving
        self._restart = restart
        self._discard_index = discard_index
        self._incidents = incidents
        self._alone = asyncio.Lock()

    async def begin(self, up_to: int = 0) -> dict[str, Any]:
        """Erases the deletes up to that change, which are those that the owner was shown. Later ones can be undone.

        `unfinished` says why the rest must wait, and `kept` why a store was left as it is.
        """
        async with self._alone:
            with self._restorer.kept_out():
                await self._upkeep.catch_up(whole=False)
                purge = self._archive.facts.get("purge") or {"old": [], "upTo": 0}
                await self._archive.note(purge=purge | {"upTo": max(up_to, purge["upTo"])})
                return await self._carry_out()

    async def run(self) -> None:
        """Finishes one that a kill or an outage has cut off."""
        failures = 0
        while await self._serving.watch.until(self._is_due):
            with suppress(SupervisorError, JournalError):
                await self.begin()
            await asyncio.sleep(doubling(1.0, failures, LONGEST_PAUSE))
            failures = failures + 1 if self._archive.facts.get("purge") else 0

    def _is_due(self) -> bool:
        is_idle = not (self._alone.locked() or self._restorer.is_busy)
        return bool(self._archive.facts.get("purge")) and is_idle and self._checked_pool() is not None

    async def _carry_out(self) -> dict[str, Any]:
        archive, journal, kept, unfinished = self._archive, self._journal, list[str](), None
        up_to = archive.facts["purge"]["upTo"]
        try:
            stores, kept = await self._stores_to_rebuild()
        except (SupervisorError, Failure) as error:
            stores, unfinished = None, str(error)
        unsaved = journal.unsaved()
        erased, waiting = await archive.take_in(lambda file, _: file.erase_deleted(up_to, unsaved))
        if stores is not None:
            try:
                await self._restart(lambda: self._set_aside(stores))
                await self._wait_until_checked()
                await in_thread(self._remove_copies, archive.facts.get("purge") or {"old": []})
            except (SupervisorError, Failure, OSError) as error:
                unfinished = str(error)
        if (erased or not unfinished) and (why := await self._backups.replace_default()):
            kept.append(why)
        await self._discard_index()
        journal.keys.forget_answers()
        is_scrubbed = await archive.read(lambda file: sqlite.scrub(file.connection)) & await journal.file.scrub()
        await archive.update(lambda file: None if unfinished else file.note(purge=None))
        if erased or not unfinished:
            rebuilt = "" if unfinished else ", and rebuilt Cortex's stores"
            self._incidents.record("purge", f"Erased {counted(erased, 'deleted item')} on request{rebuilt}.")
        return {"erased": erased, "waiting": waiting, "scrubbed": is_scrubbed, "unfinished": unfinished, "kept": kept}

    async def _stores_to_rebuild(self) -> tuple[list[Path], list[str]]:
        """Only those of which the archive can give everything back. For each other one, the reason."""
        archive, layout = self._archive, self._layout
        await self._wait_until_checked()
        await self._restart(None)  # Cortex saves every delete, and the archive takes in what went round the proxy.
        pool = await self._wait_until_checked()
        await self._upkeep.catch_up(whole=True)
        proofs = [proof.id for proof in (await list_proofs(pool))[0]]
        known = await archive.read(lambda file: file.known_ids(Store.PROOFS, among=proofs))
        beyond_us = await in_thread(self._count_not_restorable)
        beyond_us[Store.PROOFS] += len(proofs) - len(known)
        stores = {Store.TRIPLES: layout.database, Store.PROOFS: layout.proofs}
        kept = [
            f"{path} has {counted(beyond_us[store], 'item')} that the archive could not put back, so it was not rebuilt"
            for store, path in stores.items()
            if beyond_us[store]
        ]
        return [path for store, path in stores.items() if not beyond_us[store]], kept

    def _count_not_restorable(self) -> dict[str, int]:
        with reading(self._layout.archive) as records:
            return records.count_not_restorable()

    async def _set_aside(self, stores: list[Path]) -> None:
        """With Cortex stopped. If the archive is lost from here on, its fact goes with it, and these stay."""
        archive = self._archive
        await archive.feed.reach()
        if archive.has_unknown_effect or not self._upkeep.is_filled or not (purge := archive.facts.get("purge")):
            raise SupervisorError("Cortex has changed in a way that the archive has yet to take in")
        folder = self._layout.set_aside / f"purge.{archive.feed.last}"
        await archive.note(purge=purge | {"old": [*purge["old"], folder.name]})
        folder.mkdir(parents=True, exist_ok=True)
        for store in stores:
            await in_thread(set_aside, store, folder)

    def _remove_copies(self, purge: dict[str, list[str]]) -> None:
        for folder in (self._layout.rollback_copies, *(self._layout.set_aside / name for name in purge["old"])):
            if folder.exists():
                shutil.rmtree(folder)
        with scratch(self._layout):
            pass  # That removes the copies which killed commands left.

    async def _wait_until_checked(self) -> Pool:
        """Until our own Cortex has been compared with the archive, and has been sent all that it lacked."""
        serving, queues = self._serving, self._journal.queues
        await serving.watch.until(
            lambda: (
                self._checked_pool()
                or serving.exiting
                or not serving.worth_waiting
                or ((pool := serving.replay_pool) and (not pool.recoverable or any(each.stalled for each in queues)))
            )
        )
        if pool := self._checked_pool():
            return pool
        if (pool := serving.replay_pool) and not pool.recoverable:
            raise SupervisorError("somebody else runs this Cortex, or it is part of a cluster")
        raise SupervisorError("Cortex is not taking writes" if pool else f"Cortex is unavailable: {serving.trouble}")

    def _checked_pool(self) -> Pool | None:
        pool = self._serving.replay_pool
        return pool if pool and pool.recoverable and pool is self._journal.caught_up_with else None
