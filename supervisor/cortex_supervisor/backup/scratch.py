"""Private room for work in progress, inside the data folder.

Each folder is locked by the process that works in it, and a lock dies with its process. So whoever comes next can tell
which folders a kill has left, and removes them.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from blake3 import blake3
from filelock import FileLock, Timeout

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import draft_of, replacing
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.account import create_as_owner

_LOCK = ".lock"
_DRAFT = ".draft-path"


@contextmanager
def scratch(layout: Layout, name: str = "") -> Iterator[Path]:
    """Raises Timeout if a live process has the folder of that name."""
    create_as_owner(layout)
    folder, arriving = layout.scratch / (name or secrets.token_hex(8)), FileLock(layout.ours / "scratch.lock")
    with arriving:
        layout.scratch.mkdir(mode=0o700, exist_ok=True)
        for left in layout.scratch.iterdir():
            with suppress(OSError), FileLock(left / _LOCK, blocking=False):
                _remove(left)
        folder.mkdir(mode=0o700, exist_ok=True)
        (lock := FileLock(folder / _LOCK, blocking=False)).acquire()
    try:
        yield folder
    finally:
        with suppress(OSError), arriving:
            _remove(folder)
        lock.release()


@contextmanager
def replacing_alone(path: Path, layout: Layout) -> Iterator[Path]:
    """`replacing`, for work that takes long. Two writers would share one draft, and either could name it unfinished.

    The lock is not on the draft, since on an SMB share it would shut out our own writes.
    """
    try:
        with scratch(layout, blake3(bytes(path)).hexdigest(8)) as folder:
            (folder / _DRAFT).write_bytes(bytes(draft_of(path)))
            with replacing(path) as draft:
                yield draft
    except Timeout:
        raise SupervisorError(f"cannot write {path}: another backup or export is writing it.") from None


def _remove(folder: Path) -> None:
    with suppress(OSError):
        if (draft := Path(os.fsdecode((folder / _DRAFT).read_bytes()))).suffix == ".draft":
            draft.unlink()
    shutil.rmtree(folder, ignore_errors=True)
