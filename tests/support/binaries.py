"""The real Cortex binaries, and a Cortex that runs with no supervisor."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.net import Http, free_port, wait_until

# Read at import, before any test points HOME at a temporary folder.
_CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_CORTEX_CACHE = Path(os.environ.get("CORTEX_CACHE") or _CACHE_HOME / "cortex-supervisor" / "cortex")


def real_cortex(version="0.9.1"):
    binary = _CORTEX_CACHE / version / "bin" / "aingle-cortex"
    if not binary.exists():
        pytest.skip(f"Cortex {version} is not built: run make cortex")
    return binary


class BareCortex:
    """The real binary or the stand-in on a data folder. It can be started again after it has ended."""

    def __init__(self, binary, data_dir, *, port=None, args=(), env=None):
        self.data_dir = Path(data_dir)
        self.port = port or free_port()
        self.http = Http.roaming(self.port)
        self.process = None
        database = self.data_dir / "graph.sled"
        self._command = [binary, "--host", "127.0.0.1", "--port", str(self.port), "--db", database, *args]
        self._env = {**os.environ, "NO_COLOR": "1", "RUST_LOG": "aingle_cortex=info", **(env or {})}
        self._log = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self.process.pid

    @property
    def output(self):
        """Stdout and stderr of the latest run."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def spawn(self):
        """Starts the process without waiting for it to serve."""
        self.data_dir.mkdir(parents=True, exist_ok=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (read after the process has ended)
        self.process = subprocess.Popen(
            self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log
        )
        return self

    def start(self):
        self.spawn()
        try:
            wait_until(self._serves, what="Cortex to answer")
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def terminate(self):
        """Sends SIGTERM and returns the exit code."""
        self.process.terminate()
        return self.process.wait(timeout=20)

    def _serves(self):
        assert self.process.poll() is None, f"Cortex exited with {self.process.returncode}:\n{self.output}"
        try:
            return self.http.get("/api/v1/memory/stats")
        except ConnectionError:
            return None
