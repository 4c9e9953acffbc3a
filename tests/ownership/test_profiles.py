"""Two data folders on one machine never share a Cortex."""

import os
import signal

import pytest

from cortex_supervisor.settings.models import Settings
from tests.support.api import stored_memories, stored_triples
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import Http, wait_until
from tests.support.recovery import create, kill_cortex, remember

DEFAULTS = Settings()
UPSTREAM = DEFAULTS.supervisor.upstream_port


@pytest.fixture
def make_profile(own_loopback, make_daemon):
    """Installations with default ports."""

    def make(*arguments, port=DEFAULTS.cortex.port):
        daemon = make_daemon(*arguments)
        del daemon.settings["supervisor"]["upstreamPort"], daemon.settings["supervisor"]["sparePort"]
        daemon.configure(cortex={"port": port})
        daemon.http = Http(port)
        return daemon

    return make


@pytest.mark.slow
def test_changing_the_data_folder_and_the_port_is_enough_for_a_second_profile(make_profile):
    personal, work = make_profile(real_cortex()).start(), make_profile(real_cortex(), port=29090).start()
    for name, daemon in (("personal", personal), ("work", work)):
        create(daemon.http, name)
        remember(daemon.http, name)
    assert personal.child_pid != work.child_pid
    assert "port_taken" not in work.run("doctor", "--json").stdout
    kill_cortex(work)
    assert work.run("restart", "--daemon").returncode == 0

    personal.stop()
    work.stop()
    work.start()
    personal.start()
    for name, daemon in (("personal", personal), ("work", work)):
        assert daemon.status()["cortex"]["owned"]
        assert stored_triples(daemon.http) == stored_memories(daemon.http) == [name]


@pytest.mark.slow
def test_a_second_profile_attaches_to_a_cortex_started_by_hand_only_on_its_own_data(make_profile, tmp_path):
    work = make_profile(port=29090)
    for folder, owned in ((tmp_path / "personal", True), (work.layout.data, False)):
        with BareCortex(work.binary, folder, port=UPSTREAM):
            assert work.start().status()["cortex"]["owned"] is owned
            work.stop()


@pytest.mark.slow
def test_an_upstream_port_that_is_set_is_never_shared_with_another_supervisors_child(make_daemon):
    first = make_daemon(standin_env={"STANDIN_IGNORE_SIGTERM": "1"}).start()
    child = first.child_pid

    def refusal(**cortex):
        second = make_daemon(cortex=cortex, supervisor={"upstreamPort": first.upstream_port})
        refused = second.run("run")
        assert (refused.returncode, second.trace) == (78, [])
        return refused.stderr

    said = "held by the Cortex of another cortex-supervisor"
    assert said in refusal() and "change supervisor.upstreamPort" in refusal(autoStart=False)
    first.kill()
    assert [process.pid for process in first.children()] == [child]
    assert said in refusal()


@pytest.mark.slow
def test_the_port_stays_reserved_between_one_child_and_the_next(make_daemon):
    first = make_daemon(supervisor={"restart": {"maxAttempts": 0}}).start()
    create(first.http, "first")
    os.kill(first.child_pid, signal.SIGKILL)
    first.wait_for_state("failed")

    second = make_daemon(supervisor={"upstreamPort": first.upstream_port}).start("absent")
    assert "is kept for the Cortex of another" in second.status()["reasons"][0]["message"]
    assert first.control("POST", "restart").status == 200
    wait_until(lambda: "is held by the Cortex of another" in second.status()["reasons"][0]["message"])
    assert (stored_triples(first.http), second.trace, second.status()["status"]) == (["first"], [], "unhealthy")
