"""Makes and rotates backups by itself. Only the files in the folder count as made, so it is right after any restart."""

import asyncio
import math
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.backup import file
from cortex_supervisor.backup.series import Series, made_in, shares_disk
from cortex_supervisor.backup.upkeep import Upkeep
from cortex_supervisor.backup.witness import Witness
from cortex_supervisor.client import BackupStatus
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.retention import Kept, is_much_smaller, surplus
from cortex_supervisor.policy.timetable import Timetable
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.layers import default_backups
from cortex_supervisor.settings.models import Backup

LOOK_SECONDS = 5.0
"""A timer stands still while the machine sleeps, so the wall clock is looked at this often."""
DEFAULT_FOLDER_BYTES = 2 * 1024**3
_FAULTS = (SupervisorError, JournalError, OSError)


class Schedule:
    def __init__(
        self,
        layout: Layout,
        current: Current,
        archive: Archive,
        upkeep: Upkeep,
        witness: Witness,
        incidents: Incidents,
        is_displaced: Callable[[], object],
    ) -> None:
        self.error: str | None = None
        self._layout = layout
        self._current = current
        self._archive = archive
        self._upkeep = upkeep
        self._witness = witness
        self._incidents = incidents
        self._is_displaced = is_displaced
        self._timetable = Timetable(time.time, time.monotonic)
        self._leaving = threading.Event()
        self._alone = asyncio.Lock()
        self._shares_disk = False

    @property
    def is_overdue(self) -> bool:
        settings = self._settings
        return settings.folder is not None and self._timetable.is_overdue(settings.interval_ms / 1000)

    def status(self) -> BackupStatus | None:
        if not (folder := self._settings.folder):
            return None
        last = self._timetable.last
        return {"folder": str(folder), "lastAt": last, "error": self.error, "sharesDisk": self._shares_disk}

    async def run(self) -> None:
        known = None
        try:
            while True:
                settings, pause = self._settings, LOOK_SECONDS
                if settings != known:
                    known, self.error, self._timetable = settings, None, Timetable(time.time, time.monotonic)
                if settings.folder and not self._is_displaced():
                    async with self._alone:
                        pause = min(pause, await self._look(settings.folder, settings))
                await asyncio.sleep(pause)
        finally:
            self._leaving.set()

    async def replace_default(self) -> str | None:
        """For a purge: a new backup takes the place of this series in the default folder. Says why, if it has not."""
        folder = default_backups()
        async with self._alone:
            try:
                await self._witness.look()  # The backups of a lost folder leave the series here.
                if old := await asyncio.to_thread(lambda: Series(self._layout).files(folder)):
                    await self._make(folder)
                    for path in old:
                        path.unlink(missing_ok=True)
            except _FAULTS as error:
                return f"The backups in {folder} were not replaced: {_why(error, folder)}"
        return None

    @property
    def _settings(self) -> Backup:
        return self._current.settings.supervisor.backup

    async def _look(self, folder: Path, settings: Backup) -> float:
        """Makes one if it is due. Says how soon to look again."""
        timetable, interval = self._timetable, settings.interval_ms / 1000
        try:
            last = await asyncio.to_thread(self._survey, folder)
            if self._upkeep.is_filled:
                now = await self._archive.peek(lambda held: file.extent(held.last_number(), held.counts))
                if now == (last or file.extent(0, {})):
                    timetable.rest()
                    self._succeeded(folder)
                    return interval
                is_outgrown = bool(last) and is_much_smaller(last["entries"], now["entries"])
                if wait := timetable.seconds_to_wait(interval, is_outgrown=is_outgrown):
                    if not timetable.is_due:
                        self._succeeded(folder)
                    return wait
                await self._upkeep.catch_up(whole=True)
                await self._make(folder)
                await asyncio.to_thread(self._rotate, folder, settings)
                await asyncio.to_thread(self._survey, folder)
                timetable.rest()
                self._succeeded(folder)
                return interval
            return timetable.seconds_to_wait(interval) or 0.5
        except _FAULTS as error:
            if self.error is None:
                self._incidents.record("backup", f"A scheduled backup failed: {_why(error, folder)}.", bad=True)
            self.error = _why(error, folder)
            timetable.failed()
            return interval

    def _succeeded(self, folder: Path) -> None:
        if self.error:
            self._incidents.record("backup", f"Scheduled backups to {folder} work again.")
        self.error = None

    def _survey(self, folder: Path) -> dict[str, int]:
        """What the last backup holds, if that is known."""
        series = Series(self._layout)
        if folder != default_backups() and (why := series.absence(folder)):
            self._timetable.last = series.last_made()
            raise SupervisorError(why)
        made = made_in(folder, series.ending)
        self._shares_disk = shares_disk(folder, self._layout)
        self._timetable.last = max(made.values(), default=None)
        if not made:
            return {}
        with suppress(OSError):  # A full disk is reported by the journal.
            series.note_place(folder)
        return series.noted(max(made))

    async def _make(self, folder: Path) -> None:
        if not await self._witness.look():
            raise SupervisorError("it is not yet known whether the data folder is whole")
        # Read before the copy is made, so a change in between only causes one more backup.
        extent = await self._archive.read(lambda held: file.extent(held.last_number(), held.counts))
        await asyncio.to_thread(self._write, folder, extent)

    def _write(self, folder: Path, extent: dict[str, int]) -> None:
        layout = self._layout
        if shutil.disk_usage(layout.data).free < 3 * layout.archive.stat().st_size:  # Writes must not be starved.
            raise SupervisorError(f"{layout.data} needs free space of three times the archive's size")
        if "id" not in (series := Series(layout)).record:
            series = Series.begin(layout)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = folder / series.name(datetime.now(UTC))
        counts = file.write(layout, path, self._stop_if_leaving)
        made = {each.name: noted for each in series.files(folder) if (noted := series.noted(each))}
        series.note(made=made | {path.name: file.extent(extent["change"], counts)})

    def _rotate(self, folder: Path, settings: Backup) -> None:
        series = Series(self._layout)
        kept = [
            Kept(path.name, self._entries_in(path, series), path.stat().st_size)
            for path in made_in(folder, series.ending)
        ]
        room = DEFAULT_FOLDER_BYTES if folder == default_backups() else math.inf
        for name in surplus(kept, settings.keep, room) if kept else ():
            (folder / name).unlink()

    def _entries_in(self, path: Path, series: Series) -> int:
        noted = series.noted(path)
        return noted["entries"] if noted else file.entries_in(path, self._layout)

    def _stop_if_leaving(self, done: int, total: int) -> None:
        if self._leaving.is_set():
            raise SupervisorError("the daemon is stopping")


def _why(error: Exception, folder: Path) -> str:
    why = f"cannot use {error.filename or folder}: {error.strerror}" if isinstance(error, OSError) else str(error)
    return why.removesuffix(".")
