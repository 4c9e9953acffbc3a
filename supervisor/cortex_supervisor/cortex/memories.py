"""A memory as Cortex keeps it."""

import struct
from collections.abc import Mapping
from typing import Any

from cortex_supervisor.cortex.bodies.hazards import F32_OVERFLOW
from cortex_supervisor.cortex.messages import as_json

DEFAULT_MAX_ENTRIES = 500
DEFAULT_MAX_BYTES = 1024 * 1024
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""As Cortex knows it. Python's has four control characters more."""
_ENTRY_OVERHEAD = 192

Entry = dict[str, Any]


def snapshot_entry(given: Mapping[str, Any], created_at: float) -> Entry:
    """All but the id. `given` is a body as `bodies.MEMORY` reads it."""
    microseconds = round(created_at * 1e6)
    metadata = {
        "created_at": microseconds,
        "last_accessed": microseconds,
        "access_count": 0,
        "importance": as_f32(given["importance"]),
        "attention": 1.0,
        "consolidated": False,
        "source": "unknown",
    }
    tags = list(map(as_tag, given["tags"]))
    embedding = given["embedding"] and [as_f32(value) for value in given["embedding"]]
    return {
        "entry_type": given["entry_type"],
        "data": given["data"],
        "metadata": metadata,
        "tags": tags,
        "embedding": embedding,
    }


def as_tag(text: str) -> str:
    return text.lower().strip(WHITE_SPACE)


def as_request(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The body of a `remember` that makes this entry again."""
    given = {name: entry.get(name) for name in ("entry_type", "data", "tags")}
    return given | {"importance": entry["metadata"]["importance"], "embedding": entry.get("embedding")}


def size_of(entry: Mapping[str, Any]) -> int:
    """What it counts towards the limit on bytes."""
    texts = [entry["entry_type"], *entry["tags"], as_json(entry["data"])]
    return _ENTRY_OVERHEAD + len("".join(texts).encode(errors="replace")) + 4 * len(entry.get("embedding") or ())


def most_size_of(entries: int, json_bytes: int) -> int:
    """A bound on `size_of` for entries of which only the text is known. A float is 4 bytes, and 2 or more as text."""
    return _ENTRY_OVERHEAD * entries + 2 * json_bytes


def as_f32(value: float) -> float | None:
    """The shortest decimal for the nearest 32-bit float. Infinity is written as null."""
    if abs(value) >= F32_OVERFLOW:
        return None
    bits = struct.pack("f", value)
    (exact,) = struct.unpack("f", bits)
    candidates = (float(f"{exact:.{digits}g}") for digits in range(6, 10))
    return next(short for short in candidates if abs(short) < F32_OVERFLOW and struct.pack("f", short) == bits)
