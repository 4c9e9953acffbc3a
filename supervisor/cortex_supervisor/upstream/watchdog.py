"""Looks after requests that wait long for one Cortex, and asks it something cheap to see if it answers at all."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from cortex_supervisor.policy.silence import TICK, Silence
from cortex_supervisor.upstream.connection import Connection, Failure, TimedOut


class Watchdog:
    """It runs only while somebody waits, or while Cortex is silent."""

    def __init__(
        self,
        connections: Collection[Connection],
        silence: Silence,
        probe: Callable[[], Awaitable[object]],
        scan_cost: Callable[[], float],
        on_change: Callable[[], None],
    ) -> None:
        self.has_heard = False
        """To be set at each answer."""
        self._connections = connections
        self._silence = silence
        self._probe = probe
        self._scan_cost = scan_cost
        self._on_change = on_change
        self._timer: asyncio.TimerHandle | None = None
        self._probing: asyncio.Task[None] | None = None

    def wake(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(TICK, self._tick)

    def stop(self) -> None:
        for running in (self._timer, self._probing):
            if running:
                running.cancel()

    def _tick(self) -> None:
        silence, was_certain = self._silence, self._silence.is_certain
        waiting = [connection for connection in self._connections if connection.is_waiting]
        is_needed = bool(waiting) or silence.is_suspected
        if self.has_heard or not is_needed:
            silence.heard()
        else:
            silence.tick(self._scan_cost())
        self._timer, self.has_heard = None, False
        if silence.wants_probe and not self._probing:
            silence.probed()
            self._probing = asyncio.create_task(self._ask())
        for connection in waiting:
            connection.give_up_if_futile(silence)
        if silence.is_certain != was_certain:
            self._on_change()
        if is_needed:
            self.wake()

    async def _ask(self) -> None:
        try:
            await self._probe()
            self.has_heard = True
        except Failure as failure:  # A refused or broken connection is no silence: requests find that out at once.
            self.has_heard |= not isinstance(failure, TimedOut) and not isinstance(failure.__cause__, TimeoutError)
        finally:
            self._probing = None
