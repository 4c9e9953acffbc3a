"""Which process has a data folder. Its files cannot say, since they may have been copied, moved or deleted.

The kernel can: a supervisor locks the guard, and keeps that and its contact file open. Only Linux shows what a process
has open once the name is gone. Commands import this, so it uses the standard library alone.
"""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cortex_supervisor.files import identity, read_record, real
from cortex_supervisor.layout import Layout

_PROCESSES = Path("/proc")


def is_guarded(layout: Layout) -> bool:
    """Raises PermissionError where this user cannot tell."""
    try:
        with layout.guard.open("rb") as guard:
            fcntl.flock(guard, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(guard, fcntl.LOCK_UN)  # Closing is not enough if another thread has forked meanwhile.
    except PermissionError:
        raise
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def folders_guarded_by(pid: int, layout: Layout) -> list[Path]:
    return [path.parent for _, path in _open_files(pid, layout.guard.name)]


def is_copied(layout: Layout, contact: Mapping[str, Any]) -> bool:
    """Whether this record of a live daemon came with a copy of its folder."""
    return tuple(contact.get("folder", ())) != identity(layout.data)


def holder(layout: Layout, *, deleted: bool = False) -> int | None:
    """Another process that has this folder's guard open. With `deleted`, only if the file is no longer there."""
    for pid in _supervisors():
        for descriptor, path in _open_files(pid, layout.guard.name):
            if path.parent == real(layout.data) and not (deleted and identity(descriptor) in (None, identity(path))):
                return pid
    return None


def lost_contact(layout: Layout) -> dict[str, Any] | None:
    """The contact record of a daemon that was started on this path, wherever that file is now."""
    for pid in _supervisors():
        for descriptor, _ in _open_files(pid, layout.contact.name):
            record = read_record(descriptor) or {}
            if record.get("pid") == pid and record.get("dataDir") == str(real(layout.data)):
                return record
    return None


def _supervisors() -> Iterator[int]:
    """Only this user's unless that is root, and none in a container, where the same path is another folder."""
    for process in _PROCESSES.glob("[0-9]*"):
        with suppress(OSError):
            if (
                (pid := int(process.name)) != os.getpid()
                and os.geteuid() in (0, process.stat().st_uid)
                and b"supervisor" in (process / "cmdline").read_bytes()
                and (process / "ns/net").readlink() == (_PROCESSES / "self/ns/net").readlink()
            ):
                yield pid


def _open_files(pid: int, name: str) -> Iterator[tuple[Path, Path]]:
    """For each file of that name: a path by which it can still be read, and the path that it last had."""
    with suppress(OSError):
        for descriptor in (_PROCESSES / str(pid) / "fd").iterdir():
            with suppress(OSError):
                path = Path(str(descriptor.readlink()).removesuffix(" (deleted)"))
                if path.name == name:
                    yield descriptor, path
