"""One data folder's scheduled backups: their names, and what is noted about them in that folder. All of it blocks."""

import os
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from blake3 import blake3

from cortex_supervisor.files import read_record, real, write_record
from cortex_supervisor.layout import Layout

_STAMP = "cortex-%Y%m%dT%H%M%S.%fZ"


class Series:
    """Its record has:

    id       what tells these backups from any other's
    made     by file name: `entries`, and the archive's `change` when the backup began
    place    the `folder` where they were last seen, and its `mount` point
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.record = read_record(layout.backup_series) or {}

    @classmethod
    def begin(cls, layout: Layout) -> "Series":
        """From here on, nothing removes the backups made so far."""
        write_record(layout.backup_series, {"id": secrets.token_hex()})
        return cls(layout)

    @property
    def ending(self) -> str:
        """Machines may share a folder, and a new data folder may take a lost one's path. None may rotate another's."""
        mark = blake3(ascii([str(self._layout.data), {"id": self.record.get("id")}]).encode())
        return f"-{mark.hexdigest(4)}.sqlite.gz"

    def name(self, at: datetime) -> str:
        return f"{at:{_STAMP}}{self.ending}"

    def files(self, folder: Path) -> list[Path]:
        return sorted(folder.glob(f"cortex-*{self.ending}"))

    def noted(self, path: Path) -> dict[str, int]:
        return dict(self.record.get("made", {}).get(path.name, {}))

    def last_made(self) -> float | None:
        """By the record alone, for when the folder cannot be seen."""
        return max(filter(None, (_time_of(name, self.ending) for name in self.record.get("made", {}))), default=None)

    def note(self, **fields: Any) -> None:
        # A series that has begun since this one was read stays.
        if self.record | fields != self.record and Series(self._layout).ending == self.ending:
            self.record |= fields
            write_record(self._layout.backup_series, self.record)

    def note_place(self, folder: Path) -> None:
        mount = next(each for each in (real(folder), *real(folder).parents) if os.path.ismount(each))
        self.note(place={"folder": str(folder), "mount": str(mount)})

    def absence(self, folder: Path) -> str | None:
        """Why this is no longer the folder that held them. To make it anew would put them on another disk unnoticed."""
        place = self.record.get("place", {})
        if place.get("folder") != str(folder) or self.files(folder):
            return None
        if not os.path.ismount(place["mount"]):
            return f"the drive that held {folder} is not at {place['mount']}; mount it, or name another folder"
        return None if folder.exists() else f"{folder} has gone; bring its drive back, or make that folder again"


def made_in(folder: Path, ending: str) -> dict[Path, float]:
    """With their times, oldest first.

    One from the future shows that a clock was or is wrong, so it neither puts off the next nor is rotated.
    """
    found = {}
    with suppress(OSError):
        for path in sorted(folder.glob(f"*{ending}")):
            if (at := _time_of(path.name, ending)) is not None and at <= time.time():
                found[path] = at
    return found


def _time_of(name: str, ending: str) -> float | None:
    with suppress(ValueError):
        return datetime.strptime(name.removesuffix(ending), _STAMP).replace(tzinfo=UTC).timestamp()
    return None


def shares_disk(folder: Path, layout: Layout) -> bool:
    """Only the file system is known. Two of them may still be on one disk."""
    with suppress(OSError):
        return folder.stat().st_dev == layout.data.stat().st_dev
    return False
