"""A triple, with the id that Cortex gives it and the form in which Cortex shows it."""

import struct
from typing import NamedTuple

from blake3 import blake3

Value = str | int | float | bool | dict[str, str]


class Triple(NamedTuple):
    """Compare triples by `id()`: Python holds 1, 1.0 and True equal, and Cortex does not."""

    subject: str
    predicate: str
    object: Value

    def id(self) -> str:
        return blake3(b"\x00" + _sized(self.subject) + self.predicate.encode() + _encoded(self.object)).hexdigest()

    def echo(self, created_at: str, *, in_batch: bool = False) -> "Echo":
        """The triple as an answer shows it. Only the answer to a batch leaves a node's name without brackets."""
        shown = self.object
        if isinstance(shown, dict) and not in_batch:
            shown = {"node": f"<{shown['node']}>"}
        return {
            "id": self.id(),
            "subject": f"<{self.subject}>",
            "predicate": f"<{self.predicate}>",
            "object": shown,
            "created_at": created_at,
        }


# Named out here because inside the class, `object` is the field.
Echo = dict[str, object]


def bare(name: str) -> str:
    """A name as it was stored, from the form in which Cortex shows it."""
    return name[1:-1] if name.startswith("<") and name.endswith(">") else name


def _encoded(value: Value) -> bytes:
    """Cortex hashes the bincode form of a value: the number of its variant, then its content."""
    if isinstance(value, str):
        return b"\x01" + _sized(value)
    if isinstance(value, dict):
        return b"\x00\x00" + _sized(value["node"])
    if isinstance(value, bool):
        return b"\x04\x01" if value else b"\x04\x00"
    if isinstance(value, int):
        return b"\x02" + _varint(2 * value if value >= 0 else -2 * value - 1)
    return b"\x03" + struct.pack("<d", value)


def _sized(text: str) -> bytes:
    encoded = text.encode()
    return _varint(len(encoded)) + encoded


def _varint(number: int) -> bytes:
    if number < 251:
        return number.to_bytes()
    if number < 1 << 16:
        return struct.pack("<BH", 251, number)
    if number < 1 << 32:
        return struct.pack("<BI", 252, number)
    return struct.pack("<BQ", 253, number)
