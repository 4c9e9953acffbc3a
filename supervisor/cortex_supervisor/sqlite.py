"""Opening one of our SQLite files, and what becomes of one that cannot be trusted."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from cortex_supervisor.errors import ConfigurationError, SupervisorError
from cortex_supervisor.files import newer_format, stamped, sync

T = TypeVar("T")

ANY_OF = "(SELECT value FROM json_each(?))"
"""For `IN`, with one argument made by `listing`."""

OLDEST = (3, 35, 0)

_BUSY_SECONDS = 5.0  # Litestream takes the write lock for a moment at each checkpoint, and asks for this much.
_LOG_HEADER_BYTES = 32
_LOG_MAGIC = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")


class _Damaged(Exception):
    pass


def check_version() -> None:
    if sqlite3.sqlite_version_info < OLDEST:
        raise ConfigurationError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and {'.'.join(map(str, OLDEST))} or later is needed. "
            "Install the supervisor with a Python that has a newer one, such as conda-forge's or uv's."
        )


def listing(values: Iterable[object]) -> str:
    return json.dumps(list(values))


def in_few_sizes(rows: Sequence[T], most: int) -> Iterator[Sequence[T]]:
    """Runs whose lengths are powers of two. The connection keeps a large compiled statement for each length."""
    at = 0
    while left := len(rows) - at:
        size = 1 << (min(left, most).bit_length() - 1)
        yield rows[at : at + size]
        at += size


def open_file(path: Path, formats: Sequence[str], set_aside: Path) -> tuple[sqlite3.Connection, Path | None]:
    """The file, and where a damaged one was put if that was found in its place.

    `formats` has the script that makes version 1, and then one for each step to a later version.
    """
    check_version()
    try:
        try:
            return _open(path, formats, set_aside), None
        except _Damaged as damaged:
            return _open(path, formats, set_aside), damaged.args[0]
    except (sqlite3.Error, OSError) as error:
        raise SupervisorError(
            f"cannot open the {path.stem} {path}: {error}. Check that folder's permissions and free space."
        ) from error


def is_corruption(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "Could not decode" in str(error)


def is_damaged(database: sqlite3.Connection) -> bool:
    try:
        if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            return True
    except sqlite3.DatabaseError as error:
        if is_corruption(error) or error.sqlite_errorcode == sqlite3.SQLITE_ERROR:
            return True
        raise
    except UnicodeDecodeError:  # SQLite's complaint quoted the damaged bytes.
        return True
    # Tables with no version are some other program's.
    return not version_of(database) and database.execute("SELECT 1 FROM sqlite_master").fetchone() is not None


def log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def has_unusable_log(path: Path) -> bool:
    """After a kill, the latest writes are in the write-ahead log. SQLite discards one like this without a word."""
    try:
        with log_of(path).open("rb") as log:
            header = log.read(_LOG_HEADER_BYTES)
    except FileNotFoundError:
        return False
    is_orphaned = not path.exists() or not path.stat().st_size
    return len(header) == _LOG_HEADER_BYTES and (is_orphaned or not header.startswith(_LOG_MAGIC))


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def size_of(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0])


def scrub(database: sqlite3.Connection) -> bool:
    """Leaves no trace of deleted rows in the file or its log. False if a reader keeps the log from being emptied."""
    database.execute("VACUUM")
    return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _open(path: Path, formats: Sequence[str], set_aside: Path, *, alone: bool = False) -> sqlite3.Connection:
    if has_unusable_log(path):
        raise _Damaged(put_aside(path, set_aside))
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    database = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if alone:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
        if is_damaged(database):
            raise _Damaged(put_aside(path, set_aside))
        if (version := version_of(database)) > len(formats):
            raise newer_format(path, version)
        if not version:
            database.execute("PRAGMA auto_vacuum = FULL")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "journal_size_limit = 4194304"):
            database.execute(f"PRAGMA {pragma}")
        if steps := formats[version:]:
            database.executescript(f"BEGIN; {''.join(steps)} PRAGMA user_version = {len(formats)}; COMMIT;")
            sync(path.parent)
    except BaseException as error:
        database.close()
        # Some shared folders cannot map a file into memory. A connection that shares with no other need not.
        if not alone and getattr(error, "sqlite_errorname", "").startswith("SQLITE_IOERR_SHM"):
            return _open(path, formats, set_aside, alone=True)
        raise
    return database


def put_aside(path: Path, set_aside: Path) -> Path:
    # Before the connection closes, which would fold the write-ahead log into the damaged file.
    folder = stamped(set_aside, path.stem)
    folder.mkdir()
    for part in path.parent.glob(f"{path.name}*"):
        part.rename(folder / part.name)
    return folder
