"""A small program that behaves like Cortex 0.9.1, losses included, for the demo.

Run it with `python -m cortex_supervisor.standin` and Cortex's flags, or write a launcher with `install`. It checks no
proof and no token, reads one pattern of a SPARQL query, and keeps its graph in a format of its own.
"""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path


def install(path: Path, program: Sequence[str] = ("-m", __name__), env: Mapping[str, str] = {}) -> Path:
    """Writes a launcher that can serve as `binaryPath`. It becomes the server, so the two have one PID."""
    exports = (f"export {shlex.quote(f'{name}={value}')}" for name, value in env.items())
    command = f'exec {shlex.join([sys.executable, "-P", *program])} "$@"'
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["#!/bin/sh", *exports, command, ""]))
    path.chmod(0o755)
    return path
