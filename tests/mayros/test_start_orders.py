"""The supervisor beside a Node program that has Mayros's habits, on the real Cortex."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from cortex_supervisor.layout import Layout
from tests.support.api import memory, triple
from tests.support.binaries import real_cortex
from tests.support.net import Http

NODE = shutil.which("node")
pytestmark = pytest.mark.skipif(not NODE, reason="node is missing, and these tests need its fetch (Node 18 or later)")


class Mayros:
    """Shares a home with the daemon, which learns the port and the binary from mayros.json alone."""

    def __init__(self, daemon, *, default_data):
        block = {key: daemon.settings["cortex"].pop(key) for key in ("port", "binaryPath", "dataDir")}
        daemon.configure()
        self.file = daemon.home / ".mayros/mayros.json"
        self.secrets = daemon.layout.data / "cortex-secrets.json"
        if default_data:
            del block["dataDir"]
            daemon.layout = Layout(self.file.with_name("cortex-data"))
            self.secrets = self.file.with_name(self.secrets.name)
        self.file.parent.mkdir()
        self.file.write_text(json.dumps({"plugins": {"entries": {"memory-semantic": {"config": {"cortex": block}}}}}))
        self._env = daemon.env
        self.launch()

    def launch(self):
        self.process = subprocess.Popen(
            [NODE, Path(__file__).with_name("agent.mjs")],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def do(self, *order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer
        return answer["value"]

    def store(self, name):
        self.do("call", "POST", "/triples", triple(name))
        self.do("call", "POST", "/memory/remember", memory(name))

    def recalls(self, *names):
        triples = self.do("call", "POST", "/query", {"predicate": "test:is"})["matches"]
        memories = self.do("call", "POST", "/memory/recall", {})
        return sorted(each["object"] for each in triples) == sorted(each["data"] for each in memories) == sorted(names)


@pytest.fixture
def make_mayros():
    made = []
    yield lambda daemon, default_data=False: made.append(Mayros(daemon, default_data=default_data)) or made[-1]
    for mayros in made:
        mayros.process.kill()
        mayros.process.communicate()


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
