"""From 0.1.0, which had no archive, and back to it."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support import api, damage
from tests.support.archive import files_in, lose_everything, start
from tests.support.binaries import real_cortex
from tests.support.disk import Disk
from tests.support.recovery import TIRELESS, Ledger, create, forget, remember

pytestmark = pytest.mark.slow
COMMIT_OF_0_1_0 = "d98bdcb"


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(real_cortex(), supervisor=TIRELESS | {"journal": {"flushMs": 50}})


@pytest.fixture
def as_0_1_0(tmp_path):
    """The environment in which the command runs that release's code."""
    pytest.importorskip("filelock")
    command = ["git", "archive", COMMIT_OF_0_1_0, "supervisor"]
    try:
        source = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this checkout lacks the history of 0.1.0")
    with tarfile.open(fileobj=io.BytesIO(source)) as files:
        files.extractall(tmp_path / "0.1.0", filter="data")
    return {"PYTHONPATH": str(tmp_path / "0.1.0" / "supervisor")}


def unpack_what_0_1_0_stored(daemon):
    """That release made the folder, with writes saved, resent, unsaved and queued, and was killed."""
    with tarfile.open(Path(__file__).with_name("written-by-0.1.0.tar.xz")) as frozen:
        frozen.extractall(daemon.home, filter="data")
    ledger = Ledger(daemon.http)
    vars(ledger).update(json.loads((daemon.home / "ledger.json").read_text()))
    return ledger


def test_what_0_1_0_stored_opens_whole_and_can_then_be_rebuilt(daemon):
    ledger = unpack_what_0_1_0_stored(daemon)
    start(daemon)
    ledger.check()
    assert daemon.incidents("repair") == []

    lose_everything(daemon)
    start(daemon)
    ledger.check()
    for memory_id in ledger.memories.values():
        forget(daemon.http, memory_id)
    assert api.stored_memories(daemon.http) == []


def test_the_first_start_on_a_full_disk_says_why_it_fails_and_loses_nothing(daemon):
    with Disk(daemon.layout.data) as disk:
        try:
            ledger = unpack_what_0_1_0_stored(daemon)
            with disk.full():
                refused = daemon.run("run")
            assert (refused.returncode, "free space" in refused.stderr) == (1, True), refused.stderr
            start(daemon)
            ledger.check()
        finally:
            daemon.close()


def test_going_back_is_refused_until_the_journal_is_removed_and_what_0_1_0_then_does_stands(daemon, as_0_1_0):
    del daemon.settings["supervisor"]["archive"]  # A setting that 0.1.0 does not know.
    daemon.configure()
    http = daemon.start(env=as_0_1_0).http
    assert "archive" not in daemon.status()
    triple, memory = create(http, "first"), remember(http, "first")
    daemon.stop()
    create(start(daemon).http, "second")
    remember(http, "second")
    daemon.stop()

    def stored():
        return daemon.layout.journal.read_bytes(), files_in(daemon.layout.database), daemon.layout.snapshot.read_bytes()

    before, refused = stored(), daemon.run("run", env=as_0_1_0)
    assert (refused.returncode, "a newer cortex-supervisor wrote it" in refused.stderr) == (78, True)
    assert stored() == before

    damage.delete(daemon.layout.journal)
    daemon.start(env=as_0_1_0).wait_until_delivered()
    assert api.stored_triples(http) == api.stored_memories(http) == ["first", "second"]
    assert http.delete(f"{api.TRIPLES}/{triple}").status == 204
    forget(http, memory)
    create(http, "third")
    remember(http, "third")
    daemon.stop()

    start(daemon)
    assert api.stored_triples(http) == api.stored_memories(http) == ["second", "third"]
    assert daemon.incidents("repair") == []
