"""A data folder that is copied, moved or deleted under its daemon, or is somebody else's."""

import json
import os
import shutil
import stat
import subprocess
import sys

import pytest

import cortex_supervisor
from cortex_supervisor import client
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.lock import Lock, sole_supervisor
from tests.support.api import PROOFS, REMEMBER, TRIPLES, memory, proof, stored_memories, stored_triples, triple
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.recovery import create, remember

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows which files a process has open")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
NOBODY = 65534


def copy(source, destination):
    """As `cp` would: a live folder's files come and go meanwhile."""
    subprocess.run(["cp", "-a", source, destination], stderr=subprocess.DEVNULL)


def assert_writes_are_refused(daemon):
    for path, body in ((TRIPLES, triple("late")), (REMEMBER, memory("late")), (PROOFS, proof("late"))):
        assert daemon.http.post(path, body).status == 507, path
    assert (daemon.status()["status"], daemon.reasons()) == ("unhealthy", {"data_displaced"})


@linux_only
@pytest.mark.slow
def test_a_copy_of_a_live_folder_gets_its_own_daemon_and_the_original_is_left_alone(make_daemon):
    original, clone = make_daemon(real_cortex()).start(), make_daemon(real_cortex())
    create(original.http, "both")
    before = original.status()
    copy(original.layout.data, clone.layout.data)
    assert clone.contact["pid"] == int(clone.layout.lock.read_text()) == before["pid"]

    assert "No daemon is running" in clone.run("stop").stdout
    assert clone.run("ensure", "--timeout", "25").stdout == f"http://127.0.0.1:{clone.port}\n"
    clone.wait_until_delivered()
    create(clone.http, "clone")
    assert stored_triples(clone.http) == ["both", "clone"]
    assert clone.run("stop").returncode == 0

    after = original.status()
    assert (after["pid"], after["cortex"]["pid"]) == (before["pid"], before["cortex"]["pid"])
    assert stored_triples(original.http) == ["both"]


@linux_only
def test_copied_records_count_for_nothing_whichever_release_wrote_them(make_daemon, tmp_path):
    daemon, clone = make_daemon().start(), Layout(tmp_path / "clone")
    copy(daemon.layout.data, clone.data)
    assert "came with a copy" in Lock(clone).read().stale_because
    assert client.find(clone) is None
    clone.contact.write_text(json.dumps({key: daemon.contact[key] for key in ("version", "pid", "url", "token")}))
    assert client.find(clone) is None

    with sole_supervisor(clone):  # As when the copy is refreshed while its own daemon starts.
        shutil.copy(daemon.layout.contact, clone.contact)
        with pytest.raises(client.Unreachable):
            client.find(clone, timeout=0)

    (tmp_path / "link").symlink_to(daemon.layout.data)
    assert client.find(Layout(tmp_path / "link")).status["pid"] == daemon.process.pid


@linux_only
@pytest.mark.slow
def test_in_a_deleted_folder_no_write_is_acknowledged_and_stop_still_stops(make_daemon):
    daemon = make_daemon(real_cortex()).start()
    create(daemon.http, "early")
    wait_until(lambda: not subprocess.run(["rm", "-rf", daemon.layout.data]).returncode)
    assert_writes_are_refused(daemon)
    assert "moved, deleted or replaced" in daemon.run("ensure").stderr
    assert daemon.run("status").stdout.count("unhealthy") and daemon.run("restart", "--daemon").returncode == 1

    assert f"Stopped the daemon (PID {daemon.process.pid})" in daemon.run("stop").stdout
    assert (daemon.process.wait(timeout=60), daemon.children(), daemon.layout.data.exists()) == (0, [], False)


@linux_only
@pytest.mark.slow
def test_a_moved_folder_keeps_every_acknowledged_write_and_serves_again_once_it_is_back(make_daemon):
    daemon = make_daemon(real_cortex()).start()
    create(daemon.http, "early")
    remember(daemon.http, "early")
    moved = daemon.layout.data.rename(daemon.home / "moved")
    assert_writes_are_refused(daemon)
    daemon.wait_for_state("failed")
    assert client.find(Layout(moved)).status["pid"] == daemon.process.pid

    moved.rename(daemon.layout.data)
    daemon.wait_until_delivered()
    create(daemon.http, "later")
    assert (stored_triples(daemon.http), stored_memories(daemon.http)) == (["early", "later"], ["early"])


@linux_only
@pytest.mark.slow
def test_a_folder_that_is_put_in_the_place_of_a_live_one_is_not_written_to(make_daemon):
    def contents():
        return {file: file.read_bytes() for file in daemon.layout.data.rglob("*") if file.is_file()}

    daemon, older, newer = make_daemon(real_cortex()).start(), "older", "newer"
    remember(daemon.http, older)
    daemon.stop()
    copy(daemon.layout.data, daemon.home / older)
    remember(daemon.start().http, newer)

    daemon.layout.data.rename(daemon.home / newer)
    (daemon.home / older).rename(daemon.layout.data)
    before = contents()
    assert_writes_are_refused(daemon)
    daemon.wait_for_state("failed")
    assert daemon.run("stop").returncode == daemon.process.wait(timeout=60) == 0
    assert [file for file, content in contents().items() if content != before.get(file)] == []

    assert stored_memories(daemon.start().http) == [older]
    daemon.stop()
    daemon.configure(cortex={"dataDir": str(daemon.home / newer)})
    daemon.start().wait_until_delivered()
    assert stored_memories(daemon.http) == [newer, older]
    daemon.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["database", "proofs", "archive", "journal", "ours"])
def test_whichever_part_is_deleted_a_write_that_is_acknowledged_afterwards_is_found_again(make_daemon, name):
    daemon = make_daemon(real_cortex()).start()
    daemon.wait_for(lambda status: status["archive"]["state"] == "ready")
    create(daemon.http, "early")
    wait_until(lambda: not subprocess.run(["rm", "-rf", getattr(daemon.layout, name)]).returncode)
    if name in ("journal", "ours"):
        assert_writes_are_refused(daemon)
        daemon.stop()
        assert stored_triples(daemon.start().http) == ["early"]
        return
    assert daemon.http.post(TRIPLES, triple("late")).status in (201, 202)
    assert daemon.http.post(PROOFS, proof("late")).status in (200, 201, 202)
    daemon.wait_until_delivered()
    daemon.stop()
    daemon.start().wait_until_delivered()
    assert (stored_triples(daemon.http), daemon.http.get(PROOFS).json["count"]) == (["early", "late"], 1)


@linux_only
@pytest.mark.slow
def test_commands_reach_a_daemon_that_has_lost_its_contact_file_or_its_guard(make_daemon):
    daemon = make_daemon(False).start("absent")
    contact, pid = daemon.layout.contact, daemon.process.pid
    for lose in (contact.unlink, lambda: contact.write_text("{")):
        lose()
        assert cortex_supervisor.status(daemon.config)["pid"] == pid
        wait_until(lambda: client.read_contact(daemon.layout), what="the file to be put back")

    daemon.layout.guard.unlink()
    refused = daemon.run("run")
    assert refused.returncode == 78 and f"another supervisor (PID {pid})" in refused.stderr
    contact.unlink()
    assert cortex_supervisor.stop(daemon.config) == {"stopped": True, "pid": pid}


def test_a_supervisor_that_cannot_be_reached_is_not_taken_for_none(tmp_path):
    layout = Layout(tmp_path / "data")
    with sole_supervisor(layout), pytest.raises(client.Unreachable, match="cannot be reached"):
        client.find(layout, timeout=0)
    assert client.find(layout) is None


@as_root
def test_a_user_who_may_not_look_into_the_folder_is_not_told_that_no_daemon_runs(tmp_path):
    layout = Layout(tmp_path / "data")
    layout.create()
    os.seteuid(NOBODY)
    try:
        with pytest.raises(cortex_supervisor.SupervisorError, match="Run this as the folder's owner"):
            client.find(layout)
    finally:
        os.seteuid(0)


@as_root
@pytest.mark.slow
@pytest.mark.parametrize("exists", [True, False], ids=["data", "no data yet"])
def test_root_leaves_nothing_in_a_users_folder_and_is_told_what_to_run(make_daemon, exists):
    daemon = make_daemon()
    theirs = daemon.layout.data if exists else daemon.home
    theirs.mkdir(exist_ok=True)
    os.chown(theirs, NOBODY, NOBODY)
    for command in (["ensure"], ["run"], ["update", str(daemon.binary)], ["queue", "drop", "--rejected"]):
        refused = daemon.run(*command)
        assert refused.returncode == 78, command
        assert "`sudo -H -u nobody " in refused.stderr and f"cortex-supervisor {command[0]} " in refused.stderr
    assert list(daemon.layout.data.iterdir()) == [] if exists else not daemon.layout.data.exists()


def test_a_data_folder_is_private_if_we_create_it_and_otherwise_keeps_its_mode(tmp_path):
    earlier = os.umask(0o022)
    try:
        (tmp_path / "theirs").mkdir()
        for name, mode in (("new/data", 0o700), ("theirs", 0o755)):
            with sole_supervisor(layout := Layout(tmp_path / name)):
                assert [stat.S_IMODE(folder.stat().st_mode) for folder in (layout.data, layout.ours)] == [mode, 0o700]
    finally:
        os.umask(earlier)
