"""The supervisor beside a Node program that has Mayros's habits, on the real Cortex."""

import json
import os
import signal

import psutil
import pytest

from tests.support.binaries import real_cortex
from tests.support.net import Http


def secrets_of(pid):
    environment = psutil.Process(pid).environ()
    return {"jwtSecret": environment["AINGLE_JWT_SECRET"], "adminPassword": environment["AINGLE_ADMIN_PASSWORD"]}


def test_mayros_adopts_a_supervisor_that_started_first_and_rides_out_a_crash(make_daemon, make_mayros):
    daemon = make_daemon(real_cortex())
    mayros = make_mayros(daemon)
    child = daemon.start().child_pid

    assert mayros.do("start") == "adopted"
    assert [each.pid for each in daemon.children()] == [child]
    assert daemon.layout.lock.read_text() == str(daemon.process.pid)

    mayros.store("before")
    daemon.signal_child()
    daemon.wait_until_delivered()
    mayros.store("after")
    assert mayros.recalls("before", "after")

    child = daemon.child_pid
    mayros.do("stop")
    assert (daemon.child_pid, mayros.do("isHealthy")) == (child, True)


def test_mayros_neither_spawns_nor_locks_itself_out_while_the_supervisor_has_no_cortex(make_daemon, make_mayros):
    daemon = make_daemon(False)
    mayros = make_mayros(daemon)
    daemon.start("absent")

    assert mayros.do("start") == "port taken"
    assert (mayros.do("isHealthy"), mayros.do("failures")) == (False, 0)
    mayros.store("queued")

    daemon.install(real_cortex())
    daemon.wait_until_delivered()
    assert mayros.do("isHealthy")
    assert mayros.recalls("queued")


@pytest.mark.parametrize("leaving", ["stops", "is killed"])
def test_the_supervisor_takes_over_the_data_and_secrets_when_mayros_leaves(leaving, make_daemon, make_mayros):
    daemon = make_daemon(real_cortex())
    mayros = make_mayros(daemon, default_data=leaving == "stops")
    written = mayros.file.read_bytes()
    assert mayros.do("start") == "spawned"
    mayros.store("theirs")
    [theirs] = daemon.children()
    secrets = secrets_of(theirs.pid)

    daemon.http = Http(daemon.spare_port)
    status = daemon.start().status()
    assert (status["status"], status["cortex"]["owned"]) == ("degraded", False)
    assert "spare_port" in daemon.reasons()
    assert daemon.layout.lock.read_text() == str(mayros.process.pid)

    if leaving == "stops":
        mayros.do("stop")
    else:
        mayros.process.kill()
        mayros.process.communicate()
        assert daemon.children() == [theirs]
        os.kill(theirs.pid, signal.SIGTERM)
    status = daemon.wait_for(lambda status: status["cortex"]["owned"] and status["status"] == "healthy", "the takeover")
    assert status["url"] == f"http://127.0.0.1:{daemon.port}"
    assert secrets_of(status["cortex"]["pid"]) == secrets == json.loads(mayros.secrets.read_text())
    assert daemon.layout.lock.read_text() == str(daemon.process.pid)
    assert mayros.file.read_bytes() == written

    if leaving == "is killed":
        mayros.launch()
    assert mayros.do("start") == "adopted"
    assert mayros.recalls("theirs")
