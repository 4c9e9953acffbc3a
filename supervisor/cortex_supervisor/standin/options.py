"""Cortex's flags, read as forgivingly as it reads them."""

import sys
from pathlib import Path
from typing import NamedTuple

VERSION = "0.9.1"
_SHORT = {"-h": "--host", "-p": "--port"}


class Options(NamedTuple):
    host: str
    port: int
    database: Path | None
    flush_seconds: int


def parse_flags(arguments: list[str]) -> Options:
    """With no --db nothing is saved: the default folder belongs to the real Cortex."""
    given = {"--host": "127.0.0.1", "--port": "", "--db": ":memory:", "--flush-interval": ""}
    words = iter(arguments)
    for word in words:
        flag = _SHORT.get(word, word)
        if flag in given:
            given[flag] = next(words, given[flag])
        elif flag == "--memory":
            given["--db"] = ":memory:"
    port, database, interval = given["--port"], given["--db"], given["--flush-interval"]
    return Options(
        host=given["--host"],
        port=int(port) if port.isdecimal() and int(port) < 65536 else 19090,
        database=None if database == ":memory:" else Path(database),
        flush_seconds=int(interval) if interval.isdecimal() else 300,
    )


def tell_version() -> bool:
    """If that is what it was asked for."""
    if is_asked := bool({"--version", "-V"} & set(sys.argv)):
        print(f"AIngle Cortex v{VERSION}\nThis is the stand-in from cortex-supervisor, not the real server.")
    return is_asked
