"""Cortex's memory snapshot, with the two files that decide whether Cortex will load it."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cortex_supervisor.files import RECORD_VERSION, replacing
from cortex_supervisor.layout import Layout

ENTRIES = "ineru.snapshot"
DEFAULT_EMBEDDER = {"embedder.id": b"hash-lexical-64", "embedder.dims": b"64"}
FILES = (ENTRIES, *DEFAULT_EMBEDDER)


@dataclass(frozen=True)
class Snapshot:
    files: dict[str, bytes]

    @classmethod
    def in_folder(cls, folder: Path) -> "Snapshot | None":
        """None if there is no snapshot. A file that cannot be read counts as an empty one."""
        files = {}
        for name in FILES:
            try:
                files[name] = (folder / name).read_bytes()
            except FileNotFoundError:
                continue
            except OSError:
                files[name] = b""
        return cls(files) if ENTRIES in files else None

    @classmethod
    def in_copy(cls, path: Path) -> "Snapshot | None":
        try:
            with zipfile.ZipFile(path) as copy:
                return cls({name: copy.read(name) for name in (ENTRIES, *copy.namelist()) if name in FILES})
        except (OSError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            return None

    @property
    def is_whole(self) -> bool:
        """A whole file may still not load. Only Cortex can tell."""
        return self._reading[0]

    @property
    def ids(self) -> frozenset[str] | None:
        """None if the file is not of the form that we know."""
        return self._reading[1]

    @cached_property
    def _reading(self) -> tuple[bool, frozenset[str] | None]:
        try:
            document = json.loads(self.files[ENTRIES])
        except (ValueError, RecursionError):
            return False, None
        try:
            return True, frozenset(entry["id"] for entry in document["stm_entries"] + document["ltm_entries"])
        except (KeyError, TypeError):
            return True, None

    def with_embedder_id(self) -> "Snapshot":
        """Versions before 0.7.5 wrote no `embedder.id`, and later ones drop every memory if it is missing."""
        if self.files.get("embedder.id", b"").strip():
            return self
        return Snapshot(self.files | {"embedder.id": DEFAULT_EMBEDDER["embedder.id"]})

    def with_default_embedder(self) -> "Snapshot":
        return Snapshot(self.files | DEFAULT_EMBEDDER)

    def write_to_folder(self, folder: Path) -> None:
        present = Snapshot.in_folder(folder)
        for name in FILES:
            if name not in self.files:
                (folder / name).unlink(missing_ok=True)
            elif present is None or present.files.get(name) != self.files[name]:
                with replacing(folder / name) as draft:
                    draft.write_bytes(self.files[name])

    def write_copy(self, path: Path) -> None:
        with replacing(path) as draft, zipfile.ZipFile(draft, "w") as copy:
            copy.comment = json.dumps({"version": RECORD_VERSION}).encode()
            for name, content in self.files.items():
                copy.writestr(name, content)


def restorable_ids(layout: Layout) -> frozenset[str] | None:
    """The memories that some later start could load again; None if we cannot tell."""
    snapshots = (
        Snapshot.in_folder(layout.data),
        Snapshot.in_copy(layout.trial_snapshot),
        Snapshot.in_copy(layout.saved_snapshot),
        Snapshot.in_copy(layout.loaded_snapshot),
    )
    found: frozenset[str] = frozenset()
    for snapshot in filter(None, snapshots):
        if snapshot.ids is None:
            return None
        found |= snapshot.ids
    return found
