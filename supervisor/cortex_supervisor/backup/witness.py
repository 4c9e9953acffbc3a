"""Notices a lost data folder, by a record that is kept outside it.

While the archive is the one that the record names, and has not gone back, nothing is missing: it repairs Cortex. Any
other archive is judged by whether it holds a sample of what that one held. So a refill from an intact Cortex passes,
and so does a folder that is put back.
"""

import asyncio
import secrets
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
from blake3 import blake3

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.backup.series import Series, made_in
from cortex_supervisor.backup.upkeep import Upkeep
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import read_record, write_record
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.layout import Layout
from cortex_supervisor.policy.retention import is_much_smaller
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.layers import default_backups, state_dir
from cortex_supervisor.waiting import Watch, in_thread
from cortex_supervisor.words import counted

log = structlog.get_logger()

LOOK_SECONDS = 1.0
_SAMPLE = "SELECT id FROM entries INDEXED BY entries_by_id WHERE store = ? AND live ORDER BY id LIMIT 32"

Record = Mapping[str, Any]
"""`data`, its path; `archive` and `position`; `entries`; a `sample` of ids by store; its backups' `ending`; `lost`."""


def record_path(layout: Layout) -> Path:
    return state_dir() / "folders" / f"{blake3(bytes(layout.data)).hexdigest(8)}.json"


def looks_lost(record: Record, layout: Layout, facts: Mapping[str, Any]) -> bool:
    """What can be told without Cortex, from the archive's facts."""
    if not record.get("entries") or _continues(record, facts):
        return False
    files = {Store.TRIPLES: layout.database / "db", Store.MEMORIES: layout.snapshot, Store.PROOFS: layout.proofs}
    is_gone = any(record["sample"][store] and not file.exists() for store, file in files.items())
    return bool(record.get("lost") or facts.get("identity") or is_gone)


def describe(record: Record, folder: Path | None) -> str:
    """Names the backup, and both ways on."""
    found = (max(made_in(each, record["ending"]), default=None) for each in (folder, default_backups()) if each)
    if backup := next(filter(None, found), None):
        way_back = f"Get its last backup back with `cortex-supervisor restore {shlex.quote(str(backup))}`"
    else:
        way_back = "No scheduled backup of it was found. Put the folder back or restore a backup of your own"
    return (
        f"{record['data']} held {counted(record['entries'], 'item')}, and has been lost, emptied or swapped. "
        f"{way_back}, or go on with what is there now by `cortex-supervisor accept-loss`."
    )


def _continues(record: Record, facts: Mapping[str, Any]) -> bool:
    return bool(facts.get("identity") == record["archive"] and facts.get("position", 0) >= record["position"])


class Witness:
    def __init__(
        self,
        layout: Layout,
        current: Current,
        archive: Archive,
        upkeep: Upkeep,
        watch: Watch,
        is_displaced: Callable[[], object],
    ) -> None:
        self._layout = layout
        self._current = current
        self._archive = archive
        self._upkeep = upkeep
        self._watch = watch
        self._is_displaced = is_displaced
        self._path = record_path(layout)
        self._record: Record = read_record(self._path) or {}
        self._alone = asyncio.Lock()
        self._is_failing = False
        self.loss = self._describe() if looks_lost(self._record, layout, archive.facts) else None

    async def run(self) -> None:
        while True:
            if await self._watch.until(lambda: self._upkeep.is_filled, LOOK_SECONDS):
                await self.look()
                await asyncio.sleep(LOOK_SECONDS)

    async def look(self) -> bool:
        """True once the series of backups is known to belong to what the archive holds, and so may be rotated."""
        async with self._alone:
            if not self._upkeep.is_filled or self._is_displaced():
                return False
            try:
                if self._may_be_another():
                    await self._upkeep.catch_up(whole=True)
                    if await self._archive.peek(self._lacks_what_was_held):
                        self.loss = await in_thread(self._describe)
                        await in_thread(self._note_loss)
                        if self._archive.facts.get("identity") == self._record["archive"]:
                            # An older copy must not pass for the lost one once its position has caught up.
                            await self._archive.note(identity=secrets.token_hex(16))
                        return True
                self.loss = None
                await self._keep_record()
            except (SupervisorError, JournalError, OSError) as error:
                if not self._is_failing:
                    log.warning("cannot keep the record by which a lost data folder is noticed", error=str(error))
                self._is_failing = True
                return not self._may_be_another()
            return True

    async def accept(self) -> dict[str, bool]:
        """What is there now counts from here on. The backups of what was lost stay."""
        async with self._alone:
            if self.loss is None:
                return {"accepted": False}
            try:
                if not self._record.get("lost"):
                    await in_thread(Series.begin, self._layout)
                self._path.unlink(missing_ok=True)
            except OSError as error:
                raise SupervisorError(f"cannot change {error.filename}: {error.strerror}.") from error
            self._record, self.loss = {}, None
        await self.look()
        return {"accepted": True}

    def _describe(self) -> str:
        return describe(self._record, self._current.settings.supervisor.backup.folder)

    def _may_be_another(self) -> bool:
        record = self._record
        return bool(record.get("entries") and (self.loss or not _continues(record, self._archive.facts)))

    def _lacks_what_was_held(self, file: ArchiveFile) -> bool:
        """A refilled archive may lack what was deleted since the record was written, so it is allowed some."""
        is_refill = not file.facts.get("identity")
        for store, ids in self._record["sample"].items():
            held = sum(each.is_live for each in file.standing(store, ids, file.last_number()).values())
            if is_much_smaller(held, len(ids)) if is_refill else held < len(ids):
                return True
        entries, before = file.counts.total(), self._record["entries"]
        return is_much_smaller(entries, before) if is_refill else bool(entries < before)

    def _note_loss(self) -> None:
        if not self._record.get("lost"):
            log.warning("data is missing", message=self.loss)
            if Series(self._layout).ending == self._record["ending"]:
                Series.begin(self._layout)
            self._write({**self._record, "lost": True})

    async def _keep_record(self) -> None:
        archive, record = self._archive, self._record
        if archive.facts.get("origin") != "folder":  # The data is an attached Cortex's, and lives elsewhere.
            return
        if record and _continues(record, archive.facts) and record["position"] == archive.facts.get("position"):
            if not record.get("lost") and self._path.exists():
                return
        elif not archive.facts.get("identity"):
            await archive.note(identity=secrets.token_hex(16))
        await in_thread(self._write_anew, await archive.peek(_summary))

    def _write_anew(self, summary: Record) -> None:
        if not summary["archive"]:  # It has been replaced meanwhile.
            return
        if "id" not in (series := Series(self._layout)).record:
            series = Series.begin(self._layout)
        is_first = not self._record
        self._write({"data": str(self._layout.data), "ending": series.ending, **summary})
        if is_first:
            self._forget_earlier_paths()

    def _write(self, record: Record) -> None:
        state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        write_record(self._path, record)
        self._record, self._is_failing = record, False

    def _forget_earlier_paths(self) -> None:
        """A folder that has been moved here is not missing from where it was."""
        for path in self._path.parent.glob("*.json"):
            with suppress(SupervisorError):
                other = read_record(path)
                if other and _continues(other, self._archive.facts) and not Path(other["data"]).exists():
                    path.unlink(missing_ok=True)


def _summary(file: ArchiveFile) -> Record:
    return {
        "archive": file.facts.get("identity"),
        "position": file.facts.get("position", 0),
        "entries": file.counts.total(),
        "sample": {store.value: file.column(_SAMPLE, store) for store in Store},
    }
