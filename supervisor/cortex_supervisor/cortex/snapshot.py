"""Cortex's memory snapshot, with the two files that decide whether Cortex will load it."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cortex_supervisor.cortex.bodies.hazards import find_hazard
from cortex_supervisor.cortex.memories import DEFAULT_MAX_BYTES, DEFAULT_MAX_ENTRIES, as_request
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.files import RECORD_VERSION, replacing

ENTRIES = "ineru.snapshot"
DEFAULT_EMBEDDER = {"embedder.id": b"hash-lexical-64", "embedder.dims": b"64"}
FILES = (ENTRIES, *DEFAULT_EMBEDDER)
DEFAULT_CONFIG: dict[str, Any] = {
    "stm": {
        "max_entries": DEFAULT_MAX_ENTRIES,
        "max_memory_bytes": DEFAULT_MAX_BYTES,
        "decay_interval": {"secs": 300, "nanos": 0},
        "decay_factor": 0.95,
        "min_attention_threshold": 0.05,
    },
    "ltm": {
        "max_entities": 10_000,
        "max_links": 50_000,
        "max_memory_bytes": 10_485_760,
        "enable_embeddings": True,
        "embedding_dim": 128,
    },
    "consolidation": {
        "auto_consolidate": True,
        "importance_threshold": 0.5,
        "min_access_count": 3,
        "min_age_secs": 60,
        "max_stm_before_consolidate": 400,
        "batch_size": 20,
    },
}


@dataclass(frozen=True)
class Snapshot:
    files: dict[str, bytes]

    @classmethod
    def empty(cls) -> "Snapshot":
        document = {"stm_entries": [], "ltm_entries": [], "config": DEFAULT_CONFIG}
        return cls({ENTRIES: json.dumps(document).encode(), **DEFAULT_EMBEDDER})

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
        return self._parsed is not None

    @cached_property
    def ids(self) -> frozenset[str] | None:
        """None if the file is not of the form that we know."""
        try:
            return frozenset(entry["id"] for entry in self._parsed["stm_entries"] + self._parsed["ltm_entries"])
        except (KeyError, TypeError):
            return None

    @property
    def document(self) -> dict[str, Any] | None:
        """None unless we know its form well enough to change it."""
        match self._parsed:
            case {"config": {"stm": {"max_entries": int(), "max_memory_bytes": int()}}} if self.ids is not None:
                return dict(self._parsed) if len(self._parsed) == 3 else None
        return None

    @property
    def mark(self) -> int | None:
        """The nanoseconds of a five-minute interval: a number that Cortex keeps, and that changes nothing."""
        match self.document:
            case {"config": {"stm": {"decay_interval": {"nanos": int(mark)}}}}:
                return mark
        return None

    @cached_property
    def _parsed(self) -> Any:
        try:
            return json.loads(self.files[ENTRIES])
        except (ValueError, RecursionError):
            return None

    def with_mark(self, mark: int) -> "Snapshot | None":
        if self.mark is None or (document := self.document) is None:
            return None
        stm = document["config"]["stm"]
        return self.with_document(document, decay_interval=stm["decay_interval"] | {"nanos": mark})

    def with_document(self, document: dict[str, Any], **settings: object) -> "Snapshot":
        """`settings` replace some of those for short-term memory."""
        config = document["config"] | {"stm": document["config"]["stm"] | settings}
        text = as_json(document | {"config": config})
        return Snapshot(self.files | {ENTRIES: text.encode(errors="backslashreplace")})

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
                with replacing((folder / name).resolve()) as draft:
                    draft.write_bytes(self.files[name])

    def write_copy(self, path: Path) -> None:
        with replacing(path) as draft, zipfile.ZipFile(draft, "w") as copy:
            copy.comment = json.dumps({"version": RECORD_VERSION}).encode()
            for name, content in self.files.items():
                copy.writestr(name, content)


def is_loadable(entry: Any) -> bool:
    """As far as we can tell. One entry that is not costs all the others."""
    match entry:
        case {"entry_type": str(), "data": _, "tags": list(tags), "metadata": {"created_at": int()}}:
            try:
                return all(isinstance(tag, str) for tag in tags) and not find_hazard(as_request(entry))
            except (KeyError, TypeError):  # A number that overflowed is saved as null.
                return False
    return False
