"""Keeps the dialect's scope up to date: whether Mayros is here, and which namespaces are its own."""

import asyncio
import os
import time
from pathlib import Path

from cortex_supervisor.archive.reads import Reads
from cortex_supervisor.dialect.scope import Scope
from cortex_supervisor.settings.mayros import MayrosConfig, Namespaces
from cortex_supervisor.settings.models import Settings

LOOK_SECONDS = 1.0


class Presence:
    """Mayros may be installed or set up at any time, and nobody has to tell the daemon."""

    def __init__(self, reads: Reads) -> None:
        self.scope = Scope("cortex")
        self._reads = reads
        self._settings: Settings | None = None
        self._due = 0.0
        self._version: object = None
        self._named: Namespaces | None = None
        self._is_seen = False
        self._looking = asyncio.Lock()

    def is_current(self, settings: Settings, now: float) -> bool:
        return now < self._due and settings is self._settings

    def note_stored(self) -> None:
        """One of Mayros's names has been stored, which the archive will show only in a moment."""
        self._is_seen, self._due = True, 0.0

    async def look(self, settings: Settings) -> Scope:
        """The file is parsed only after it has changed, or after a reload, which also covers what it includes."""
        async with self._looking:
            config = MayrosConfig(os.environ)
            if (version := _version_of(config.file)) != self._version or settings is not self._settings:
                self._named = await asyncio.to_thread(config.namespaces) if version else None
            self._version, self._settings, self._due = version, settings, time.monotonic() + LOOK_SECONDS
            setting = settings.supervisor.dialect
            if setting == "auto" and not (self._is_seen or self._named):
                self._is_seen = any(map(self._reads.has_subject_from, Scope(setting).prefixes))
            self.scope = Scope(setting, self._named, is_seen=self._is_seen)
        return self.scope


def _version_of(file: Path | None) -> tuple[int, ...] | None:
    try:
        status = file.stat() if file else None
    except OSError:
        return None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)
