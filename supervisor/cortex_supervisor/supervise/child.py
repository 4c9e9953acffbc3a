"""One Cortex process that we spawned: its output, its exit, and the signals that end it."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import structlog

from cortex_supervisor.ownership.processes import live_members, signal_group

log = structlog.get_logger()

KEPT_LINES = 50
LONGEST_LINE = 2000
_CHUNK = 65536
# An upgrade may remove our files, and the virtual environment's link to Python, while we run.
_LAUNCHER = (os.path.realpath(sys.executable), "-I", "-S", "-c", Path(__file__).with_name("pdeathsig.py").read_text())


@cache
def dying_with_us() -> tuple[str, ...]:
    """What to put before a command so that it gets SIGTERM if we die."""
    if sys.platform != "linux":
        return ()
    # Our own launcher takes 25 ms to start, a quarter of the silence after a crash. BusyBox has another setpriv.
    if setpriv := shutil.which("setpriv"):
        if_we_still_live = ("/bin/sh", "-c", '[ "$PPID" = "$0" ] && exec "$@"', str(os.getpid()))
        quick = (setpriv, "--pdeathsig", "TERM", *if_we_still_live)
        if subprocess.run([*quick, "/bin/sh", "-c", ":"], stderr=subprocess.DEVNULL).returncode == 0:
            return quick
    return (*_LAUNCHER, str(os.getpid()))


class Exit(NamedTuple):
    code: int | None
    signal: str | None
    description: str
    output: list[str]


class Child:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        mask: Callable[[str], str],
        entrance: Sequence[str] = (),
    ) -> None:
        """Call this on the main thread: the signal that ties the child to us follows the thread that spawned it."""
        self.output: deque[str] = deque(maxlen=KEPT_LINES)
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[Exit] = self._loop.create_future()
        self._mask = mask
        self._partial = b""
        self._asked_to_end = False
        command = [*entrance, *dying_with_us(), *command]  # A change of credentials can undo the tie, so it is last.
        self._pipe, its_end = os.pipe()
        try:
            # In a session of its own, so that Ctrl-C reaches only us and we can flush first.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=its_end,
                stderr=its_end,
                env=environment,
                start_new_session=True,
            )
        except OSError:
            os.close(self._pipe)
            raise
        finally:
            os.close(its_end)
        self.pid = self._process.pid
        os.set_blocking(self._pipe, False)
        self._loop.add_reader(self._pipe, self._read)
        # The exit is not tied to the end of the pipe, which a process left behind can hold open.
        threading.Thread(target=self._wait, name="child", daemon=True).start()

    async def end(self, kill_after: float) -> Exit:
        """SIGTERM, on which Cortex saves its memories, and SIGKILL if that takes too long."""
        if not self.exited.done() and kill_after > 0:
            self._asked_to_end = True
            signal_group(self.pid, signal.SIGTERM)
            signal_group(self.pid, signal.SIGCONT)
            await asyncio.wait([self.exited], timeout=kill_after)
        if not self.exited.done():
            signal_group(self.pid, signal.SIGKILL)
        return await asyncio.shield(self.exited)

    def _wait(self) -> None:
        status = self._process.wait()
        # A wrapper script can go before Cortex does. Left alone, that would keep the database locked; asked to end,
        # it is busy saving.
        if not self._asked_to_end:
            signal_group(self.pid, signal.SIGKILL)
        while live_members(self.pid):
            time.sleep(0.01)
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._on_exit, status)

    def _on_exit(self, status: int) -> None:
        for _ in range(16):
            if not self._read():
                break
        self._take_line(self._partial)
        self._loop.remove_reader(self._pipe)
        os.close(self._pipe)
        if status >= 0:
            self.exited.set_result(Exit(status, None, f"exited with code {status}", list(self.output)))
        else:
            name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
            self.exited.set_result(Exit(None, name, f"was killed by {name}", list(self.output)))

    def _read(self) -> bool:
        try:
            chunk = os.read(self._pipe, _CHUNK)
        except BlockingIOError:
            return False
        if not chunk:
            self._loop.remove_reader(self._pipe)
            return False
        *lines, rest = (self._partial + chunk).split(b"\n")
        # Cut well past what is kept, so that a secret at the edge is still whole when it is masked.
        self._partial = rest[: 2 * LONGEST_LINE]
        for line in lines[-2 * KEPT_LINES :]:
            self._take_line(line)
        return True

    def _take_line(self, raw: bytes) -> None:
        if line := self._mask(raw[: 2 * LONGEST_LINE].decode(errors="replace"))[:LONGEST_LINE].rstrip():
            self.output.append(line)
            log.info("cortex", line=line)
