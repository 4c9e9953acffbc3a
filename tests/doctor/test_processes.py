"""The ports, the lock, and a running daemon."""

import errno
import json
import os
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cortex_supervisor import client
from cortex_supervisor.files import identity, write_record
from tests.support import api
from tests.support.binaries import real_cortex
from tests.support.net import free_port

CORTEX = {api.HEALTH: {"status": "healthy", "components": {}}}
SUPERVISOR = {"/_supervisor/status": {"cortex": {}, "breakers": {}, "pid": 1}}


@contextmanager
def serving(port, documents):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps(documents.get(self.path)).encode()
            self.send_response(200 if self.path in documents else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield
        finally:
            server.shutdown()
            thread.join()


@pytest.mark.parametrize(
    ("port", "documents", "level", "code", "said"),
    [
        ("port", {}, "fault", "port_taken", "change cortex.port"),
        ("port", SUPERVISOR, "fault", "port_taken", "another cortex-supervisor"),
        ("port", CORTEX, "fault", "bare_cortex", "bypass"),
        ("upstream_port", {}, "fault", "port_taken", "change supervisor.upstreamPort"),
        ("upstream_port", CORTEX, "warning", "attached", "attaches"),
        ("spare_port", {}, "warning", "port_taken", "change supervisor.sparePort"),
    ],
)
def test_whoever_holds_a_port_is_named(patient, port, documents, level, code, said):
    number = getattr(patient.daemon, port)
    with serving(number, documents):
        text = patient.has_only(level, code)
    assert said in text
    assert f"port {number}" in text


def test_a_taken_spare_port_is_a_fault_when_it_is_needed(patient):
    with serving(patient.daemon.port, CORTEX), serving(patient.daemon.spare_port, {}):
        assert patient.examine()["port_taken"].level == "fault"


def test_a_host_that_is_not_this_machines_is_a_fault(patient, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EADDRNOTAVAIL, os.strerror(errno.EADDRNOTAVAIL))

    monkeypatch.setattr(socket, "create_server", refuse)
    assert "cortex.host" in patient.has_only("fault", "host_unusable")


def test_a_live_holder_of_the_lock_is_a_fault_unless_its_cortex_answers(patient):
    patient.layout.create()
    patient.layout.lock.write_text(str(os.getppid()))
    assert f"PID {os.getppid()}" in patient.has_only("fault", "lock_held")
    with serving(patient.daemon.upstream_port, CORTEX):
        assert {code: each.level for code, each in patient.examine().items()} == {
            "attached": "warning",
            "lock_shared": "warning",
        }
    patient.layout.lock.write_text("999999999")
    assert "is dead" in patient.has_only("warning", "lock_stale")


def test_a_daemon_that_does_not_answer_is_a_fault(patient, monkeypatch):
    monkeypatch.setattr(client, "find", partial(client.find, timeout=0.05))
    patient.layout.create()
    with socket.create_server(("127.0.0.1", port := free_port())):
        contact = {"pid": os.getpid(), "url": f"http://127.0.0.1:{port}", "token": "x"}
        write_record(patient.layout.contact, contact | {"folder": identity(patient.layout.data)})
        assert "frozen" in patient.has_only("fault", "daemon_silent")


@pytest.mark.slow
def test_doctor_follows_a_daemon_on_the_real_cortex_through_a_failure_and_its_own_death(patient):
    daemon = patient.daemon
    daemon.install(real_cortex())
    daemon.configure(supervisor={"restart": {"maxAttempts": 0}})
    daemon.start().wait_for(lambda status: status["status"] == "healthy")
    done = daemon.run("doctor")
    assert done.returncode == 0, done
    for said in ("is Cortex 0.9.1", f"the daemon's Cortex (PID {daemon.child_pid})", "The daemon holds it", "0 faults"):
        assert said in done.stdout

    os.kill(daemon.child_pid, 9)
    daemon.wait_for_state("failed")
    assert daemon.http.post(api.TRIPLES, api.triple("waiting")).status == 202
    done = daemon.run("doctor", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["faults"]) == (1, 1)
    [finding] = (each for each in report["findings"] if each["level"] == "fault")
    assert (finding["topic"], finding["code"]) == ("daemon", "cortex_failed")
    assert "cortex-supervisor restart" in finding["mend"]

    daemon.configure(cortex={"port": free_port()})
    assert patient.examine()["port_unserved"].level == "warning"

    daemon.kill()
    before = patient.files()
    found = patient.examine()
    assert patient.files() == before
    assert list(found) == ["lock_stale", "writes_pending", "backup_missing"]
    assert "1 write " in found["writes_pending"].message


def test_the_child_of_an_earlier_run_is_not_taken_for_a_stranger(patient, monkeypatch):
    port = patient.daemon.upstream_port
    monkeypatch.setattr("cortex_supervisor.doctor.network.find_orphan", lambda layout: (os.getpid(), port))
    with serving(port, CORTEX):
        assert "earlier run" in patient.has_only("warning", "orphan")


@pytest.mark.slow
def test_settings_that_the_daemon_has_not_read_are_a_warning_until_it_reloads(patient):
    daemon = patient.daemon
    daemon.install(real_cortex())
    daemon.start().wait_for(lambda status: status["status"] == "healthy")
    daemon.configure(supervisor={"dialect": "mayros"})
    finding = patient.examine()["settings_not_in_force"]
    assert (finding.level, finding.message) == ("warning", "The daemon runs with other settings: supervisor.dialect.")
    assert "cortex-supervisor reload" in finding.mend
    assert daemon.run("reload").returncode == 0
    assert "settings_not_in_force" not in patient.examine()
