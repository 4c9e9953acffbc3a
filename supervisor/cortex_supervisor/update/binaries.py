"""Knows which binary last ran well, keeps a copy of it, and notices when the installed file is another one.

`mayros update` replaces it without telling anybody. Every method of `Binaries` blocks on the disk.
"""

import asyncio
import filecmp
import time
from contextlib import suppress
from pathlib import Path

import structlog

from cortex_supervisor.cortex import binary
from cortex_supervisor.files import copy_file, read_record, write_record
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import in_thread

log = structlog.get_logger()

LOOK_SECONDS = 1.0
RETRY_SECONDS = 300.0


def signature(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns]


class Binaries:
    def __init__(self, layout: Layout) -> None:
        self.proven = layout.proven_binary
        self._record_path = layout.proven_record
        self._record = (read_record(layout.proven_record) or {}) if self.proven.exists() else {}
        self._next = self.proven.with_suffix(".next")
        self._next_record: dict[str, object] | None = None
        self._versions: dict[str, binary.Version | None] = {}

    def version(self, path: Path) -> binary.Version | None:
        key = f"{path} {signature(path)}"
        if key not in self._versions:
            try:
                self._versions[key] = binary.read_version(path)
            except OSError:  # No room for its output. Running Cortex matters more than knowing its version.
                return None
        return self._versions[key]

    def may_be_swapped(self, path: Path, configured: Path | None) -> bool:
        """Takes one `stat`. `mayros update` installs in the default place, wherever the old binary was."""
        record = self._record
        moved_home = configured is None and record.get("located") and path == binary.default_path()
        return bool(
            (record.get("path") == str(path) or moved_home) and signature(path) not in (None, record.get("signature"))
        )

    def is_swapped(self, path: Path, configured: Path | None) -> bool:
        if not self.may_be_swapped(path, configured):
            return False
        now = signature(path)
        with suppress(OSError):
            if filecmp.cmp(path, self.proven, shallow=False):
                self._write_record(self._record | {"path": str(path), "signature": now})
                return False
        return True

    def stage(self, source: Path, path: Path, configured: Path | None) -> None:
        """Copies what is about to run from `path`. Afterwards may be too late: the file can be swapped at any time."""
        record: dict[str, object] = {"path": str(path), "signature": signature(source), "located": configured is None}
        if source == self.proven or record in (self._record, self._next_record):
            return
        self._next_record = None
        try:
            copy_file(source, self._next, 0o700)
        except OSError as error:
            log.warning("cannot keep a copy of the binary, so a bad swap could not be undone", error=error.strerror)
        else:
            self._next_record = record

    def prove(self, path: Path) -> None:
        record, self._next_record = self._next_record, None
        if record and record["path"] == str(path):
            with suppress(OSError):
                self._next.replace(self.proven)
                self._write_record(record)

    def unstage(self) -> None:
        self._next_record = None
        self._next.unlink(missing_ok=True)

    def _write_record(self, record: dict[str, object]) -> None:
        self._record = record
        with suppress(OSError):
            write_record(self._record_path, record)


class Swaps:
    def __init__(self, current: Current, binaries: Binaries) -> None:
        self._current = current
        self._binaries = binaries
        self._tried: list[int] | None = None
        self._tried_at = 0.0

    async def is_swapped(self, path: Path) -> bool:
        configured = self._current.settings.cortex.binary_path
        binaries = self._binaries
        return binaries.may_be_swapped(path, configured) and await in_thread(binaries.is_swapped, path, configured)

    def is_due(self, path: Path) -> bool:
        """A move that could not be made is not tried again for a while, unless the file changes."""
        return self._tried != signature(path) or time.monotonic() - self._tried_at >= RETRY_SECONDS

    def trying(self, path: Path) -> None:
        self._tried, self._tried_at = signature(path), time.monotonic()

    async def next(self) -> Path:
        """Waits for a swap under the running child."""
        configured = self._current.settings.cortex.binary_path
        seen = None
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            # A new binaryPath takes effect at the next spawn.
            if configured == self._current.settings.cortex.binary_path and (path := binary.locate(configured)):
                # Only once it has stopped changing: it may be being copied.
                seen, before = signature(path), seen
                if seen == before and self.is_due(path) and await self.is_swapped(path):
                    return path
