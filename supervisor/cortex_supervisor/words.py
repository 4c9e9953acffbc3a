"""Numbers in a person's words."""

from collections.abc import Mapping
from typing import Any


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def mebibytes(size: int) -> str:
    return f"{size / 1024**2:,.1f} MiB"


def describe_archive(archive: Mapping[str, Any]) -> str:
    held = map(counted, (archive["triples"], archive["memories"], archive["proofs"]), ("triple", "memory", "proof"))
    return ", ".join([archive["state"], *held, mebibytes(archive["bytes"])])


def duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
