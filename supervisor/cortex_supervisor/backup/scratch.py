"""Private room for work in progress, inside the data folder."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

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
