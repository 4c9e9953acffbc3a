"""Short-term memory and its routes. Long-term memory stays empty, as it does for anything written over HTTP."""

import math
import os
import time

from cortex_supervisor.cortex.bodies import MEMORY, shapes
from cortex_supervisor.cortex.bodies.shapes import record
from cortex_supervisor.cortex.memories import Entry, size_of, snapshot_entry
from cortex_supervisor.cortex.recall import QUERY, Ranking, recall
from cortex_supervisor.cortex.snapshot import DEFAULT_CONFIG
from cortex_supervisor.standin.messages import Request, Response, Routes, answer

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
        every = ((math.inf, entry) for entry in self.entries.values())
        return Response(200, recall(Ranking(request.read(QUERY), time.time()), every), "application/json")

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
