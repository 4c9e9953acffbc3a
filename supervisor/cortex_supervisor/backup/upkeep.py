"""Brings the archive up to date for a command or a backup that is about to read it."""

import asyncio
import time

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.backup.restorer import Serving
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.journal.journal import Journal

FILLING_SECONDS = 300.0
COMPARING_SECONDS = 60.0
_POLL_SECONDS = 0.05


class Upkeep:
    def __init__(self, archive: Archive, journal: Journal, serving: Serving) -> None:
        self._archive = archive
        self._journal = journal
        self._serving = serving

    @property
    def is_filled(self) -> bool:
        return all(map(self._archive.is_filled, Store))

    async def catch_up(self, *, whole: bool) -> None:
        """Afterwards the file has every write acknowledged so far and, if `whole`, all that was there before it."""
        if whole:
            await self._wait_until_filled()
            await self._wait_until_compared()
        if self._archive.detached:
            raise SupervisorError(
                "the Cortex being served has other data than the archive. Stop that Cortex, or set another dataDir."
            )
        await self._archive.feed.reach()

    async def _wait_until_filled(self) -> None:
        serving, deadline = self._serving, time.monotonic() + FILLING_SECONDS
        while not (self.is_filled or self._archive.detached):
            if not serving.worth_waiting or time.monotonic() > deadline:
                why = "that is still under way" if serving.replay_pool else serving.trouble
                raise SupervisorError(
                    f"the supervisor must first learn from Cortex what is stored, but {why}. "
                    "See `cortex-supervisor doctor`, and try again."
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def _wait_until_compared(self) -> None:
        """Only Cortex knows what a sandbox took with it, or what others stored. If it cannot say, we go without."""
        journal, deadline = self._journal, time.monotonic() + COMPARING_SECONDS
        unknown_effects = journal.triples.unknown_effects
        while self._serving.replay_pool and not self._archive.detached and time.monotonic() < deadline:
            is_compared = self._archive.facts.get("compared", 0) >= unknown_effects
            if is_compared and all(queue.ready or queue.stalled for queue in journal.queues):
                return
            await asyncio.sleep(_POLL_SECONDS)
