"""`update` and `queue` with no daemon running: the same parts, for the length of one command, with no proxy."""

from asyncio import TaskGroup
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import uvloop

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
        tasks.create_task(_decline(supervisor.ownership.address))
        supervising = tasks.create_task(supervisor.lifecycle.run())
        try:
            await supervisor.lifecycle.settled()
            return (await supervisor.lifecycle.update(candidate)).document()
        finally:
            if not supervising.done():
                await supervisor.lifecycle.stop()
                await supervising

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
        async with supervisor.running() as tasks:
            return await work(supervisor, tasks)

    with sole_supervisor(layout):
        logbook = Logbook(settings.supervisor.log, layout.log)
        logbook.conceal(loaded.secrets())
        return uvloop.run(main())


async def _decline(address: Address) -> None:
    while sockets := await address.bound.get():
        for listener in sockets:
            listener.close()
