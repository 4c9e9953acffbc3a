"""The parts that keep Cortex and its writes, wired together. The daemon adds the proxy; offline commands do not."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.keeper import Keeper
from cortex_supervisor.archive.reads import Reads
from cortex_supervisor.archive.trace_expiry import TraceExpiry
from cortex_supervisor.backup.purge import Purge
from cortex_supervisor.backup.restorer import Restorer
from cortex_supervisor.backup.schedule import Schedule
from cortex_supervisor.backup.upkeep import Upkeep
from cortex_supervisor.backup.witness import Witness
from cortex_supervisor.folder import FolderWatcher
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.review import Review
from cortex_supervisor.layout import Layout
from cortex_supervisor.logs import Logbook
from cortex_supervisor.ownership.address import Address
from cortex_supervisor.ownership.ownership import Ownership
from cortex_supervisor.search.entities import Entities
from cortex_supervisor.search.search import Search
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.lifecycle import Lifecycle
from cortex_supervisor.supervise.phases import Phases, View
from cortex_supervisor.supervise.runner import Runner
from cortex_supervisor.upstream.breakers import Breakers


class Supervisor:
    """Make it inside `sole_supervisor`."""

    def __init__(self, current: Current, layout: Layout, address: Address, logbook: Logbook) -> None:
        phases = Phases(time.monotonic)
        self.view: View = phases
        self.folder = folder = FolderWatcher(layout)
        self.incidents = incidents = Incidents(layout.incidents, folder.displacement)
        self.breakers = Breakers(current.settings.cortex.resilience, incidents, phases.watch)
        self.journal = Journal(layout, folder, current, self.view, self.breakers, incidents)
        self.archive = Archive(layout, folder, current, self.journal, phases.watch, incidents)
        self.reads = Reads(layout, current, self.archive, self.journal)
        self._keeper = Keeper(self.archive, self.journal, layout, current, incidents)
        self.review = Review(self.journal, current, incidents)
        self.layout = layout
        self.upkeep = Upkeep(self.archive, self.journal, self.view)
        self.witness = Witness(layout, current, self.archive, self.upkeep, phases.watch, folder.displacement)
        self.backups = Schedule(
            layout, current, self.archive, self.upkeep, self.witness, incidents, folder.displacement
        )
        self.ownership = Ownership(current, layout, address)
        self.runner = Runner(current, layout, phases, self.journal, self._keeper, incidents, logbook)
        self.lifecycle = Lifecycle(current, layout, phases, self.ownership, self.runner, incidents, folder)
        parts, restart = (self.archive, self.journal), self.lifecycle.restart_around
        self.restorer = Restorer(layout, current, *parts, self.view, restart, incidents)
        self.search = Search(layout, folder, current, self.archive, self.upkeep)
        self.entities = Entities(current, self.archive, self.upkeep, self.search)
        self.trace_expiry = TraceExpiry(current, *parts, self.view)
        self.purge = Purge(
            layout, *parts, self.upkeep, self.restorer, self.backups, self.view, restart, self.search.discard, incidents
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[asyncio.TaskGroup]:
        """Runs the journal and the archive, and owns whatever tasks are added. Leaving it cancels them all."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.journal.run(self._keeper))
                tasks.create_task(self.archive.run())
                yield tasks
                raise _Finished
        except ExceptionGroup as group:
            fault: BaseException | None = group.split(_Finished)[1]
            while isinstance(fault, ExceptionGroup):
                fault = fault.exceptions[0]
            if fault:
                raise fault from None
        finally:
            self.search.close()
            self.reads.close()
            self.archive.close()
            self.journal.file.close()


class _Finished(Exception):
    """Raised in a task group to cancel its tasks."""
