"""Short-term memory and its routes. Long-term memory stays empty, as it does for anything written over HTTP."""

import os
import time

from cortex_supervisor.cortex.bodies import MEMORY, shapes
from cortex_supervisor.cortex.bodies.hazards import F32_OVERFLOW
from cortex_supervisor.cortex.bodies.shapes import list_of, optional, record, text
from cortex_supervisor.cortex.memories import Entry, size_of, snapshot_entry
from cortex_supervisor.cortex.snapshot import DEFAULT_CONFIG
from cortex_supervisor.standin.messages import Request, Response, Routes, answer, compact

_FILTERS = {"text": text, "entry_type": text, "min_importance": shapes.number, "limit": shapes.count}
_OPTIONAL = {name: optional(shape) for name, shape in _FILTERS.items()}
_RECALL = record(_OPTIONAL | {"tags": list_of(text)}, **dict.fromkeys(_FILTERS), tags=())
_SEARCH = record({"embedding": shapes.vector, "k": shapes.count})


class Memory:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.config = DEFAULT_CONFIG
        self._bytes = 0

    def routes(self) -> Routes:
        return {
            "POST /api/v1/memory/remember": self._remember,
            "POST /api/v1/memory/recall": self._recall,
            "POST /api/v1/memory/search": _search,
            "POST /api/v1/memory/consolidate": lambda _: answer({"consolidated": 0}),
            "GET /api/v1/memory/stats": self._stats,
            "DELETE /api/v1/memory/{id}": self._forget,
        }

    def store(self, entry: Entry) -> None:
        """Makes room first, so the new entry always stays. Ids are random, so the lowest is an arbitrary victim."""
        limits, size = self.config["stm"], size_of(entry)
        while self.entries and (
            len(self.entries) >= limits["max_entries"] or self._bytes + size > limits["max_memory_bytes"]
        ):
            self._remove(min(self.entries))
        self.entries[entry["id"]] = entry
        self._bytes += size

    def _remove(self, key: str) -> None:
        if entry := self.entries.pop(key, None):
            self._bytes -= size_of(entry)

    def _remember(self, request: Request) -> Response:
        key = os.urandom(32).hex()
        self.store({"id": key} | snapshot_entry(request.read(MEMORY), time.time()))
        return answer({"id": key}, 201)

    def _recall(self, request: Request) -> Response:
        query = request.read(_RECALL)
        entries = list(self.entries.values())
        if query["entry_type"] is not None:
            entries = [entry for entry in entries if entry["entry_type"] == query["entry_type"]]
        elif query["text"] is None and query["tags"]:
            tags = {tag.lower().strip() for tag in query["tags"]}
            entries = [entry for entry in entries if tags.intersection(entry["tags"])]
        if query["min_importance"] is not None:
            entries = [entry for entry in entries if _importance(entry) >= query["min_importance"]]
        results = [_recalled(entry, query["text"] or "") for entry in entries]
        results.sort(key=lambda result: (-result["relevance"], result["id"]))
        return answer(results[: query["limit"]])

    def _stats(self, _: Request) -> Response:
        return answer(
            {
                "stm_count": len(self.entries),
                "stm_capacity": self.config["stm"]["max_entries"],
                "ltm_entity_count": 0,
                "ltm_link_count": 0,
                "total_memory_bytes": self._bytes,
            }
        )

    def _forget(self, request: Request) -> Response:
        self._remove(request.hex_id("memory"))
        return Response(204)


def _search(request: Request) -> Response:
    request.read(_SEARCH)
    return answer([])


def _importance(entry: Entry) -> float:
    importance = entry["metadata"]["importance"]
    return F32_OVERFLOW if importance is None else float(importance)


def _recalled(entry: Entry, wanted: str) -> Entry:
    metadata = entry["metadata"]
    mentioned = not wanted or wanted.lower() in (entry["entry_type"] + compact(entry["data"]).decode()).lower()
    return {key: entry[key] for key in ("id", "entry_type", "data", "tags")} | {
        "importance": metadata["importance"],
        "relevance": min(1.0, round(0.5 + 0.2 * _importance(entry) + 0.2 * mentioned, 6)),
        "source": "ShortTerm",
        "created_at": str(metadata["created_at"]),
        "last_accessed": str(metadata["last_accessed"]),
        "access_count": metadata["access_count"],
    }
