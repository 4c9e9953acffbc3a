"""`.cortex.lock`, by the rules that Mayros follows, and the guard that keeps supervisors apart."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import filelock
import psutil
import structlog

from cortex_supervisor.errors import AlreadyRunning, ConfigurationError
from cortex_supervisor.files import read_record
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.processes import is_alive, name_of, started_at

log = structlog.get_logger()

GRACE_SECONDS = 2.0
"""Mayros creates the file and then writes its PID, so one with no PID may be about to get one."""
_CLOCK_SLACK = 0.1


@contextmanager
def sole_supervisor(layout: Layout) -> Iterator[None]:
    guard = filelock.FileLock(layout.guard)
    try:
        layout.create()
        guard.acquire(timeout=1)  # Long enough for a `queue` command that is working without a daemon.
    except filelock.Timeout:
        pid = (read_record(layout.contact) or {}).get("pid")
        raise AlreadyRunning(
            f"cannot start: another supervisor{f' (PID {pid})' if pid else ''} has {layout.data}. "
            "Use that one, stop it with `cortex-supervisor stop`, or set another cortex.dataDir."
        ) from None
    except OSError as error:
        raise ConfigurationError(
            f"cannot use the data folder {layout.data}: {error.strerror}. Mend that, or set another cortex.dataDir."
        ) from error
    try:
        yield
    finally:
        guard.release()


class Reading(NamedTuple):
    holder: str | None
    """The live process, other than ours, that holds it."""
    stale_because: str | None = None


class Lock:
    """Use it only inside `sole_supervisor`, except to read it."""

    def __init__(self, layout: Layout) -> None:
        self._path = layout.lock
        self._held = False
        self._garbled_since: float | None = None

    def read(self) -> Reading:
        try:
            written = self._path.stat().st_mtime
            pid = self._pid()
        except FileNotFoundError:
            self._garbled_since = None
            return Reading(None)
        if pid is None:
            self._garbled_since = self._garbled_since or time.monotonic()
            if max(time.time() - written, time.monotonic() - self._garbled_since) < GRACE_SECONDS:
                return Reading("a process that has not yet written its PID")
            return Reading(None, "it holds no PID")
        self._garbled_since = None
        if pid == os.getpid():
            return Reading(None, "it holds our own PID")
        with suppress(psutil.NoSuchProcess):
            if is_alive(process := psutil.Process(pid)):
                if started_at(process) > written + _CLOCK_SLACK:
                    return Reading(None, f"PID {pid} now belongs to a process that started after it was written")
                return Reading(name_of(pid))
        return Reading(None, f"PID {pid} is dead")

    def take(self) -> str | None:
        """None once it is ours, or else who holds it. While it is ours, this also puts back one that was removed."""
        with suppress(FileNotFoundError):
            if self._held and self._pid() == os.getpid():
                return None
        holder, stale_because = self.read()
        if holder:
            return holder
        if stale_because:
            log.info("reclaiming a stale lock", path=str(self._path), because=stale_because)
            self._path.unlink(missing_ok=True)
        # By a hard link, so that it is never seen empty: Mayros would take that for stale.
        draft = self._path.with_name(f"{self._path.name}.draft")
        draft.write_text(str(os.getpid()))
        try:
            self._path.hardlink_to(draft)
        except FileExistsError:
            return self.read().holder or "a process that has just taken it"
        finally:
            draft.unlink()
        self._held = True
        return None

    def release(self) -> None:
        with suppress(OSError):
            if self._held and self._pid() == os.getpid():
                self._path.unlink()
        self._held = False

    def _pid(self) -> int | None:
        with self._path.open("rb") as file:
            digits = re.fullmatch(rb"\s*([1-9][0-9]{0,8})\s*", file.read(64))
        return int(digits[1]) if digits else None
