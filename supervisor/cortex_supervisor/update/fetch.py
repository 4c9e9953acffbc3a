"""Getting a candidate binary from a file, a release archive or a URL. Everything here blocks."""

import gzip
import hashlib
import http.client
import json
import os
import platform
import re
import stat
import tarfile
import tempfile
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from cortex_supervisor import __version__
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import if_supported
from cortex_supervisor.words import duration

Progress = Callable[[int, int | None], None]
"""Called as a download goes, with the bytes so far and the total if the server gave one."""

TIMEOUT = 30.0
"""Seconds that a server may stay silent."""

_CHUNK = 256 * 1024
_MAX_RELEASE_BYTES = 4 * 1024 * 1024
_MAX_ENTRIES = 64
_TAR_OVERHEAD = 1024 * 1024
_SYSTEMS = {"Linux": "linux", "Darwin": "macos"}
_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_DAMAGE = (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error, ValueError)


class _Unusable(Exception):
    """Why the source cannot be used. `_reporting` adds which source that is."""


class _Asset(NamedTuple):
    tag: str
    url: str
    sha256: str | None


def fetch(source: str, destination: Path, *, sha256: str | None, max_bytes: int, progress: Progress) -> None:
    """Leaves the binary that `source` is or holds at `destination`, or raises and leaves that path as it was.

    `sha256` is the checksum of `source` itself, so of the archive if it is one. A URL needs it.
    """
    if _is_url(source) and sha256 is None:
        raise SupervisorError(
            f"cannot use {_shown(source)}: a download needs a checksum; pass --sha256 with the file's SHA-256"
        )
    _install(source, destination, _checksum(sha256), max_bytes, progress)


def fetch_latest(release_url: str, destination: Path, *, sha256: str | None, max_bytes: int, progress: Progress) -> str:
    """Like `fetch`, for this platform's asset of the latest GitHub release. Returns the release's tag.

    The download must match both `sha256` and the digest that GitHub lists, where there is either.
    """
    wanted = _checksum(sha256)
    url = f"{release_url.rstrip('/')}/releases/latest"
    with _reporting(url):
        asset = _latest_asset(url)
        if wanted and asset.sha256 and wanted != asset.sha256:
            raise _Unusable(f"it lists the SHA-256 {asset.sha256} for {asset.tag}, not {wanted}")
    _install(asset.url, destination, wanted or asset.sha256, max_bytes, progress)
    return asset.tag


def asset_name() -> str:
    system, machine = platform.system(), platform.machine()
    if system not in _SYSTEMS or machine not in _MACHINES:
        raise SupervisorError(f"Cortex has no release for {system} on {machine}; build it, and pass the binary's path")
    return f"aingle-cortex-{_SYSTEMS[system]}-{_MACHINES[machine]}.tar.gz"


def _install(source: str, destination: Path, sha256: str | None, max_bytes: int, progress: Progress) -> None:
    with _reporting(source):
        destination.parent.mkdir(parents=True, exist_ok=True)
        # Beside the destination, so that the last step is a rename.
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".fetch-") as scratch:
            copy, unpacked = Path(scratch, "source"), Path(scratch, "unpacked")
            digest = hashlib.sha256()
            with copy.open("wb") as output:
                for chunk in _download(source, max_bytes, progress) if _is_url(source) else _read(source, max_bytes):
                    digest.update(chunk)
                    output.write(chunk)
            if sha256 and digest.hexdigest() != sha256:
                raise _Unusable(
                    f"its SHA-256 is {digest.hexdigest()}, not {sha256}; "
                    "check that the checksum is of this very file (for an archive, not of the binary inside)"
                )
            binary = unpacked if _unpack(copy, unpacked, max_bytes) else copy
            with binary.open("rb") as stream:
                if not stream.read(1):
                    raise _Unusable("the file is empty")
                with if_supported():
                    os.fchmod(stream.fileno(), 0o755)
                os.fsync(stream.fileno())
            binary.replace(destination)


@contextmanager
def _reporting(source: str) -> Iterator[None]:
    try:
        yield
    except (_Unusable, OSError) as error:
        raise SupervisorError(f"cannot use {_shown(source)}: {error}") from None


def _is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _shown(source: str) -> str:
    """A URL's user and query can hold credentials."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", source) if _is_url(source) else source


def _checksum(text: str | None) -> str | None:
    """Takes the forms that people paste: bare, GitHub's `sha256:HEX`, or a line from sha256sum."""
    if text is None:
        return None
    found = re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})(?:\s.*)?", text.strip().lower())
    if not found:
        raise SupervisorError("cannot use the checksum: expected the 64 hexadecimal digits that sha256sum prints")
    return found[1]


def _too_large(what: str, max_bytes: int) -> _Unusable:
    return _Unusable(f"{what} is larger than the limit of {max_bytes:,} bytes (supervisor.update.maxBytes)")


def _chunks(read: Callable[[int], bytes], max_bytes: int, refusal: _Unusable) -> Iterator[bytes]:
    size = 0
    while chunk := read(_CHUNK):
        size += len(chunk)
        if size > max_bytes:
            raise refusal
        yield chunk


# Sources


def _read(source: str, max_bytes: int) -> Iterator[bytes]:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if not path.is_file():
        found = "it is not a regular file" if path.exists() else "no such file"
        raise _Unusable(f"{found}; expected a binary, a .tar.gz or .zip archive, or an http(s) URL")
    if path.stat().st_size > max_bytes:
        raise _too_large("it", max_bytes)
    with path.open("rb") as stream:
        yield from _chunks(stream.read, max_bytes, _too_large("it", max_bytes))


def _download(url: str, max_bytes: int, progress: Progress) -> Iterator[bytes]:
    with _get(url, "application/octet-stream") as response:
        done, total = 0, response.length
        if total is not None and total > max_bytes:
            raise _too_large("it", max_bytes)
        progress(done, total)
        for chunk in _chunks(response.read1, max_bytes, _too_large("it", max_bytes)):
            done += len(chunk)
            progress(done, total)
            yield chunk
        if total is not None and done < total:
            raise _Unusable(f"the download was cut short after {done:,} of {total:,} bytes; try again")


@contextmanager
def _get(url: str, accept: str) -> Iterator[http.client.HTTPResponse]:
    if "@" in url.split("/")[2]:
        raise _Unusable("a user or password in the URL is not supported; download the file, and pass its path")
    headers = {"Accept": accept, "User-Agent": f"cortex-supervisor/{__version__}"}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=TIMEOUT) as response:
            yield response
    except urllib.error.HTTPError as error:
        with error:
            raise _Unusable(f"the server answered {error.code}; {_advice(error)}") from None
    except urllib.error.URLError as error:
        raise _Unusable(f"the server cannot be reached: {error.reason}") from None
    except TimeoutError:
        raise _Unusable(f"the server sent nothing for {TIMEOUT:g} s; try again") from None
    except (http.client.InvalidURL, ValueError):
        raise _Unusable("it is not a valid URL; spaces and letters beyond ASCII must be percent-encoded") from None
    except (http.client.HTTPException, ConnectionError):
        raise _Unusable("the download was cut short or garbled; try again") from None


def _advice(error: urllib.error.HTTPError) -> str:
    """GitHub's secondary limit is a 403 with `Retry-After`, while requests remain under the primary one."""
    retry_after, reset = (error.headers.get(name, "").strip() for name in ("Retry-After", "X-RateLimit-Reset"))
    is_used_up = error.headers.get("X-RateLimit-Remaining") == "0"
    again = "try again later"
    if re.fullmatch(r"[0-9]{1,9}", retry_after):
        again = f"try again in {duration(int(retry_after))}"
    elif is_used_up and re.fullmatch(r"[0-9]{1,12}", reset):
        again = f"try again in {duration(int(reset) - time.time())}"
    if error.code >= 500:
        return again
    if is_used_up or error.code == 429:
        return f"its rate limit is used up, so {again}"
    if error.code == 403 and retry_after:
        return f"its secondary rate limit has been reached, so {again}"
    return "check the address"


def _latest_asset(url: str) -> _Asset:
    name = asset_name()
    not_a_release = _Unusable("the answer is not a GitHub release; check supervisor.update.releaseUrl")
    with _get(url, "application/vnd.github+json") as response:
        body = b"".join(_chunks(response.read, _MAX_RELEASE_BYTES, not_a_release))
    try:
        release = json.loads(body)
    except (ValueError, RecursionError):
        raise not_a_release from None
    match release:
        case {"tag_name": str(tag), "assets": list(assets)} if tag.isprintable():
            pass
        case _:
            raise not_a_release
    for asset in assets:
        match asset:
            # The address must be a URL: anything else would be read as a local path.
            case {"name": found, "browser_download_url": str(address)} if found == name and _is_url(address):
                digest = str(asset.get("digest"))
                return _Asset(tag, address, _checksum(digest) if digest.startswith("sha256:") else None)
    raise _Unusable(f"release {tag} has no {name}; try again later, or pass a binary or an archive")


# Archives


def _unpack(archive: Path, binary: Path, max_bytes: int) -> bool:
    """Writes the archive's one file to `binary`. False if it is no archive, judged by content and not by name."""
    with archive.open("rb") as stream:
        magic = stream.read(4)
    if magic.startswith(b"\x1f\x8b"):
        entries = _tar_files(archive, max_bytes)
    elif magic in (b"PK\x03\x04", b"PK\x05\x06"):
        entries = _zip_files(archive)
    else:
        return False
    try:
        for count, (name, size, content) in enumerate(entries):
            if count >= _MAX_ENTRIES:
                raise _Unusable("the archive has too many entries; expected only the binary")
            if name.endswith("/") or Path(name).name.startswith("._"):
                continue  # A folder, or the metadata that archivers on macOS add beside each file.
            if content is None:
                raise _Unusable(f"{name!r} in the archive is a link or a device; expected only the binary")
            if binary.exists():
                raise _Unusable("the archive holds more than one file; unpack it, and pass the binary's path")
            if size > max_bytes:
                raise _too_large("the file in the archive", max_bytes)
            with binary.open("wb") as output:
                output.writelines(_chunks(content.read, max_bytes, _too_large("the file in the archive", max_bytes)))
    except (*_DAMAGE, RecursionError) as error:
        raise _Unusable(f"the archive is cut short, damaged, or neither a .tar.gz nor a .zip ({error})") from None
    except RuntimeError:
        raise _Unusable("the archive is encrypted or compressed in an unknown way; unpack it yourself") from None
    if not binary.exists():
        raise _Unusable("the archive holds no file")
    return True


_Entry = tuple[str, int, IO[bytes] | None]
"""A name, which ends in / for a folder; the stated size; and the content, if it is a regular file."""


class _BoundedGzip(gzip.GzipFile):
    """tarfile reads a header of any stated size into memory, so the bound has to sit below it."""

    allowed = _TAR_OVERHEAD

    def read(self, size: int | None = -1) -> bytes:
        if self.tell() > self.allowed:
            raise _Unusable("the archive unpacks to far more than the binary in it")
        return super().read(size)


def _tar_files(archive: Path, max_bytes: int) -> Iterator[_Entry]:
    with _BoundedGzip(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            content = tar.extractfile(member) if member.isfile() else None
            stream.allowed = min(stream.allowed + member.size, max_bytes + _TAR_OVERHEAD)
            yield member.name + "/" * member.isdir(), member.size, content
        while stream.read(_CHUNK):  # gzip checks its checksum only at the very end.
            pass


def _zip_files(archive: Path) -> Iterator[_Entry]:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
                yield member.filename, member.file_size, None
            elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError  # zipfile unpacks the other methods with no bound on memory.
            else:
                with zipped.open(member) as content:
                    yield member.filename, member.file_size, content
