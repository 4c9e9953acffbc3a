"""A backup: a copy of the archive, in gzip. SQLite has no checksum that would show a changed byte, and gzip has."""

import errno
import gzip
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from io import BufferedIOBase, BufferedReader
from pathlib import Path

from cortex_supervisor import sqlite
from cortex_supervisor.archive.file import read_facts
from cortex_supervisor.archive.formats import FORMATS
from cortex_supervisor.backup.records import Records, reading
from cortex_supervisor.backup.scratch import replacing_alone, scratch
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout

GZIP_FAULTS = (EOFError, gzip.BadGzipFile, zlib.error)
SQLITE_MAGIC = b"SQLite format 3\0"

_CHUNK = 1024 * 1024

Progress = Callable[[int, int], None]
"""Told how much is done, of how much."""


class _Unusable(Exception):
    pass


def unzipped(stream: BufferedReader) -> BufferedIOBase:
    return gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream


def write(layout: Layout, destination: Path, progress: Progress) -> dict[str, int]:
    """Whole or not at all. Says how many entries of each kind it holds, and how many are `notRestorable`."""
    try:
        with replacing_alone(destination, layout) as draft, scratch(layout) as folder:
            with reading(layout.archive) as archive:
                archive.copy_to(copy := folder / "archive.sqlite")
            with _checked(copy) as records:
                counts = records.count() | {"notRestorable": sum(records.count_not_restorable().values())}
            size = copy.stat().st_size
            with copy.open("rb") as source, draft.open("wb") as target, gzip.GzipFile("", "wb", 1, target) as packed:
                while chunk := source.read(_CHUNK):
                    packed.write(chunk)
                    progress(source.tell(), 2 * size)
            with copy.open("rb") as source, gzip.open(draft) as packed:
                while (chunk := source.read(_CHUNK)) == packed.read(_CHUNK) and chunk:
                    progress(size + source.tell(), 2 * size)
                if packed.tell() != size or chunk:
                    raise _Unusable("it did not read back as it was written")
    except (_Unusable, *GZIP_FAULTS) as error:
        raise SupervisorError(f"cannot make the backup {destination}: the copy failed its check ({error}).") from error
    except OSError as error:
        raise SupervisorError(
            f"cannot make the backup {destination}: {error.strerror}. "
            f"Check that folder, its permissions, and the free space there and in {layout.data}."
        ) from error
    return counts


@contextmanager
def opened(path: Path, folder: Path) -> Iterator[Records]:
    """A backup, or a plain copy of the archive. It is unpacked into `folder`, and never touched itself."""
    copy = folder / "backup.sqlite"
    try:
        with path.open("rb") as stream, unzipped(stream) as source, copy.open("wb") as target:
            if not (magic := source.read(len(SQLITE_MAGIC))):
                raise _Unusable("it is empty")
            if magic != SQLITE_MAGIC:
                raise _Unusable("it is not a backup or a copy of the archive. If it is an export, use `import`")
            target.write(magic)
            shutil.copyfileobj(source, target)
        if (log := sqlite.log_of(path)).exists():
            if sqlite.has_unusable_log(path):
                raise _Unusable(f"its log {log.name} is damaged")
            shutil.copyfile(log, sqlite.log_of(copy))
    except GZIP_FAULTS as error:
        raise _refusal(path, f"it is cut short or damaged ({error})") from error
    except OSError as error:
        where = f" in {folder.parent}, where it is unpacked" if error.errno == errno.ENOSPC else ""
        raise _refusal(path, f"{error.strerror}{where}") from error
    except _Unusable as error:
        raise _refusal(path, error) from error
    try:
        with _checked(copy) as records:
            yield records
    except _Unusable as error:
        raise _refusal(path, error) from error


def _refusal(path: Path, why: object) -> SupervisorError:
    return SupervisorError(f"cannot restore from {path}: {why}. Nothing has changed.")


@contextmanager
def _checked(copy: Path) -> Iterator[Records]:
    try:
        with closing(sqlite3.connect(copy)) as database:
            database.execute("PRAGMA journal_mode = DELETE")  # Folds its log in.
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            version = sqlite.version_of(database)
            if "facts" in tables and version > len(FORMATS):
                raise _Unusable(f"a newer cortex-supervisor wrote it (format {version}), so use that release")
            if not tables >= {"facts", "entries", "history_begins"}:
                raise _Unusable("it is a database, but not a copy of the archive")
            (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok" or copy.stat().st_size < sqlite.size_of(database):
                raise _Unusable("it is cut short or damaged")
            read_facts(database)
            database.executescript("".join(FORMATS[version:]))
    except (sqlite3.DatabaseError, ValueError) as error:
        raise _Unusable(f"it is cut short or damaged ({error})") from error
    with reading(copy) as records:
        if not records.is_filled:
            raise _Unusable("it was copied before the archive held everything")
        yield records
