"""Who runs Cortex, for each thing that the daemon can find at its start."""

import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import dropwhile

import pytest

from tests import standin
from tests.support.api import STRICT, TRIPLES, stored_triples, triple
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import Http, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties a child to its parent")


def live_pids(daemon):
    return [process.pid for process in daemon.children()]


@linux_only
@pytest.mark.slow
def test_a_killed_daemon_takes_its_child_along_and_one_that_lingers_is_stopped_by_the_next(make_daemon):
    daemon = make_daemon(standin_env={"STANDIN_IGNORE_SIGTERM": "1"}, supervisor={"stop": {"killMs": 300}}).start()
    orphan = daemon.child_pid
    daemon.kill()
    wait_until(lambda: "signal SIGTERM" in daemon.trace)
    assert live_pids(daemon) == [orphan]

    seen = len(daemon.trace)
    daemon.start()
    assert live_pids(daemon) == [daemon.child_pid] != [orphan]
    # Linux may repeat the first signal, as the child passes from one dying thread of its parent to the next.
    since = list(dropwhile("signal SIGTERM".__eq__, daemon.trace[seen:]))
    assert since[:3] == ["request POST /api/v1/flush", "signal SIGTERM", f"start {daemon.child_pid}"]
    assert daemon.run("stop").returncode == 0
    assert (daemon.process.wait(timeout=20), live_pids(daemon)) == (0, [])


@linux_only
@pytest.mark.parametrize("env", [{}, {"PATH": "/nowhere"}], ids=["with setpriv", "without"])
def test_the_real_cortex_does_not_outlive_a_killed_daemon(make_daemon, env):
    daemon = make_daemon(real_cortex()).start(env=env)
    assert live_pids(daemon) == [daemon.child_pid]
    daemon.kill()
    wait_until(lambda: not daemon.children(), what="the child to exit")


def test_a_cortex_that_a_wrapper_left_behind_is_still_ours_to_stop(make_daemon, wrapper, tmp_path):
    daemon = make_daemon(wrapper(standin.install(tmp_path / "standin"))).start()
    daemon.kill()
    assert daemon.start().status()["cortex"]["owned"]
    daemon.stop()
    assert live_pids(daemon) == []


def test_a_cortex_started_by_hand_is_attached_to_and_outlives_the_daemon(make_daemon):
    daemon = make_daemon()
    with BareCortex(real_cortex(), daemon.layout.data, port=daemon.upstream_port) as theirs:
        cortex = daemon.start().status()["cortex"]
        assert (cortex["owned"], cortex["version"], daemon.layout.lock.exists()) == (False, "0.9.1", False)
        assert daemon.http.post(TRIPLES, triple("a")).status == 201
        assert daemon.control("POST", "restart").status == 409
        daemon.stop()
        assert (stored_triples(theirs.http), daemon.trace) == (["a"], [])
        assert "SIGTERM" not in theirs.output


def test_a_bare_cortex_on_the_clients_port_is_served_on_the_spare_one_until_it_and_its_owner_go(make_daemon, bystander):
    daemon = make_daemon()
    with BareCortex(daemon.binary, daemon.layout.data, port=daemon.port) as theirs:
        daemon.layout.lock.write_text(str(bystander.pid))
        main, daemon.http = daemon.http, Http(daemon.spare_port)
        status = daemon.start().status()
        assert (status["status"], daemon.reasons(), status["cortex"]["owned"]) == ("degraded", {"spare_port"}, False)
        assert status["url"] == f"http://127.0.0.1:{daemon.spare_port}"
        assert daemon.http.post(TRIPLES, triple("a")).status == 201
        assert theirs.terminate() == 0

    assert f"PID {bystander.pid}" in daemon.wait_for_state("absent")["reasons"][0]["message"]
    with pytest.raises(ConnectionRefusedError):
        main.get("/health")

    bystander.kill()
    status = daemon.wait_for_state("running")
    assert (status["status"], status["cortex"]["owned"]) == ("healthy", True)
    assert status["url"] == f"http://127.0.0.1:{daemon.port}"
    assert stored_triples(main) == stored_triples(daemon.http) == ["a"]


@pytest.mark.parametrize("which", ["port", "upstream_port"])
def test_a_server_that_agrees_to_everything_is_a_conflict(make_daemon, which):
    methods = []

    class Agreeable(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"status": "healthy", "components": {}}')

        do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            methods.append(self.command)

    daemon = make_daemon()
    port = getattr(daemon, which)
    with HTTPServer(("127.0.0.1", port), Agreeable) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            result = daemon.run("run")
        finally:
            server.shutdown()
    assert (result.returncode, set(methods), daemon.trace) == (78, {"GET"}, [])
    assert f"port {port} is held by a server that is not Cortex" in result.stderr
    assert f"PID {os.getpid()}" in result.stderr or sys.platform != "linux"


@pytest.mark.slow
def test_another_supervisor_on_either_port_is_a_conflict(make_daemon):
    first = make_daemon(False).start("absent")
    for settings in ({"cortex": {"port": first.port}}, {"supervisor": {"upstreamPort": first.port}}):
        result = make_daemon(**settings).run("run")
        assert result.returncode == 78
        assert f"port {first.port} is held by another cortex-supervisor" in result.stderr


def test_a_live_holder_of_the_lock_with_no_cortex_is_waited_for_and_then_named(make_daemon, bystander):
    daemon = make_daemon(supervisor={"health": {"lockWaitMs": 200}})
    daemon.layout.create()
    daemon.layout.lock.write_text(str(bystander.pid))
    result = daemon.run("run")
    assert (result.returncode, daemon.trace, bystander.poll()) == (1, [], None)
    assert f"sleep (PID {bystander.pid})" in result.stderr

    daemon.configure(supervisor={"health": {"lockWaitMs": 60_000}})
    daemon.layout.journal.unlink()
    daemon.spawn()
    wait_until(daemon.layout.journal.exists, timeout=60, what="the daemon to begin")
    with BareCortex(daemon.binary, daemon.layout.data, port=daemon.port):
        daemon.http = Http(daemon.spare_port)
        assert not daemon.wait_for_state("running")["cortex"]["owned"]
    assert daemon.layout.lock.read_text() == str(bystander.pid)


def test_with_no_binary_or_no_auto_start_it_serves_as_absent_and_keeps_looking(make_daemon):
    def set_auto_start(value):
        daemon.configure(cortex={"autoStart": value})
        assert daemon.control("POST", "reload").status == 200

    daemon = make_daemon(False).start("absent")
    health = daemon.http.get("/health")
    assert (health.status, health.json["status"]) == (200, "degraded")
    assert str(daemon.binary) in health.json["reasons"][0]["message"]
    assert daemon.http.get(TRIPLES, headers=STRICT).status == 503

    set_auto_start(False)
    daemon.install()
    daemon.wait_for(lambda status: "autoStart is false" in status["reasons"][0]["message"])
    with BareCortex(daemon.binary, daemon.layout.data, port=daemon.upstream_port) as theirs:
        assert not daemon.wait_for_state("running")["cortex"]["owned"]
        assert (daemon.trace, daemon.layout.lock.exists()) == ([], False)
        set_auto_start(True)
        os.kill(theirs.pid, signal.SIGKILL)
        assert daemon.wait_for_another_child(None)["cortex"]["owned"]
