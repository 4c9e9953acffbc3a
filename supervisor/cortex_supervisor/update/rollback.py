"""Copies of Cortex's files from before an update, each with the binary that wrote them. Everything here blocks."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from cortex_supervisor.files import copy_file, if_supported, stamped, sync
from cortex_supervisor.layout import Layout

_FILE_SYSTEMS_OWN = "lost+found"


class RollbackCopy:
    """A folder with `binary`, if there was one; `data`, once the copy is whole; and `discarded` after a restore."""

    def __init__(self, layout: Layout, folder: Path) -> None:
        self.folder = folder
        self.binary = folder / "binary"
        self._data = folder / "data"
        self._layout = layout

    @classmethod
    def begin(cls, layout: Layout, binary: Path | None) -> "RollbackCopy":
        copy = cls(layout, stamped(layout.rollback_copies, "before-update"))
        copy.folder.mkdir()
        if binary:
            copy_file(binary, copy.binary, 0o700)
        return copy

    def copy_data(self) -> None:
        """With Cortex stopped."""
        partial = self.folder / "partial"
        partial.mkdir()
        for entry in self._cortex_files():
            _copy(entry, partial / entry.name)
        sync(partial)
        partial.rename(self._data)
        for folder in (self.folder, self._layout.rollback_copies):
            sync(folder)

    def restore_data(self) -> None:
        """Can be interrupted and run again. What it replaces is kept, and links and mount points stay as they are."""
        saved = list(self._data.iterdir())
        discarded = self.folder / "discarded"
        discarded.mkdir(exist_ok=True)
        for entry in self._cortex_files():
            kept = discarded / entry.name
            if not os.path.lexists(kept):
                if _can_be_renamed(entry, discarded):
                    entry.rename(kept)
                else:
                    _copy(entry, partial := self.folder / f"discarding-{entry.name}")
                    partial.rename(kept)
                    sync(discarded)
            if os.path.lexists(entry) and not (self._data / entry.name).exists():
                _remove(entry)
        for entry in saved:
            _copy(entry, self._layout.data / entry.name)
        sync(self._layout.data)

    def _cortex_files(self) -> Iterator[Path]:
        layout = self._layout
        for entry in list(layout.data.iterdir()):
            ours = entry == layout.ours or entry.name.startswith(layout.lock.name)
            if not ours and entry.name != _FILE_SYSTEMS_OWN and (entry.is_file() or entry.is_dir()):
                yield entry


def prune(layout: Layout, keep: int, latest: Path | None) -> None:
    """Also removes those that were never finished."""
    folders = list(layout.rollback_copies.glob("before-update.*"))
    whole = [folder for folder in folders if (folder / "data").is_dir()]
    whole.sort(key=lambda folder: (folder == latest, folder.stat().st_mtime_ns))
    for folder in set(folders) - set(whole[-keep:]):
        shutil.rmtree(folder, ignore_errors=True)


def _can_be_renamed(entry: Path, folder: Path) -> bool:
    parts = [entry, *(entry.rglob("*") if entry.is_dir() else ())]
    return not any(part.is_symlink() or part.stat().st_dev != folder.stat().st_dev for part in parts)


def _copy(source: Path, destination: Path) -> None:
    """Makes `destination` hold what `source` does, through any links in either."""
    if source.is_dir():
        destination.mkdir(exist_ok=True)
        names = {entry.name for entry in source.iterdir()} - {_FILE_SYSTEMS_OWN}
        for name in {entry.name for entry in destination.iterdir()} - names - {_FILE_SYSTEMS_OWN}:
            _remove(destination / name)
        for name in names:
            _copy(source / name, destination / name)
    elif destination.exists() and _are_alike(source, destination):
        sync(destination)
        return
    else:
        shutil.copyfile(source, destination)
    with if_supported():
        shutil.copystat(source, destination)
    sync(destination)


def _are_alike(one: Path, other: Path) -> bool:
    filecmp.clear_cache()  # It trusts sizes and times, which a restore puts back.
    return filecmp.cmp(one, other, shallow=False)


def _remove(entry: Path) -> None:
    shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
