"""Noticing that somebody has replaced the binary, as `mayros update` does without telling anybody."""

import asyncio
import time
from pathlib import Path

from cortex_supervisor.cortex import binary
from cortex_supervisor.process.binaries import Binaries, signature
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import in_thread

LOOK_SECONDS = 1.0
RETRY_SECONDS = 300.0


class Swaps:
    def __init__(self, current: Current, binaries: Binaries) -> None:
        self._current = current
        self._binaries = binaries
        self._tried: list[int] | None = None
        self._tried_at = 0.0

    async def is_swapped(self, path: Path) -> bool:
        configured = self._current.settings.cortex.binary_path
        binaries = self._binaries
        return binaries.may_be_swapped(path, configured) and await in_thread(binaries.is_swapped, path, configured)

    def is_due(self, path: Path) -> bool:
        """A move that could not be made is not tried again for a while, unless the file changes."""
        return self._tried != signature(path) or time.monotonic() - self._tried_at >= RETRY_SECONDS

    def trying(self, path: Path) -> None:
        self._tried, self._tried_at = signature(path), time.monotonic()

    async def next(self) -> Path:
        """Waits for a swap under the running child."""
        configured = self._current.settings.cortex.binary_path
        seen = None
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            # A new binaryPath takes effect at the next spawn.
            if configured == self._current.settings.cortex.binary_path and (path := binary.locate(configured)):
                # Only once it has stopped changing: it may be being copied.
                seen, before = signature(path), seen
                if seen == before and self.is_due(path) and await self.is_swapped(path):
                    return path
