"""Memories that Cortex accepts and saves but cannot read back. One of them costs every memory at the next start."""

from typing import Any

from cortex_supervisor.cortex.bodies.shapes import MAX_DEPTH

# Halfway from the largest 32-bit float to 2^128. From here on a value rounds to infinity, which is saved as null.
F32_OVERFLOW = 2.0**128 - 2.0**103
# In the snapshot, `data` lies inside the document, its list of entries, and the entry.
MAX_DATA_DEPTH = MAX_DEPTH - 3

# To serde_json, an object that starts with this key stands for the JSON text in that key's value.
RAW_KEY = "$serde_json::private::RawValue"

_CONSEQUENCE = "so Cortex could not load its saved memories again"


def find_hazard(memory: dict[str, Any]) -> str | None:
    for field, values in (("importance", [memory["importance"]]), ("embedding", memory["embedding"])):
        if values and max(map(abs, values)) >= F32_OVERFLOW:
            return f"{field} has a number beyond the range of a 32-bit float (about 3.4e38), {_CONSEQUENCE}"
    problem = _problem_in(memory["data"], 0)
    return f"data {problem}, {_CONSEQUENCE}" if problem else None


def _problem_in(value: object, depth: int) -> str | None:
    if not isinstance(value, list | dict):
        return None
    if depth >= MAX_DATA_DEPTH:
        return f"is nested more than {MAX_DATA_DEPTH} levels deep"
    # Keys are saved in sorted order, which can move this one to the front, where it has a special meaning.
    if isinstance(value, dict) and RAW_KEY in value and RAW_KEY in (min(value), next(iter(value))):
        return f'has the reserved key "{RAW_KEY}"'
    for item in value.values() if isinstance(value, dict) else value:
        if problem := _problem_in(item, depth + 1):
            return problem
    return None
