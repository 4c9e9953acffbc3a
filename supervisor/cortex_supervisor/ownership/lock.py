"""`.cortex.lock`, by the rules that Mayros follows, and the guard that keeps supervisors apart."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import filelock
import psutil
import structlog

from cortex_supervisor.errors import AlreadyRunning, ConfigurationError
from cortex_supervisor.files import identity, read_record, real
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership import presence
from cortex_supervisor.ownership.account import create_as_owner
from cortex_supervisor.ownership.children import cortexes_among
from cortex_supervisor.ownership.processes import is_alive, name_of, started_at

log = structlog.get_logger()

GRACE_SECONDS = 2.0
"""Mayros creates the file and then writes its PID, so one with no PID may be about to get one."""
_CLOCK_SLACK = 0.1
_COARSE_CLOCK_SLACK = 2.1  # FAT keeps a file's time in steps of two seconds.
_GUARD_PATIENCE = 1.0  # Long enough for a `queue` command that is working without a daemon.


@contextmanager
def sole_supervisor(layout: Layout, inherited: int | None = None) -> Iterator[int]:
    """Yields the guard's descriptor. `inherited` is that of the release before us, so that it is never let go."""
    with ExitStack() as stack:
        if inherited is not None:
            os.set_inheritable(inherited, False)
            stack.callback(os.close, inherited)
        try:
            create_as_owner(layout)
            guard = inherited
            if guard is None or identity(guard) != identity(layout.guard):
                guard = stack.enter_context(layout.guard.open("ab")).fileno()
        except OSError as error:
            raise _unusable(layout, str(error.strerror)) from error
        deadline = time.monotonic() + _GUARD_PATIENCE
        while not _try_to_guard(layout, guard):
            if time.monotonic() >= deadline:
                pid = (read_record(layout.contact) or presence.lost_contact(layout) or {}).get("pid")
                raise AlreadyRunning(
                    f"cannot start: another supervisor{f' (PID {pid})' if pid else ''} has {layout.data}. "
                    "Use that one, stop it with `cortex-supervisor stop`, or set another cortex.dataDir."
                )
            time.sleep(0.05)
        stack.callback(filelock.unlock_descriptor, guard)
        with suppress(OSError):
            layout.contact.unlink()  # It is a dead daemon's, or came with a copy of the folder.
        yield guard


def _try_to_guard(layout: Layout, guard: int) -> bool:
    if presence.holder(layout, deleted=True):
        return False
    try:
        return filelock.lock_descriptor(guard, blocking=False)
    except OSError as error:
        raise _unusable(layout, f"its file system has no locks ({error.strerror}), which Cortex needs too") from error


def _unusable(layout: Layout, why: str) -> ConfigurationError:
    return ConfigurationError(
        f"cannot use the data folder {layout.data}: {why}. Mend that, or set another cortex.dataDir."
    )


class Reading(NamedTuple):
    holder: str | None
    """The live process, other than ours, that holds it."""
    stale_because: str | None = None


class Lock:
    """Use it only inside `sole_supervisor`, except to read it."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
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
                if started_at(process) > written + (_COARSE_CLOCK_SLACK if written.is_integer() else _CLOCK_SLACK):
                    return Reading(None, f"PID {pid} now belongs to a process that started after it was written")
                if (folders := self._folders_of(process)) and real(self._layout.data) not in folders:
                    return Reading(None, f"it came with a copy of {folders[0]}, which PID {pid} serves")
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
        try:
            self._create()
        except FileExistsError:
            return self.read().holder or "a process that has just taken it"
        self._held = True
        return None

    def release(self) -> None:
        with suppress(OSError):
            if self._held and self._pid() == os.getpid():
                self._path.unlink()
        self._held = False

    def _create(self) -> None:
        draft = self._path.with_name(f"{self._path.name}.draft")
        draft.write_text(str(os.getpid()))
        try:
            # By a hard link, so that it is never seen empty: Mayros would take that for stale.
            self._path.hardlink_to(draft)
        except OSError:  # Where there are no hard links, it is made as Mayros makes it.
            with self._path.open("x") as file:
                file.write(str(os.getpid()))
        finally:
            draft.unlink()

    def _folders_of(self, holder: psutil.Process) -> list[Path]:
        """The data folders that it can be seen to serve: as a supervisor, or by a Cortex that it runs."""
        running = cortexes_among([holder, *holder.children()])
        return [*presence.folders_guarded_by(holder.pid, self._layout), *(cortex.folder for cortex in running)]

    def _pid(self) -> int | None:
        with self._path.open("rb") as file:
            digits = re.fullmatch(rb"\s*([1-9][0-9]{0,8})\s*", file.read(64))
        return int(digits[1]) if digits else None
