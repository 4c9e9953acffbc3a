"""The `update` command, from its source to a running Cortex."""

import functools
import hashlib
import json
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from cortex_supervisor.update.fetch import asset_name
from tests.support import api
from tests.support.binaries import BareCortex
from tests.support.net import free_port
from tests.support.recovery import create
from tests.update.helpers import assert_holds, backups, seed, update, version


@pytest.fixture
def site(tmp_path):
    """A folder, and the URL at which it is served."""
    folder = tmp_path / "site"
    (folder / "releases").mkdir(parents=True)
    with HTTPServer(
        ("127.0.0.1", free_port()), functools.partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def pack(binary, archive):
    """Returns the archive's checksum."""
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(binary, "aingle-cortex-linux-x86_64")
    return hashlib.sha256(archive.read_bytes()).hexdigest()


def succeeds(result):
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_an_archive_a_url_and_the_latest_release_each_update_and_old_backups_go(make_daemon, candidate, site):
    folder, url = site
    daemon = make_daemon(supervisor={"update": {"releaseUrl": url}}).start()
    seed(daemon)
    archive = folder / asset_name()

    pack(candidate("1.0.0"), archive)
    assert "from 0.9.1 to 1.0.0" in succeeds(daemon.run("update", archive)).stdout

    checksum = pack(candidate("1.1.0"), archive)
    assert "Downloaded" in succeeds(daemon.run("update", f"{url}/{archive.name}", "--sha256", checksum)).stderr
    assert version(daemon) == "1.1.0"

    checksum = pack(candidate("1.2.0"), archive)
    asset = {"name": archive.name, "browser_download_url": f"{url}/{archive.name}", "digest": f"sha256:{checksum}"}
    (folder / "releases" / "latest").write_text(json.dumps({"tag_name": "v1.2.0", "assets": [asset]}))
    succeeds(daemon.run("update", "--latest"))
    assert version(daemon) == "1.2.0"
    assert_holds(daemon, "seed")

    kept = {(backup / "binary").read_bytes() for backup in backups(daemon)}
    assert kept == {candidate(old).read_bytes() for old in ("1.0.0", "1.1.0")}
    layout = daemon.layout
    for backup in backups(daemon):
        names = {path.name for path in (backup / "data").iterdir()}
        assert names >= {"graph.sled", "proofs.sled", "ineru.snapshot", "embedder.id", "embedder.dims"}
        assert names.isdisjoint(path.name for path in (layout.ours, layout.lock, layout.guard))


@pytest.mark.slow
def test_with_no_daemon_it_installs_and_verifies_all_the_same(make_daemon, candidate):
    daemon = make_daemon(False)
    assert "Installed Cortex 0.9.1" in succeeds(daemon.run("update", candidate("0.9.1"))).stdout
    with BareCortex(daemon.binary, daemon.layout.data) as cortex:
        create(cortex.http, "kept")
        cortex.terminate()

    failed = daemon.run("update", candidate(forget="triples"))
    assert failed.returncode == 1
    assert "0 triples instead of 1" in failed.stderr
    assert not daemon.children()
    with BareCortex(daemon.binary, daemon.layout.data) as cortex:
        assert api.stored_triples(cortex.http) == ["kept"]


def test_an_install_under_a_daemon_with_no_binary_delivers_its_queue(make_daemon, candidate):
    daemon = make_daemon(False).start("absent")
    assert daemon.http.post(api.TRIPLES, api.triple("queued")).status == 202
    assert daemon.http.post(api.REMEMBER, api.memory("queued")).status == 202

    assert "rolled back" in update(daemon, candidate(exit_at_start="101")).json["error"]
    assert not daemon.binary.exists()
    assert daemon.wait_for_state("absent")["journal"]["pending"] == 2

    assert update(daemon, candidate()).status == 200
    assert_holds(daemon, "queued")


def test_a_cortex_that_cannot_start_can_be_updated(make_daemon, candidate):
    daemon = make_daemon(standin_env={"STANDIN_EXIT_AT_START": "101"}, supervisor={"restart": {"maxAttempts": 1}})
    daemon.start("failed")
    assert daemon.http.post(api.TRIPLES, api.triple("queued")).status == 202
    assert update(daemon, candidate()).status == 200
    assert api.stored_triples(daemon.http) == ["queued"]
    daemon.wait_for(lambda status: status["status"] == "healthy")
