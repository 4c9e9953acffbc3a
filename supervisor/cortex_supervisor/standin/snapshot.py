"""The file in which memories are saved, as fragile as Cortex's own."""

from pathlib import Path

from cortex_supervisor.cortex.bodies import InvalidBody, shapes
from cortex_supervisor.cortex.bodies.shapes import anything, count, list_of, number, optional, record, text
from cortex_supervisor.standin.memory import Memory
from cortex_supervisor.standin.messages import compact
from cortex_supervisor.standin.output import log

_EMBEDDER = {"embedder.dims": "64", "embedder.id": "hash-lexical-64"}
_COUNTS = dict.fromkeys(("created_at", "last_accessed", "access_count"), count)
_METADATA = record(_COUNTS | {"importance": number, "attention": number, "consolidated": anything, "source": text})
_ENTRY = record(
    {
        "id": text,
        "entry_type": text,
        "data": shapes.anything,
        "metadata": _METADATA,
        "tags": list_of(text),
        "embedding": optional(shapes.vector),
    },
    embedding=None,
)
_SNAPSHOT = record({"stm_entries": list_of(_ENTRY), "ltm_entries": list_of(_ENTRY), "config": anything})


def load(folder: Path, memory: Memory) -> None:
    path = folder / "ineru.snapshot"
    if not path.exists():
        return
    found = {name: (folder / name).read_text().strip() for name in _EMBEDDER if (folder / name).exists()}
    if {"embedder.dims": "64"} | found != _EMBEDDER:
        log("Embedder changed: starting with no memories", "WARN")
        return
    try:
        snapshot = shapes.read(_SNAPSHOT, "application/json", path.read_bytes())
    except (OSError, InvalidBody) as problem:
        log(f"Failed to load Ineru snapshot: {problem}. Starting fresh.", "WARN")
        return
    log(f"Loaded Ineru snapshot from {path}")
    memory.config = snapshot["config"]
    for entry in snapshot["stm_entries"]:
        memory.store(entry)


def save(folder: Path, memory: Memory) -> None:
    path, entries = folder / "ineru.snapshot", list(memory.entries.values())
    try:
        path.write_bytes(compact({"stm_entries": entries, "ltm_entries": [], "config": memory.config}, sort_keys=True))
        for name, content in _EMBEDDER.items():
            (folder / f"{name}.tmp").write_text(content)
            (folder / f"{name}.tmp").replace(folder / name)
    except OSError as problem:
        log(f"Failed to save Ineru snapshot: {problem}", "WARN")
    else:
        log(f"Ineru snapshot saved to {path}")
