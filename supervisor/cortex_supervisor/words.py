"""Numbers and output in a person's words."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

STACK_FRAME = re.compile(r"\s+(\d+: |at \S)|stack backtrace:|note: (run with|Some details are omitted)")
"""A line of the backtrace that follows a Rust panic."""
_LAST_LINES = 12
_LONGEST_LINE = 300


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def mebibytes(size: int) -> str:
    return f"{size / 1024**2:,.1f} MiB"


def describe_archive(archive: Mapping[str, Any]) -> str:
    held = map(counted, (archive["triples"], archive["memories"], archive["proofs"]), ("triple", "memory", "proof"))
    return ", ".join([archive["state"], *held, mebibytes(archive["bytes"])])


def last_words(output: Sequence[str]) -> list[str]:
    """The lines of a dead Cortex's output that tell why: from its first panic if it had one, or else the last."""
    lines = [line[:_LONGEST_LINE] for line in output if not STACK_FRAME.match(line)]
    panic = next((number for number, line in enumerate(lines) if "panicked at" in line), len(lines))
    return lines[max(0, min(panic, len(lines) - _LAST_LINES)) :][:_LAST_LINES]


def crash_behind(status: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Cortex's last exit, if that is why it is not running now."""
    cortex, turns = status["cortex"], ("crash", "recovery", "restart", "daemon", "update")
    latest = next((each["kind"] for each in reversed(status["incidents"]) if each.get("kind") in turns), "crash")
    if cortex["lastExit"] and cortex["state"] in ("starting", "backoff", "failed") and latest == "crash":
        return {**cortex["lastExit"], "output": last_words(cortex["lastExit"]["output"])}
    return None


def exact_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else duration(seconds)


def duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
