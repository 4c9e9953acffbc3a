import gzip
import hashlib
import io
import json
import platform
import random
import socket
import stat
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.update import fetch as module
from cortex_supervisor.update.fetch import asset_name, fetch, fetch_latest

BINARY = b"\x7fELF" + random.Random(1).randbytes(20_000)
LIMIT = 100_000
SECONDARY_LIMIT = {"X-RateLimit-Remaining": 9, "Retry-After": 45}


def sha(data):
    return hashlib.sha256(data).hexdigest()


def tarred(*entries):
    """Each entry is a name, and either content or a member type."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as tar:
        for name, content in entries:
            member = tarfile.TarInfo(name)
            if content in (tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE):
                member.type, member.linkname, content = content, "elsewhere", b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return gzip.compress(output.getvalue(), mtime=0)


def zipped(*entries, mode=stat.S_IFREG, method=zipfile.ZIP_DEFLATED):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in entries:
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            archive.writestr(member, content, method)
    return output.getvalue()


def flipped(data, position):
    changed = bytearray(data)
    changed[position] ^= 1
    return bytes(changed)


RELEASE = tarred(("aingle-cortex-linux-x86_64", BINARY))
GOOD = {
    "binary": BINARY,
    "tar": RELEASE,
    "zip": zipped(("aingle-cortex.exe", BINARY)),
    "tar from macOS": tarred(("dist", tarfile.DIRTYPE), ("dist/._c", b"attributes"), ("dist/c", BINARY)),
    "tar with a path": tarred(("../../escaped", BINARY)),
    "zip with a folder": zipped(("dist/", b""), ("dist/c", BINARY), mode=0),
}
BAD = {
    "empty": (b"", "the file is empty"),
    "large": (bytes(LIMIT + 1), "larger than the limit of 100,000 bytes"),
    "empty member": (tarred(("c", b"")), "the file is empty"),
    "no file": (tarred(("dist", tarfile.DIRTYPE)), "holds no file"),
    "empty zip": (zipped(), "holds no file"),
    "two in a tar": (tarred(("a", BINARY), ("b", BINARY)), "more than one file"),
    "two in a zip": (zipped(("a", BINARY), ("b", BINARY)), "more than one file"),
    "symlink": (tarred(("c", tarfile.SYMTYPE)), "is a link"),
    "hard link": (tarred(("c", tarfile.LNKTYPE)), "is a link"),
    "zip link": (zipped(("c", b"elsewhere"), mode=stat.S_IFLNK), "is a link"),
    "tar bomb": (tarred(("c", bytes(LIMIT + 1))), "the file in the archive is larger"),
    "zip bomb": (zipped(("c", bytes(LIMIT + 1))), "the file in the archive is larger"),
    "header bomb": (tarred(("c" * 2**21, BINARY)), "unpacks to far more"),
    "padding bomb": (RELEASE + gzip.compress(bytes(2**21)), "unpacks to far more"),
    "many folders": (tarred(*[("d", tarfile.DIRTYPE)] * 100), "too many entries"),
    "bzip2 in a zip": (zipped(("c", BINARY), method=zipfile.ZIP_BZIP2), "compressed in an unknown way"),
    "half a tar": (RELEASE[:10_000], "cut short"),
    "tar without its end": (RELEASE[:-4], "cut short"),
    "half a zip": (GOOD["zip"][:10_000], "cut short"),
    "changed tar": (flipped(RELEASE, 10_000), "damaged"),
    "changed zip": (flipped(GOOD["zip"], 10_000), "damaged"),
    "gzip of no tar": (gzip.compress(BINARY), "neither a .tar.gz nor a .zip"),
}


def answer(body, status="200 OK", headers=None):
    headers = {"Content-Length": len(body)} if headers is None else headers
    lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode() + body


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def server():
    """Sends the raw bytes in `answers` for each path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.wfile.write(server.answers.get(self.path, answer(b"", "404 Not Found")))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.asked, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def destination(tmp_path):
    (tmp_path / "update").mkdir()
    return tmp_path / "update/candidate"


def run(source, destination, sha256=None, function=fetch, progress=lambda *_: None):
    return function(str(source), destination, sha256=sha256, max_bytes=LIMIT, progress=progress)


def refusal(source, destination, *arguments):
    with pytest.raises(SupervisorError) as raised:
        run(source, destination, *arguments)
    assert list(destination.parent.iterdir()) == []
    return str(raised.value)


@pytest.mark.parametrize("kind", GOOD)
def test_a_local_source_leaves_one_executable_file_whatever_its_name(tmp_path, destination, kind):
    (source := tmp_path / "download").write_bytes(GOOD[kind])
    run(source, destination)
    assert destination.read_bytes() == BINARY
    assert destination.lstat().st_mode == stat.S_IFREG | 0o755
    assert set(tmp_path.rglob("*")) == {source, destination, destination.parent}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_source_is_refused_with_its_reason_and_leaves_nothing(tmp_path, destination, kind):
    content, reason = BAD[kind]
    (source := tmp_path / "download").write_bytes(content)
    message = refusal(source, destination)
    assert message.startswith(f"cannot use {source}: ")
    assert reason in message


def test_a_source_that_is_no_file_is_refused(tmp_path, destination):
    assert "no such file" in refusal(tmp_path / "gone", destination)
    assert "not a regular file" in refusal(tmp_path, destination)


def test_a_failure_keeps_what_was_at_the_destination(tmp_path, destination):
    destination.write_bytes(b"old")
    (source := tmp_path / "download").write_bytes(RELEASE[:-4])
    with pytest.raises(SupervisorError):
        run(source, destination)
    assert destination.read_bytes() == b"old"


def test_the_checksum_is_of_the_source_and_comes_before_unpacking(tmp_path, destination):
    (source := tmp_path / "download").write_bytes(RELEASE[:-4])
    assert f"its SHA-256 is {sha(RELEASE[:-4])}, not {sha(RELEASE)}" in refusal(source, destination, sha(RELEASE))
    source.write_bytes(RELEASE)
    assert "not of the binary inside" in refusal(source, destination, sha(BINARY))
    for malformed in ("", "abc", sha(RELEASE) + "0"):
        assert "64 hexadecimal digits" in refusal(source, destination, malformed)
    for pasted in (sha(RELEASE).upper(), f"sha256:{sha(RELEASE)}", f"{sha(RELEASE)}  download\n"):
        run(source, destination, pasted)
        assert destination.read_bytes() == BINARY
        destination.unlink()


def test_a_url_without_a_checksum_is_refused_before_any_request(server, destination):
    assert "pass --sha256" in refusal(f"{server.url}/c", destination)
    assert server.asked == []


@pytest.mark.parametrize("total", [len(RELEASE), None])
def test_a_download_follows_redirects_and_reports_progress(server, destination, total):
    server.answers["/c"] = answer(b"", "302 Found", {"Location": "/moved"})
    server.answers["/moved"] = answer(RELEASE, headers=None if total else {})
    seen = []
    run(f"{server.url}/c", destination, sha(RELEASE), progress=lambda *step: seen.append(step))
    assert destination.read_bytes() == BINARY
    assert (seen[0], seen[-1]) == ((0, total), (len(RELEASE), total))


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (answer(BINARY)[:-4], "cut short after 20,000 of 20,004 bytes"),
        (answer(b"ff\r\nabc", headers={"Transfer-Encoding": "chunked"}), "cut short"),
        (b"", "cut short"),
        (answer(b"", headers={"Content-Length": LIMIT + 1}), "larger than the limit"),
        (answer(bytes(LIMIT + 1), headers={}), "larger than the limit"),
        (answer(b"other"), "its SHA-256 is"),
        (answer(b"", "404 Not Found"), "answered 404; check the address"),
        (answer(b"", "503 Busy"), "answered 503; try again later"),
        (answer(b"", "403 Forbidden", {"X-RateLimit-Remaining": 0}), "rate limit"),
        (
            answer(b"", "403 Forbidden", SECONDARY_LIMIT),
            "secondary rate limit has been reached, so try again in 45 s",
        ),
        (answer(b"", "429 Too Many Requests", {"Retry-After": 45}), "used up, so try again in 45 s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_download_is_refused_without_showing_the_urls_token(server, destination, raw, reason):
    server.answers["/c?token=hunter2"] = raw
    message = refusal(f"{server.url}/c?token=hunter2", destination, sha(BINARY))
    assert reason in message
    assert "hunter2" not in message


def test_a_malformed_url_is_refused(server, destination):
    assert "not a valid URL" in refusal(f"{server.url}/a b", destination, sha(BINARY))
    message = refusal(server.url.replace("//", "//me:hunter2@"), destination, sha(BINARY))
    assert message.startswith(f"cannot use {server.url}: a user or password")


def test_a_server_that_refuses_or_stays_silent_is_reported(destination, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/c"
        with monkeypatch.context() as patch:
            patch.setattr(module, "TIMEOUT", 0.2)
            assert "sent nothing for 0.2 s" in refusal(url, destination, sha(BINARY))
    assert "cannot be reached" in refusal(url, destination, sha(BINARY))


def publish(server, **fields):
    assets = [
        {"name": asset_name().replace("cortex", "minimal"), "browser_download_url": f"{server.url}/minimal"},
        {"name": asset_name(), "browser_download_url": f"{server.url}/asset", **fields},
    ]
    server.answers["/releases/latest"] = answer(json.dumps({"tag_name": "v0.9.1", "assets": assets}).encode())
    server.answers["/asset"] = answer(RELEASE)


@pytest.mark.parametrize("digest", [f"sha256:{sha(RELEASE)}", None], ids=["digest", "no digest"])
def test_the_latest_release_gives_this_platforms_asset_and_its_tag(server, destination, digest):
    publish(server, digest=digest)
    assert run(f"{server.url}/", destination, None, fetch_latest) == "v0.9.1"
    assert destination.read_bytes() == BINARY


@pytest.mark.parametrize(
    ("listed", "given"),
    [(b"x", None), (None, b"x"), (b"x", RELEASE), (RELEASE, b"x")],
    ids=["listed", "given", "listed of two", "given of two"],
)
def test_the_latest_release_must_match_every_checksum_that_there_is(server, destination, listed, given):
    publish(server, digest=listed and f"sha256:{sha(listed)}")
    assert sha(b"x") in refusal(server.url, destination, given and sha(given), fetch_latest)


def test_a_release_that_cannot_be_used_is_refused(server, destination, tmp_path):
    (local := tmp_path / "local").write_bytes(BINARY)
    for fields in ({"name": "other"}, {"browser_download_url": str(local)}):
        publish(server, **fields)
        assert f"release v0.9.1 has no {asset_name()}" in refusal(server.url, destination, None, fetch_latest)
    for body in (b"<html>", b"[]", b'{"message": "moved"}'):
        server.answers["/releases/latest"] = answer(body)
        assert "not a GitHub release" in refusal(server.url, destination, None, fetch_latest)


def test_assets_are_named_for_the_platform(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert asset_name() == "aingle-cortex-macos-aarch64.tar.gz"
    monkeypatch.setattr(platform, "machine", lambda: "ppc")
    with pytest.raises(SupervisorError, match="no release for Darwin on ppc"):
        asset_name()
