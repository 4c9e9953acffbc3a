"""Our own daemon, with default settings, in a home of its own."""

import json
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from benchmarks import BenchError, peers, upstreams
from benchmarks.client import ask
from benchmarks.processes import environment, free_port, scratch, serving, wait_for

Upstream = Literal["cortex", "nginx", "none"]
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

    def wait_for_archive(self) -> None:
        wait_for(lambda: self.status()["archive"]["state"] == "ready", "the archive to be ready", 600)

    def run(self, name: str, *arguments: str | Path) -> None:
        command = [*self.command(name), *arguments]
        done = subprocess.run(command, env=environment(self.home), capture_output=True, text=True, timeout=900)
        if done.returncode:
            raise BenchError(f"`{name}` exited with {done.returncode}: {done.stderr}")

    def install_cortex(self) -> None:
        _binary(self.home).symlink_to(peers.find("cortex"))

    def command(self, name: str) -> list[str | Path]:
        return _command(name, self.home)


@contextmanager
def daemon(upstream: Upstream, stored: int = 0, settings: Mapping[str, object] | None = None) -> Iterator[Daemon]:
    """With a filled archive, unless it has never had a Cortex. `settings` go in the `supervisor` block."""
    with scratch() as home:
        if stored:
            shutil.copytree(archived(stored), home / "data")
        with started(home, upstream, settings) as ours:
            ours.wait_for_state("absent" if upstream == "none" else "running")
            if upstream != "none":
                ours.wait_for_archive()
            yield ours


@contextmanager
def started(
    home: Path, upstream: Upstream, settings: Mapping[str, object] | None = None, script: Path | None = None
) -> Iterator[Daemon]:
    """On whatever `home` has in `data`. The block begins once the daemon listens. `script` replaces our command."""
    port = _install(home, upstream, settings)
    command = _command("run", home)
    with serving([sys.executable, script, *command[1:]] if script else command, port, home) as server:
        yield Daemon(port, server.pid, home)


def archived(stored: int) -> Path:
    """A data folder with that many triples, as a daemon leaves it at a clean stop."""
    return Path(_archived(stored).name) / "data"


@cache
def _archived(stored: int) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(dir=peers.CACHE, prefix="archived-")
    home = upstreams.fill(Path(folder.name) / "data", stored).parent
    ours = Daemon(_install(home, "cortex", None), 0, home)
    try:
        ours.run("ensure")
        ours.wait_for_archive()
    finally:
        ours.run("stop")
    return folder


def _install(home: Path, upstream: Upstream, settings: Mapping[str, object] | None) -> int:
    port, upstream_port = free_port(), free_port()
    _binary(home).unlink(missing_ok=True)  # From an earlier start.
    if upstream == "nginx":
        _binary(home).symlink_to(upstreams.nginx_as_cortex(home, upstream_port))
    elif upstream == "cortex":
        _binary(home).symlink_to(peers.find("cortex"))
    fixed = {"upstreamPort": upstream_port} if upstream == "nginx" else {}  # It does not read Cortex's flags.
    if not fixed:
        socket.create_server(("127.0.0.1", 19092)).close()  # The daemon would attach to a Cortex that runs there.
    document = {
        "cortex": {"port": port, "dataDir": str(home / "data"), "binaryPath": str(_binary(home))},
        "supervisor": {**fixed, "sparePort": free_port(), **(settings or {})},
    }
    (home / "settings.json5").write_text(json.dumps(document))
    return port


def _binary(home: Path) -> Path:
    return home / "aingle-cortex"


def _command(name: str, home: Path) -> list[str | Path]:
    return [_COMMAND, name, "--config", home / "settings.json5"]
