"""Commands with no daemon running: the same parts, for the length of one command, with no proxy."""

import asyncio
import signal
from asyncio import TaskGroup
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import uvloop

from cortex_supervisor.admin.operations import OPERATIONS, Arguments, Result
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.layout import Layout
from cortex_supervisor.logs import Logbook
from cortex_supervisor.ownership.address import Address
from cortex_supervisor.ownership.lock import sole_supervisor
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.load import load
from cortex_supervisor.supervise.supervisor import Supervisor


def perform(config: Path | None, name: str, arguments: Arguments, on_progress: Callable[[int], None]) -> Result:
    operation = OPERATIONS[name]

    async def work(supervisor: Supervisor, tasks: TaskGroup) -> Result:
        if not operation.needs_cortex:
            return await operation.run(supervisor, arguments)
        async with _cortex_started(supervisor, tasks):
            tasks.create_task(supervisor.restorer.run())
            await _finish_restore(supervisor, lambda _: None)
            result = await operation.run(supervisor, arguments)
            return await _finish_restore(supervisor, on_progress) if result.get("state") == "running" else result

    loaded = load(config)
    settings = loaded.settings
    layout = Layout(settings.cortex.data_dir)

    async def main() -> Result:
        supervisor = Supervisor(Current(settings, loaded.secrets_dir), layout, Address(settings), logbook)
        with _cancelled_by_sigterm():
            async with supervisor.running() as tasks:
                return await work(supervisor, tasks)

    with sole_supervisor(layout):
        logbook = Logbook(settings.supervisor.log, layout.log)
        logbook.conceal(loaded.secrets())
        try:
            return uvloop.run(main())
        except asyncio.CancelledError:
            raise SystemExit(128 + signal.SIGTERM) from None
        except JournalError as error:
            raise SupervisorError(f"{error}. Check the free space in {layout.data}.") from error


@contextmanager
def _cancelled_by_sigterm() -> Iterator[None]:
    """An exception from a signal handler could land in any callback, where the loop would swallow it."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    before = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@asynccontextmanager
async def _cortex_started(supervisor: Supervisor, tasks: TaskGroup) -> AsyncIterator[None]:
    """Or known not to start."""
    tasks.create_task(_decline(supervisor.ownership.address))
    supervising = tasks.create_task(supervisor.lifecycle.run())
    try:
        await supervisor.lifecycle.settled()
        yield
    finally:
        if not supervising.done():
            await supervisor.lifecycle.stop()
            await supervising


async def _finish_restore(supervisor: Supervisor, on_progress: Callable[[int], None]) -> Result:
    """With none under way, it still waits until Cortex has been checked and has taken the queue."""
    while (progress := await supervisor.restorer.progress())["state"] == "running":
        on_progress(progress["done"])
    return progress


async def _decline(address: Address) -> None:
    while sockets := await address.bound.get():
        for listener in sockets:
            listener.close()
