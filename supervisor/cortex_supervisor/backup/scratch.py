"""Private room for work in progress, inside the data folder."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from blake3 import blake3

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import replacing
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.account import create_as_owner


@contextmanager
def scratch(layout: Layout) -> Iterator[Path]:
    """Each user holds a shared lock, which dies with it. So whoever is alone may remove what killed ones left."""
    create_as_owner(layout)
    layout.scratch.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(os.close, lock := os.open(layout.scratch, os.O_RDONLY))
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for left in layout.scratch.iterdir():
                shutil.rmtree(left, ignore_errors=True)
        with suppress(OSError):  # Where a folder cannot be locked, nobody cleans up either.
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield Path(stack.enter_context(tempfile.TemporaryDirectory(dir=layout.scratch)))


@contextmanager
def replacing_alone(path: Path, layout: Layout) -> Iterator[Path]:
    """`replacing`, for work that takes long. Two writers would share one draft, and either could name it unfinished.

    The lock is not on the draft, since on an SMB share it would shut out our own writes.
    """
    with scratch(layout), ExitStack() as stack:
        (claim := layout.scratch / blake3(bytes(path)).hexdigest(8)).mkdir(exist_ok=True)
        stack.callback(os.close, lock := os.open(claim, os.O_RDONLY))
        with suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SupervisorError(f"cannot write {path}: another backup or export is writing it.") from None
        yield stack.enter_context(replacing(path))
