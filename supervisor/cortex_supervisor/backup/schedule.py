"""Makes and rotates backups by itself. The folder is the only record of them, so it is right after any restart."""

import asyncio
import secrets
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
from cortex_supervisor.files import read_record, write_record
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.timetable import Timetable
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Backup

LOOK_SECONDS = 5.0
"""A timer stands still while the machine sleeps, so the wall clock is looked at this often."""
_STAMP = "cortex-%Y%m%dT%H%M%S.%fZ"


def last_in(folder: Path, layout: Layout) -> float | None:
    with suppress(OSError, SupervisorError):
        return max(_made_in(folder, layout).values(), default=None)
    return None


def _made_in(folder: Path, layout: Layout) -> dict[Path, float]:
    """This data folder's backups, with their times, oldest first.

    One from the future shows that a clock was or is wrong, so it neither puts off the next nor is rotated.
    """
    found, ending = {}, _ending(layout)
    for path in sorted(folder.glob(f"*{ending}")):
        with suppress(ValueError):
            at = datetime.strptime(path.name.removesuffix(ending), _STAMP).replace(tzinfo=UTC).timestamp()
            if at <= time.time():
                found[path] = at
    return found


def _ending(layout: Layout) -> str:
    """Machines may share a folder, and a new data folder may take the path of a lost one. None may rotate another's."""
    return f"-{blake3(ascii([str(layout.data), read_record(layout.backup_series)]).encode()).hexdigest(4)}.sqlite.gz"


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
        try:
            await self._upkeep.catch_up(whole=True)
            path = await asyncio.to_thread(self._write_and_rotate, folder, now, keep)
        except (SupervisorError, JournalError, OSError) as error:
            why = (
                f"cannot use {error.filename or folder}: {error.strerror}" if isinstance(error, OSError) else str(error)
            )
            if self.error is None:
                self._incidents.record("backup", f"A scheduled backup failed: {why}", bad=True)
            self.error = why.removesuffix(".")
            self._timetable.failed()
        else:
            if self.error:
                self._incidents.record("backup", f"Scheduled backups work again. The latest is {path}.")
            self.error = None
            self._timetable.made(now.timestamp())

    def _write_and_rotate(self, folder: Path, now: datetime, keep: int) -> Path:
        layout = self._layout
        if read_record(layout.backup_series) is None:
            write_record(layout.backup_series, {"id": secrets.token_hex()})
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write(layout, path := folder / f"{now:{_STAMP}}{_ending(layout)}", self._stop_if_leaving)
        others = [each for each in _made_in(folder, layout) if each != path]
        for old in others[: max(0, len(others) + 1 - keep)]:
            old.unlink()
        return path

    def _stop_if_leaving(self, done: int, total: int) -> None:
        if self._leaving.is_set():
            raise SupervisorError("the daemon is stopping")
