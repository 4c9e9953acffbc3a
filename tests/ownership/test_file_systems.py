"""File systems that lack what most have."""

import errno
import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.lock import Lock, sole_supervisor
from tests import standin
from tests.support.api import stored_memories, stored_triples
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.recovery import create, kill_cortex, kill_daemon, remember


def failing_with(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def exfat(tmp_path):
    """It has no links of either kind, no modes, and coarse times."""
    if os.geteuid() or not (shutil.which("mkfs.exfat") and shutil.which("mount.exfat-fuse")):
        pytest.skip("exFAT needs root, exfatprogs and exfat-fuse")
    image, folder = tmp_path / "exfat.img", tmp_path / "exfat"
    folder.mkdir()
    with image.open("wb") as file:
        file.truncate(512 * 2**20)
    subprocess.run(["mkfs.exfat", image], check=True, capture_output=True)
    mounted = subprocess.run(["mount", "-t", "exfat-fuse", "-o", "loop", image, folder], capture_output=True, text=True)
    if mounted.returncode:
        pytest.skip(f"cannot mount a disk image: {mounted.stderr}")
    yield folder
    wait_until(lambda: not subprocess.run(["umount", "-q", folder]).returncode, what="the disk's last user to end")


@pytest.mark.slow
def test_on_exfat_it_serves_recovers_rolls_back_and_hands_over(exfat, make_daemon, tmp_path):
    daemon = make_daemon(real_cortex(), cortex={"dataDir": str(exfat / "data")})
    daemon.layout = Layout(exfat / "data")
    daemon.start()
    create(daemon.http, "a")
    remember(daemon.http, "a")
    kill_cortex(daemon)
    kill_daemon(daemon)
    broken = standin.install(tmp_path / "broken", version="1.0.0", env={"STANDIN_EXIT_AT_START": "101"})
    assert "rolled back" in daemon.run("update", broken).stderr
    for command in (["restart", "--daemon"], ["backup", exfat / "backup"]):
        done = daemon.run(*command)
        assert done.returncode == 0, done.stderr
    daemon.wait_until_delivered()
    assert stored_triples(daemon.http) == stored_memories(daemon.http) == ["a"]
    assert daemon.status()["status"] == "healthy"
    assert daemon.run("stop").returncode == daemon.process.wait(timeout=60) == 0


def test_with_no_hard_links_the_lock_is_still_taken_once(tmp_path, monkeypatch, bystander):
    monkeypatch.setattr(Path, "hardlink_to", failing_with(errno.EPERM))
    layout = Layout(tmp_path)
    assert (Lock(layout).take(), layout.lock.read_text()) == (None, str(os.getpid()))
    layout.lock.write_text(str(bystander.pid))
    assert Lock(layout).take() == f"sleep (PID {bystander.pid})"
    assert list(tmp_path.iterdir()) == [layout.lock]


def test_the_lack_of_locks_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing_with(errno.ENOLCK))
    with pytest.raises(ConfigurationError, match="its file system has no locks"), sole_supervisor(Layout(tmp_path)):
        pass
