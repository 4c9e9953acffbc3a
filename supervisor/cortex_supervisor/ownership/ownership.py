"""Who runs Cortex: whether to spawn one, attach to somebody else's, wait, or refuse to start."""

import asyncio
import time
from pathlib import Path
from typing import NamedTuple

import structlog

from cortex_supervisor.cortex import binary, sled
from cortex_supervisor.errors import ConfigurationError, SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.address import Address
from cortex_supervisor.ownership.children import Claim
from cortex_supervisor.ownership.lock import Lock
from cortex_supervisor.ownership.orphan import find_orphan
from cortex_supervisor.ownership.ports import Occupant, describe_holder, free_port, occupant_for, reachable
from cortex_supervisor.ownership.processes import with_open
from cortex_supervisor.settings.current import Current, may_move_upstream
from cortex_supervisor.upstream.pool import accepts

log = structlog.get_logger()

UPSTREAM_HOST = "127.0.0.1"


class Attach(NamedTuple):
    host: str
    port: int


class Spawn(NamedTuple):
    binary: Path


class Wait(NamedTuple):
    why: str
    blocked: bool = False
    """It will not pass by itself."""


def database_holder(layout: Layout) -> str | None:
    """Who keeps a new Cortex from opening the graph, as a clause. It blocks."""
    if not sled.is_in_use(layout.database):
        return None
    holder = " or ".join(with_open(sled.lock_file(layout.database))) or "another process"
    return f"{holder} holds Cortex's database, {layout.database}"


class Ownership:
    def __init__(self, current: Current, layout: Layout, address: Address) -> None:
        self.lock = Lock(layout)
        self._claim = Claim()
        self._current = current
        self._layout = layout
        self.address = address

    async def listen(self) -> None:
        """Starts the proxy listening, or raises if this daemon has no business running."""
        address, supervisor = self.address, self._current.settings.supervisor
        if address.is_handed_over and address.has_main_port:  # Clients rely on us already, whatever is in Cortex's way.
            address.take_main_port()
            return
        deadline = time.monotonic() + supervisor.health.lock_wait_ms / 1000
        while True:
            if not address.has_main_port and await self._has_cortex(address.host, address.port, "cortex.port"):
                address.take_spare_port()
                return
            # Mayros locks before it spawns, so while it holds the lock the clients' port must stay free for it.
            if (
                find_orphan(self._layout)
                or isinstance(await self._look_upstream(), Attach)
                or not (holder := self.lock.read().holder)
            ):
                address.take_main_port()
                return
            if time.monotonic() >= deadline:
                raise SupervisorError(
                    f"cannot start: {holder} holds {self._layout.lock}, and no Cortex has come up. Stop that process, "
                    "or if its Cortex uses another port, set cortex.port to that."
                )
            await asyncio.sleep(0.1)

    async def decide(self, to_install: Path | None = None) -> Attach | Spawn | Wait:
        """With Spawn, the lock is ours; otherwise it is not."""
        try:
            decision = await self._decide(to_install)
        except ConfigurationError as error:
            decision = Wait(str(error).removeprefix("cannot start: ").rstrip("."), blocked=True)
        except OSError as error:
            decision = Wait(f"cannot take {self._layout.lock} ({error.strerror})", blocked=True)
        if not isinstance(decision, Spawn):
            self.release()
        return decision

    def release(self) -> None:
        self.lock.release()
        self._claim.release()

    async def _decide(self, to_install: Path | None) -> Attach | Spawn | Wait:
        address, settings = self.address, self._current.settings
        if not address.has_main_port:
            if await self._has_cortex(address.host, address.port, "cortex.port"):
                return Attach(reachable(address.host), address.port)
            if holder := self.lock.read().holder:
                return Wait(f"{holder} still holds the lock, and may start its own again")
            address.take_main_port()
        if isinstance(upstream := await self._look_upstream(), Attach):
            return upstream
        if not settings.cortex.auto_start:
            return Wait(f"cortex.autoStart is false, and none listens on port {settings.supervisor.upstream_port}")
        if (found := to_install or binary.locate(settings.cortex.binary_path)) is None:
            return Wait(binary.why_missing(settings.cortex.binary_path, self._layout.proven_binary))
        if held := await asyncio.to_thread(database_holder, self._layout):
            return Wait(f"{held}. Ours starts as soon as it lets go", blocked=True)
        if holder := self.lock.take():
            return Wait(f"{holder} holds the lock")
        self._claim_port(upstream)
        return Spawn(found)

    async def _look_upstream(self) -> Attach | int | None:
        """A Cortex to attach to; else the port for our child, or None if it has to have another."""
        current = self._current
        if moved := current.moved_upstream_port:
            return None if await accepts(UPSTREAM_HOST, moved) else moved
        port = current.settings.supervisor.upstream_port
        if not may_move_upstream(current.settings):
            found = await self._has_cortex(UPSTREAM_HOST, port, "supervisor.upstreamPort")
            return Attach(UPSTREAM_HOST, port) if found else port
        occupant = await occupant_for(self._layout, self._claim, current, UPSTREAM_HOST, port)
        if occupant is Occupant.CORTEX:
            return Attach(UPSTREAM_HOST, port)
        return port if occupant is Occupant.NOBODY else None

    def _claim_port(self, port: int | None) -> None:
        current = self._current
        while port is None or not self._claim.take(port):
            if not (current.moved_upstream_port or may_move_upstream(current.settings)):
                raise ConfigurationError(
                    f"port {port} is kept for {Occupant.CHILD.value}. Change supervisor.upstreamPort."
                )
            current.moved_upstream_port = port = free_port(UPSTREAM_HOST)
            log.info("the default upstreamPort is taken, so Cortex gets another", port=port)

    async def _has_cortex(self, host: str, port: int, setting: str) -> bool:
        found = await occupant_for(self._layout, self._claim, self._current, host, port)
        if found not in (Occupant.NOBODY, Occupant.CORTEX):
            holder = await asyncio.to_thread(describe_holder, found, port)
            raise ConfigurationError(f"cannot start: {holder}. Stop it, or change {setting}.")
        return found is Occupant.CORTEX
