"""Our own daemon, with default settings, in a home of its own."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks import peers, upstreams
from benchmarks.client import ask
from benchmarks.processes import free_port, scratch, serving, wait_for

_COMMAND = Path(sys.executable).with_name("cortex-supervisor")


@dataclass
class Daemon:
    port: int
    pid: int
    home: Path

    def status(self) -> Any:
        return ask(self.port, "/_supervisor/status")

    def cortex_pid(self) -> int:
        return int(self.status()["cortex"]["pid"])

    def wait_for_state(self, state: str) -> None:
        wait_for(lambda: self.status()["cortex"]["state"] == state, f"the state {state}")

    def install_cortex(self) -> None:
        _binary(self.home).symlink_to(peers.find("cortex"))

    def command(self, name: str) -> list[str | Path]:
        return _command(name, self.home)


@contextmanager
def daemon(
    upstream: Literal["cortex", "nginx", "none"], stored: int = 0, settings: Mapping[str, object] | None = None
) -> Iterator[Daemon]:
    """`settings` go in the `supervisor` block."""
    port, upstream_port = free_port(), free_port()
    with scratch() as home:
        data = upstreams.fill(home / "data", stored)
        if upstream == "nginx":
            _binary(home).symlink_to(upstreams.nginx_as_cortex(home, upstream_port))
        elif upstream == "cortex":
            _binary(home).symlink_to(peers.find("cortex"))
        document = {
            "cortex": {"port": port, "dataDir": str(data), "binaryPath": str(_binary(home))},
            "supervisor": {"upstreamPort": upstream_port, "sparePort": free_port(), **(settings or {})},
        }
        (home / "settings.json5").write_text(json.dumps(document))
        with serving(_command("run", home), port, home) as server:
            started = Daemon(port, server.pid, home)
            started.wait_for_state("absent" if upstream == "none" else "running")
            yield started


def _binary(home: Path) -> Path:
    return home / "aingle-cortex"


def _command(name: str, home: Path) -> list[str | Path]:
    return [_COMMAND, name, "--config", home / "settings.json5"]
