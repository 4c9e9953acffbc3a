"""`update` and `queue` with no daemon running: the same parts, for the length of one command, with no proxy."""

import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import uvloop

from cortex_supervisor.core import Core
from cortex_supervisor.layout import Layout
from cortex_supervisor.logs import Logbook
from cortex_supervisor.process.front import Front
from cortex_supervisor.process.lock import sole_supervisor
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.load import load


def update(config: Path | None, candidate: Path) -> dict[str, Any]:
    """The old Cortex is started first, so that the queue is drained and there are counts to verify against."""

    async def work(core: Core) -> dict[str, Any]:
        async with core.running() as tasks:
            supervising = tasks.create_task(core.lifecycle.run())
            try:
                await core.lifecycle.settled()
                return (await core.lifecycle.update(candidate)).document()
            finally:
                if not supervising.done():
                    await core.lifecycle.stop()
                    await supervising

    return _with_core(config, work)


def queue_list(config: Path | None, limit: int) -> dict[str, Any]:
    async def work(core: Core) -> dict[str, Any]:
        async with core.running():
            return await core.queue.show(limit)

    return _with_core(config, work)


def queue_change(config: Path | None, action: str, selection: Mapping[str, object]) -> dict[str, Any]:
    async def work(core: Core) -> dict[str, Any]:
        async with core.running():
            return await core.queue.change(action, selection)

    return _with_core(config, work)


def _with_core(config: Path | None, work: Callable[[Core], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    loaded = load(config)
    settings = loaded.settings
    layout = Layout(settings.cortex.data_dir)

    async def main() -> dict[str, Any]:
        return await work(Core(Current(settings, loaded.secrets_dir), layout, Front(settings, _decline), logbook))

    with sole_supervisor(layout):
        logbook = Logbook(settings.supervisor.log, layout.log)
        logbook.conceal(loaded.secrets())
        return uvloop.run(main())


def _decline(sockets: Sequence[socket.socket]) -> None:
    for listener in sockets:
        listener.close()
