"""What the archive does around each run of Cortex."""

from contextlib import suppress

import structlog

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.graph_repair import GraphRepair
from cortex_supervisor.archive.memory_repair import MemoryRepair
from cortex_supervisor.archive.proof_repair import ProofRepair
from cortex_supervisor.archive.snapshot import Amendment
from cortex_supervisor.cortex import sled
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.pool import Pool
from cortex_supervisor.waiting import in_thread

log = structlog.get_logger()


class Keeper:
    def __init__(
        self, archive: Archive, journal: Journal, layout: Layout, current: Current, incidents: Incidents
    ) -> None:
        self.archive = archive
        self._journal = journal
        self._layout = layout
        self._graph = GraphRepair(archive, journal.triples, current, incidents)
        self._memories = MemoryRepair(archive, journal.memories, layout, current, incidents)
        self._proofs = ProofRepair(archive, journal.proofs, incidents)

    async def before_spawn(self) -> Amendment | None:
        """Cortex starts whatever is wrong with the archive, and is repaired once that has passed."""
        try:
            return await self._memories.before_spawn()
        except JournalError as error:
            log.warning("cannot put the archive's memories in the snapshot", error=str(error))
            return None

    async def recover(self, store: Store, pool: Pool) -> int:
        await self.archive.meet(in_our_folder=pool.owned or sled.is_in_use(self._layout.database))
        pool.is_foreign = self.archive.detached
        keeper = {Store.TRIPLES: self._graph.recover, Store.MEMORIES: self._memories.recover}
        return await keeper.get(store, self._proofs.recover)(pool)

    async def tend(self, store: Store, pool: Pool) -> None:
        if store is Store.TRIPLES:
            await self._graph.tend(pool)
        elif store is Store.PROOFS:
            await self._proofs.tend(pool)
        else:
            await self._memories.tend(pool)

    async def after_last_stop(self, *, clean: bool) -> None:
        """The daemon is leaving. `clean`: our child was whole, and had saved everything when it exited."""
        with suppress(JournalError, OSError):
            await self.archive.feed.reach()
            if clean:
                for store in (self._layout.database, self._layout.proofs):
                    await in_thread(sled.Syncer(store).sync)
                await self._memories.after_clean_stop()
                saved_write = 0 if self._journal.pending else self.archive.facts.get("last_write")
                await self.archive.note(clean_stop=True, saved_write=saved_write or 0)
                self._journal.memories.at_risk = self._journal.proofs.at_risk = 0
