"""The parts that keep Cortex and its writes, wired together. The daemon adds the proxy; offline commands do not."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cortex_supervisor.cortex.gate import Gate
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.queue import Queue
from cortex_supervisor.layout import Layout
from cortex_supervisor.logs import Logbook
from cortex_supervisor.process.front import Front
from cortex_supervisor.process.lifecycle import Lifecycle
from cortex_supervisor.process.ownership import Ownership
from cortex_supervisor.process.runner import Runner
from cortex_supervisor.settings.current import Current


class Core:
    """Make it inside `sole_supervisor`."""

    def __init__(self, current: Current, layout: Layout, front: Front, logbook: Logbook) -> None:
        self.incidents = Incidents(layout.incidents)
        self.gate = Gate(current.settings.cortex.resilience, self.incidents)
        self.journal = Journal(layout, current, self.gate, self.incidents)
        self.queue = Queue(self.journal, current, self.incidents)
        self.ownership = Ownership(current, layout, front)
        self.runner = Runner(current, layout, self.gate, self.journal, self.incidents, logbook)
        self.lifecycle = Lifecycle(current, layout, self.gate, self.ownership, self.runner, self.incidents)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[asyncio.TaskGroup]:
        """Runs the journal, and owns whatever tasks are added. Leaving it cancels them all."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.journal.run())
                yield tasks
                raise _Finished
        except ExceptionGroup as group:
            fault: BaseException | None = group.split(_Finished)[1]
            while isinstance(fault, ExceptionGroup):
                fault = fault.exceptions[0]
            if fault:
                raise fault from None
        finally:
            self.journal.database.close()


class _Finished(Exception):
    """Raised in a task group to cancel its tasks."""
