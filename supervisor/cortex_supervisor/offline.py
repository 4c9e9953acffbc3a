"""Commands with no daemon running: the same parts, for the length of one command, with no proxy."""

import asyncio
import signal
from asyncio import TaskGroup
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import uvloop

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.layout import Layout
from cortex_supervisor.logs import Logbook
from cortex_supervisor.ownership.address import Address
from cortex_supervisor.ownership.lock import sole_supervisor
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.load import load
from cortex_supervisor.supervise.supervisor import Supervisor

T = TypeVar("T")


def update(config: Path | None, candidate: Path) -> dict[str, Any]:
    """The old Cortex is started first, so that the queue is drained and there are counts to verify against."""

    async def work(supervisor: Supervisor, tasks: TaskGroup) -> dict[str, Any]:
        async with _cortex_started(supervisor, tasks):
            return (await supervisor.lifecycle.update(candidate)).document()

    return _with_supervisor(config, work)


def catch_up(config: Path | None, whole: bool) -> dict[str, Any]:
    """For `whole`, Cortex is started if it can be: somebody may have run it since the last daemon."""

    async def work(supervisor: Supervisor, tasks: TaskGroup) -> dict[str, Any]:
        async with _cortex_started(supervisor, tasks) if whole else nullcontext():
            if whole:
                await _finish_restore(supervisor, tasks, lambda _: None)
            await supervisor.upkeep.catch_up(whole=whole)
        return {"nextPlan": supervisor.restorer.next_number}

    return _with_supervisor(config, work)


def carry_out(config: Path | None, plan: Path, on_progress: Callable[[int], None]) -> dict[str, Any]:
    async def work(supervisor: Supervisor, tasks: TaskGroup) -> dict[str, Any]:
        await supervisor.restorer.begin(plan)
        async with _cortex_started(supervisor, tasks):
            return await _finish_restore(supervisor, tasks, on_progress)

    return _with_supervisor(config, work)


def purge(config: Path | None) -> dict[str, Any]:
    async def work(supervisor: Supervisor, _: TaskGroup) -> dict[str, Any]:
        supervisor.restorer.check_idle()
        return await supervisor.upkeep.purge()

    return _with_supervisor(config, work)


def queue_list(config: Path | None, limit: int) -> dict[str, Any]:
    return _with_supervisor(config, lambda supervisor, _: supervisor.review.show(limit))


def queue_change(config: Path | None, action: str, selection: Mapping[str, object]) -> dict[str, Any]:
    return _with_supervisor(config, lambda supervisor, _: supervisor.review.change(action, selection))


def _with_supervisor(config: Path | None, work: Callable[[Supervisor, TaskGroup], Awaitable[T]]) -> T:
    loaded = load(config)
    settings = loaded.settings
    layout = Layout(settings.cortex.data_dir)

    async def main() -> T:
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


async def _finish_restore(
    supervisor: Supervisor, tasks: TaskGroup, on_progress: Callable[[int], None]
) -> dict[str, Any]:
    """With none under way, it still waits until Cortex has been checked and has taken the queue."""
    tasks.create_task(supervisor.restorer.run())
    while (progress := await supervisor.restorer.progress())["state"] == "running":
        on_progress(progress["done"])
    return progress


async def _decline(address: Address) -> None:
    while sockets := await address.bound.get():
        for listener in sockets:
            listener.close()
