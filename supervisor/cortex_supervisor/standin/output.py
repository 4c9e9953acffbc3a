"""The log, and last words."""

import contextlib
import os
from datetime import UTC, datetime
from typing import NoReturn

STDOUT, STDERR = 1, 2


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def write(descriptor: int, data: bytes) -> None:
    """Blocks the whole server while the pipe is full, as Cortex's log does."""
    rest = memoryview(data)
    with contextlib.suppress(BrokenPipeError):
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def log(message: str, level: str = "INFO") -> None:
    write(STDOUT, os.fsencode(f"{now().replace('+00:00', 'Z')} {level:>5} aingle_cortex: {message}\n"))


def die(code: int, message: str) -> NoReturn:
    write(STDERR, os.fsencode(message + "\n"))
    os._exit(code)
