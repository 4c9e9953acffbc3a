"""Writing files so that a crash leaves the old content or the new, never a part."""

import errno
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from cortex_supervisor.errors import ConfigurationError

RECORD_VERSION = 1

_UNSUPPORTED = (errno.EPERM, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def if_supported() -> Iterator[None]:
    """For what some file systems lack and we can do without, such as modes on exFAT."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def identity(file: Path | int) -> tuple[int, int] | None:
    """Which file has this path or descriptor. No other can get the same identity while this one is open."""
    with suppress(OSError):
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
        return status.st_dev, status.st_ino
    return None


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with if_supported() if path.is_dir() else nullcontext():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a private file to fill, which then takes the place of `path`."""
    draft = draft_of(path)
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        yield draft
        if durable:
            sync(draft)
        draft.replace(path)
        if durable:
            sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def copy_file(source: Path, destination: Path, mode: int) -> None:
    """Works across file systems, and while `destination` is being executed."""
    with replacing(destination) as draft:
        shutil.copyfile(source, draft)
        with if_supported():
            draft.chmod(mode)


def write_record(path: Path, fields: Mapping[str, object], *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as draft:
        draft.write_text(json.dumps({"version": RECORD_VERSION, **fields}))


def read_record(path: Path) -> dict[str, Any] | None:
    """What `write_record` wrote, or None if the file is missing, unreadable or no record."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    match record:
        case {"version": int(version)} if version > RECORD_VERSION:
            raise newer_format(path, version)
        case {"version": int()}:
            return {name: value for name, value in record.items() if name != "version"}
    return None


def newer_format(path: Path, version: int) -> ConfigurationError:
    return ConfigurationError(
        f"cannot read {path}: a newer cortex-supervisor wrote it (format {version}). Run that release again."
    )


def set_aside(path: Path, folder: Path) -> Path:
    """Moves it into a new folder inside `folder`, and returns that. A link to a folder stays, and that is emptied."""
    kept = stamped(folder, path.name.partition(".")[0])
    kept.mkdir()
    if path.is_symlink() and path.is_dir():
        (kept / path.name).mkdir()
        for entry in list(path.iterdir()):
            shutil.move(entry, kept / path.name)
    else:
        shutil.move(path, kept / path.name)
    for changed in (kept, folder, path.parent):
        sync(changed)
    return kept


def has_room(folder: Path, size: int = 1024 * 1024) -> bool:
    """Whether the disk takes that much now."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            written = trial.write(bytes(size))
            os.fsync(trial.fileno())
    except OSError:
        return False
    return written == size


def stamped(folder: Path, name: str) -> Path:
    """A new name in `folder` that starts with `name` and tells the time."""
    folder.mkdir(exist_ok=True)
    return folder / f"{name}.{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.{os.urandom(2).hex()}"
