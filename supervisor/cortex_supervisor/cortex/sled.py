"""The folders in which Cortex keeps its graph and its proofs. Everything here blocks."""

import fcntl
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cortex_supervisor.files import sync

_STORE_FAULT = re.compile(r"GraphError\(|Failed to enable persistent DAG|panicked at \S*/sled-")
_PROOF_FAULT = re.compile(r"Failed to open Sled ProofStore")
_NOT_THE_DATA = re.compile(
    r"could not acquire lock|Permission denied|not permitted|No space left|[Qq]uota exceeded|Read-only file system"
    r"|Too many open files|File too large|[Cc]annot allocate|memory allocation|Input/output error|schema version"
)


class Syncer:
    """Sled puts large values in files that it never syncs, so a flush alone does not survive a power cut."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self.forget()

    def forget(self) -> None:
        """The next Cortex may have another store, which uses the same names."""
        self._seen: set[str] = set()
        self._synced: set[str] = set()

    def sync(self) -> None:
        """Call it after a flush. A file may be half written when it is first seen, so each is synced twice."""
        blobs = self._store / "blobs"
        with suppress(FileNotFoundError):
            names = set(os.listdir(blobs))  # noqa: PTH208 (there can be thousands)
            for path in (*(blobs / name for name in names - self._synced), *self._store.iterdir(), self._store):
                with suppress(FileNotFoundError):  # Sled has removed it meanwhile.
                    sync(path)
            self._seen, self._synced = names, names & self._seen
            sync(self._store.parent)


def lock_file(store: Path) -> Path:
    return store / "db"


def is_in_use(store: Path) -> bool:
    """Whether a running Cortex has this store open."""
    try:
        with lock_file(store).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def blames_a_store(output: Iterable[str]) -> bool:
    """Whether Cortex's last words put its failure to start down to what is in its files. A panic names no store."""
    text = "\n".join(output)
    return bool(_STORE_FAULT.search(text)) and not _NOT_THE_DATA.search(text)


def has_bad_page(problem: str) -> bool:
    return "Read corrupted data" in problem


def blames_proofs(output: Iterable[str]) -> bool:
    """It starts all the same, and keeps proofs in memory only."""
    return any(_PROOF_FAULT.search(line) and not _NOT_THE_DATA.search(line) for line in output)
