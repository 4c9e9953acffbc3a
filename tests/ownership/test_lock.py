import os
import subprocess
import time

import pytest

from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.lock import Lock
from tests.support.net import wait_until


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path)


def write_lock(layout, content, age=0):
    layout.data.mkdir(exist_ok=True)
    layout.lock.write_bytes(content)
    os.utime(layout.lock, (time.time() - age,) * 2)


@pytest.mark.parametrize("content", [b"", b'{"pid": 12', b"\x00\xff\xfe", b"0", b"-1", b"9" * 30])
def test_a_lock_with_no_pid_is_respected_for_two_seconds_and_then_taken(layout, content, monkeypatch):
    signals = []
    for call in ("kill", "killpg"):
        monkeypatch.setattr(os, call, lambda *arguments: signals.append(arguments))
    write_lock(layout, content)
    assert Lock(layout).take() is not None
    write_lock(layout, content, age=2.1)
    assert Lock(layout).take() is None
    assert (layout.lock.read_text(), signals) == (str(os.getpid()), [])


def test_a_lock_with_our_own_pid_or_a_dead_one_is_taken_at_once(layout):
    with subprocess.Popen(["true"]) as dead:
        pass
    for pid in (os.getpid(), dead.pid):
        write_lock(layout, b"%d" % pid)
        lock = Lock(layout)
        assert (lock.take(), layout.lock.read_text()) == (None, str(os.getpid()))
        lock.release()
        assert not layout.lock.exists()


def test_a_live_holders_lock_is_neither_taken_nor_removed(layout, bystander):
    lock = Lock(layout)
    assert lock.take() is None
    write_lock(layout, content := b" %d\r\n" % bystander.pid)
    assert lock.take() == f"sleep (PID {bystander.pid})"
    lock.release()
    assert layout.lock.read_bytes() == content


def test_a_lock_whose_pid_was_reused_is_reclaimed_and_that_process_is_left_alone(make_daemon, bystander):
    daemon = make_daemon(supervisor={"health": {"lockWaitMs": 0}})
    write_lock(daemon.layout, b"%d" % bystander.pid, age=60)
    daemon.start()
    assert daemon.layout.lock.read_text() == str(daemon.process.pid)
    assert "reclaiming a stale lock" in daemon.log
    daemon.stop()
    assert bystander.poll() is None
    assert not daemon.layout.lock.exists()


@pytest.mark.slow
def test_there_is_never_a_second_child_whatever_becomes_of_the_lock_or_however_many_daemons_start(make_daemon):
    daemon = make_daemon()
    write_lock(daemon.layout, b"-")
    owner, first_child = daemon.start().process, daemon.child_pid

    daemon.layout.lock.unlink()
    refused = daemon.run("run")
    assert refused.returncode == 78
    assert f"another supervisor (PID {owner.pid})" in refused.stderr
    wait_until(daemon.layout.lock.exists, what="the lock to be put back")
    assert (daemon.layout.lock.read_text(), daemon.child_pid) == (str(owner.pid), first_child)

    def exits():
        return [rival.poll() for rival in rivals]

    def lives():
        return [line.split()[0] for line in daemon.trace if line.startswith(("start", "signal"))]

    daemon.layout.lock.write_text("")
    rivals = [daemon.spawn().process for _ in range(8)]
    owner.terminate()
    wait_until(lambda: exits().count(None) <= 1, timeout=90, what="all daemons but one to leave")
    assert owner.wait(timeout=60) == 0
    wait_until(lambda: None not in exits() or lives().count("start") > 1, timeout=60, what="the last to leave or serve")
    assert set(exits()) <= {None, 78}
    assert lives() in (["start", "signal"], ["start", "signal", "start"])
    assert len(daemon.children()) <= 1
