"""Sees to it that Cortex starts with its memories.

Cortex overwrites its snapshot in place, and when it cannot load one it starts empty, says `healthy`, and overwrites
that too. So we judge each start by what Cortex holds, and keep a copy of the last snapshot that loaded. Each
snapshot is tried first as the archive amends it, and then as it is. Every method blocks on the disk.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cortex_supervisor.archive.snapshot import Amendment
from cortex_supervisor.cortex.snapshot import ENTRIES, FILES, Snapshot
from cortex_supervisor.files import stamped
from cortex_supervisor.layout import Layout

LOST = "snapshot-lost"
_COMPLAINTS = ("Failed to load Ineru snapshot", "Embedder changed")


class SnapshotGuard:
    """For one start, which may take several children."""

    def __init__(self, layout: Layout, amendment: Amendment | None, *, all_archived: bool) -> None:
        self.given: Snapshot | None = None
        self._unamended: Snapshot | None = None
        self._amendment = amendment
        self._all_archived = all_archived and amendment is not None
        self._layout = layout
        self._others: list[Snapshot] = []
        self._set_aside: Path | None = None

    def prepare(self) -> str | None:
        """Puts the best snapshot in place. Returns what a person should be told, if anything."""
        layout = self._layout
        present = Snapshot.in_folder(layout.data)
        copies = list(filter(None, map(Snapshot.in_copy, layout.snapshot_copies())))
        # Cortex may have failed to load it and saved an empty one, with the daemon killed before it could check.
        is_suspect = layout.snapshot_on_trial.exists() and present and present.ids == frozenset()
        if is_suspect and copies and not self._all_archived:
            present = copies[0]
        if not copies and present and present.ids:
            self._copy(present.with_embedder_id())
        options = [present.with_embedder_id(), present.with_default_embedder()] if present and present.is_whole else []
        options += copies
        self._others = [option for index, option in enumerate(options) if option not in options[:index]]
        if present and present.is_whole:
            self._give(self._others.pop(0))
        elif present or self._others:
            return self.replace("is cut short or unreadable" if present else "is missing")
        else:
            self._give(None)
        return None

    def has_loaded(self, held: int, output: Iterable[str]) -> bool:
        """Cortex loads all of a snapshot or none."""
        if held or self.given is None:
            return True
        if self.given.ids is None:
            return not any(complaint in line for line in output for complaint in _COMPLAINTS)
        return not self.given.ids

    def try_another(self) -> str | None:
        """After one that did not load."""
        if self.given == self._unamended:
            return self.replace("was not loaded by Cortex")
        self._put_in_place(self._unamended, amended=False)
        return None

    def replace(self, fault: str) -> str:
        layout = self._layout
        if self._amendment:
            self._amendment.was_replaced = True
        if self._set_aside is None and (layout.data / ENTRIES).exists():
            self._set_aside = stamped(layout.set_aside, "snapshot")
            self._set_aside.mkdir()
            for name in FILES:
                with suppress(FileNotFoundError):
                    (layout.data / name).rename(self._set_aside / name)
        kept = f" It is kept in {self._set_aside}." if self._set_aside else ""
        if self._others or self._all_archived:
            source = "a good copy" if self._others else "one made from the archive"
            self._give(self._others.pop(0) if self._others else None)
            return f"The memory snapshot {fault}, so {source} was put in its place.{kept}"
        lost = stamped(layout.set_aside, LOST)
        self._set_aside.rename(lost) if self._set_aside else lost.mkdir()
        for copy in layout.snapshot_copies():
            copy.rename(lost / copy.name)
        self._give(None)
        return f"The memory snapshot {fault}, and there is no copy that loads. It is kept in {lost}."

    def confirm(self) -> None:
        if self.given:
            self._copy(self.given)
        self._layout.snapshot_on_trial.unlink(missing_ok=True)

    def _give(self, snapshot: Snapshot | None) -> None:
        self._unamended = snapshot
        if self._amendment and (amended := self._amendment(snapshot)):
            with suppress(OSError):  # On a full disk, the one that is there has to do.
                self._put_in_place(amended, amended=True)
                return
        self._put_in_place(snapshot, amended=False)

    def _put_in_place(self, snapshot: Snapshot | None, *, amended: bool) -> None:
        if self._amendment and not amended:
            self._amendment.given = None
        if snapshot:
            snapshot.write_to_folder(self._layout.data)
        else:
            self._layout.snapshot.unlink(missing_ok=True)
        self.given = snapshot
        if snapshot and snapshot.ids:
            with suppress(OSError):
                self._layout.snapshot_on_trial.touch(0o600)

    def _copy(self, snapshot: Snapshot) -> None:
        layout = self._layout
        with suppress(OSError):  # On a full disk, the older copy has to do.
            if snapshot != Snapshot.in_copy(layout.snapshot_copy):
                snapshot.write_copy(layout.snapshot_copy)
            for other in set(layout.snapshot_copies()) - {layout.snapshot_copy}:
                other.unlink()
