"""Makes and rotates backups by itself. The folder is the only record of them, so it is right after any restart."""

import asyncio
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from blake3 import blake3

from cortex_supervisor.backup import file
from cortex_supervisor.backup.upkeep import Upkeep
from cortex_supervisor.client import BackupStatus
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.timetable import Timetable
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Backup

LOOK_SECONDS = 5.0
"""A timer stands still while the machine sleeps, so the wall clock is looked at this often."""
_STAMP = "%Y%m%dT%H%M%S.%fZ"


def made_in(folder: Path, layout: Layout) -> dict[Path, float]:
    """This data folder's backups, with their times, oldest first."""
    found = {}
    for path in sorted(folder.glob(f"{_prefix(layout)}*.sqlite.gz")):
        with suppress(ValueError):
            stamp = path.name.removeprefix(_prefix(layout)).removesuffix(".sqlite.gz")
            found[path] = datetime.strptime(stamp, _STAMP).replace(tzinfo=UTC).timestamp()
    return found


def last_in(folder: Path, layout: Layout) -> float | None:
    """One from the future was made under a wrong clock, and must not put off the next."""
    with suppress(OSError):
        return max((at for at in made_in(folder, layout).values() if at <= time.time()), default=None)
    return None


def _prefix(layout: Layout) -> str:
    """Several installations may share a folder, and none may rotate another's."""
    return f"cortex-{blake3(bytes(layout.data)).hexdigest(4)}-"


class Schedule:
    def __init__(self, layout: Layout, current: Current, upkeep: Upkeep, incidents: Incidents) -> None:
        self.error: str | None = None
        self._layout = layout
        self._current = current
        self._upkeep = upkeep
        self._incidents = incidents
        self._timetable = Timetable(time.time, time.monotonic)
        self._leaving = threading.Event()

    @property
    def is_overdue(self) -> bool:
        settings = self._settings
        return settings.folder is not None and self._timetable.is_overdue(settings.interval_ms / 1000)

    def status(self) -> BackupStatus | None:
        folder = self._settings.folder
        return {"folder": str(folder), "lastAt": self._timetable.last, "error": self.error} if folder else None

    async def run(self) -> None:
        known = None
        try:
            while True:
                settings, pause = self._settings, LOOK_SECONDS
                if settings != known:
                    known, self.error, self._timetable = settings, None, Timetable(time.time, time.monotonic)
                    if settings.folder:
                        self._timetable.last = await asyncio.to_thread(last_in, settings.folder, self._layout)
                if settings.folder:
                    wait = self._timetable.seconds_to_wait(settings.interval_ms / 1000)
                    if not wait and self._upkeep.is_filled:
                        await self._make(settings.folder, settings.keep)
                        continue
                    pause = min(pause, wait or 0.5)
                await asyncio.sleep(pause)
        finally:
            self._leaving.set()

    @property
    def _settings(self) -> Backup:
        return self._current.settings.supervisor.backup

    async def _make(self, folder: Path, keep: int) -> None:
        now = datetime.now(UTC)
        path = folder / f"{_prefix(self._layout)}{now:{_STAMP}}.sqlite.gz"
        try:
            await self._upkeep.catch_up(whole=True)
            await asyncio.to_thread(self._write_and_rotate, path, keep)
        except (SupervisorError, JournalError, OSError) as error:
            why = f"cannot use {error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
            if self.error is None:
                self._incidents.record("backup", f"A scheduled backup failed: {why}", bad=True)
            self.error = why.removesuffix(".")
            self._timetable.failed()
        else:
            if self.error:
                self._incidents.record("backup", f"Scheduled backups work again. The latest is {path}.")
            self.error = None
            self._timetable.made(now.timestamp())

    def _write_and_rotate(self, path: Path, keep: int) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for draft in path.parent.glob(f".{_prefix(self._layout)}*.draft"):  # Left by a kill.
            draft.unlink()
        file.write(self._layout, path, self._stop_if_leaving)
        others = [each for each in made_in(path.parent, self._layout) if each != path]
        for old in others[: max(0, len(others) + 1 - keep)]:
            old.unlink()

    def _stop_if_leaving(self, done: int, total: int) -> None:
        if self._leaving.is_set():
            raise SupervisorError("the daemon is stopping")
