"""Which memories Cortex recalls, and how it ranks them."""

import heapq
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from blake3 import blake3

from cortex_supervisor.cortex.bodies import shapes
from cortex_supervisor.cortex.bodies.shapes import list_of, optional, record, text
from cortex_supervisor.cortex.memories import WHITE_SPACE, Entry, as_f32, as_tag
from cortex_supervisor.cortex.numbers import as_cortex_prints
from cortex_supervisor.cortex.requests import exact_json

DIMENSIONS = 64
"""Of the embedding that Cortex makes of a query's text. A memory's counts only if it is as long."""

_ROUNDING = 1e-12
_FILTERS = {"text": optional(text), "tags": list_of(text), "entry_type": optional(text)}
_BOUNDS = {"min_importance": optional(shapes.number), "limit": optional(shapes.count)}
QUERY = record(_FILTERS | _BOUNDS, text=None, tags=(), entry_type=None, min_importance=None, limit=None)

_as_cortex_writes = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def recall(ranking: "Ranking", candidates: Iterable[tuple[float, Entry]], most_bytes: float = math.inf) -> bytes:
    """The body of the answer. Raises OverflowError as soon as it is past `most_bytes`.

    Each memory comes after the highest relevance that it, or any later one, can have.
    """
    best: list[tuple[float, bytes]] = []  # Encoded at once, since a memory takes ten times as much as objects.
    size, limit = 0, ranking.limit
    for at_most, entry in candidates if limit else ():
        if len(best) == limit and at_most <= best[0][0] + _ROUNDING:
            break
        if not ranking.admits(entry):
            continue
        relevance = ranking.relevance(entry)
        if len(best) < limit or relevance > best[0][0]:
            heapq.heappush(best, (relevance, result := _as_cortex_writes(_result(entry, relevance)).encode()))
            size += len(result) - (len(heapq.heappop(best)[1]) if len(best) > limit else 0)
            if size > most_bytes:
                raise OverflowError
    return b"[%b]" % b",".join([result for _, result in sorted(best, reverse=True)])


class Ranking:
    """A type overrides the text and the tags, and a text overrides the tags. Only types and tags filter."""

    def __init__(self, query: Mapping[str, Any], now: float) -> None:
        self.now = now
        self.limit = math.inf if query["limit"] is None else query["limit"]
        self.entry_type = query["entry_type"]
        by_tags = self.entry_type is None and query["text"] is None
        self.tags = list(map(as_tag, query["tags"])) if by_tags else []
        self.text = None if self.entry_type is not None or self.tags else (query["text"] or "").lower()
        self._embedding = _embed(self.text or "")
        self.least = -math.inf if query["min_importance"] is None else _narrowed(query["min_importance"])

    def admits(self, entry: Entry) -> bool:
        return (
            self.entry_type in (None, entry["entry_type"])
            and _importance(entry) >= self.least
            and (not self.tags or any(tag in entry["tags"] for tag in self.tags))
        )

    def relevance(self, entry: Entry) -> float:
        metadata = entry["metadata"]
        hours = max(0, int(self.now - metadata["created_at"] / 1e6)) / 3600
        score: float = 0.3 * metadata["attention"] + 0.2 * _importance(entry) + 0.2 / (1 + hours)
        if self.tags:
            score += 0.15 * sum(tag in entry["tags"] for tag in self.tags) / len(self.tags)
        if self.text and len(entry.get("embedding") or ()) == DIMENSIONS:
            score += 0.15 * _cosine(self._embedding, entry["embedding"])
        if self.text is not None and (
            self.text in entry["entry_type"].lower() or self.text in _as_text(entry["data"]).lower()
        ):
            score += 0.2
        return min(score, 1.0)


def _as_text(data: object) -> str:
    text = _as_cortex_writes(data)
    return exact_json(json.loads(text), as_cortex_prints) if "e-0" in text else text


def _embed(words: str) -> list[float]:
    """Each word's hash fills the first half."""
    columns = zip(*(blake3(word.encode()).digest() for word in re.findall(f"[^{WHITE_SPACE}]+", words)), strict=True)
    return [sum(column) / 255 - 0.5 * len(column) for column in columns]


def _cosine(start: Sequence[float], whole: Sequence[float]) -> float:
    lengths = math.hypot(*start) * math.hypot(*whole)
    return sum(a * b for a, b in zip(start, whole, strict=False)) / lengths if lengths else 0.0


def _narrowed(number: float) -> float:
    narrow = as_f32(number)
    return math.copysign(math.inf, number) if narrow is None else narrow


def _importance(entry: Entry) -> float:
    importance = entry["metadata"]["importance"]
    return math.inf if importance is None else float(importance)


def _result(entry: Entry, relevance: float) -> Entry:
    metadata = entry["metadata"]
    return {key: entry[key] for key in ("id", "entry_type", "data", "tags")} | {
        "importance": metadata["importance"],
        "relevance": as_f32(relevance),
        "source": "ShortTerm",
        "created_at": str(metadata["created_at"]),
        "last_accessed": str(metadata["last_accessed"]),
        "access_count": metadata["access_count"],
    }
