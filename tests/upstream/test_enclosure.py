"""With `upstreamPort` unset, nobody else can reach our Cortex."""

import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from itertools import pairwise
from pathlib import Path
from socketserver import TCPServer

import psutil
import pytest

from tests.support.accounts import AS_A_USER, STRANGER, WITHOUT_NAMESPACES, as_account
from tests.support.api import STRICT, TRIPLES, stored_memories, stored_triples
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import wait_until
from tests.support.recovery import create, remember

DEFAULT_PORT = 19092
pytestmark = pytest.mark.usefixtures("own_loopback")
as_root_and_as_a_user = pytest.mark.parametrize("prefix", [(), AS_A_USER], ids=["root", "user"])


def address_of(daemon):
    options = dict(pairwise(psutil.Process(daemon.child_pid).cmdline()))
    return options["--host"], int(options["--port"])


def is_open(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def is_hidden(daemon):
    places = address_of(daemon), ("127.0.0.1", DEFAULT_PORT)
    return daemon.status()["cortex"]["openBecause"] is None and not any(is_open(*place) for place in places)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def warnings(daemon):
    findings = json.loads(daemon.run("doctor", "--json").stdout)["findings"]
    return {each["code"]: each["message"] for each in findings if each["topic"] == "ports" and each["level"] != "ok"}


@pytest.mark.slow
@as_root_and_as_a_user
def test_cortex_has_no_open_port_across_a_crash_and_a_handover_and_dies_with_the_daemon(make_daemon, prefix):
    daemon = make_daemon(real_cortex(), quick=False, hidden=True).start(prefix=prefix)
    create(daemon.http, "kept")
    remember(daemon.http, "kept")
    assert is_hidden(daemon) and warnings(daemon) == {}
    assert Path(psutil.Process(daemon.child_pid).exe()).samefile(real_cortex())
    assert {daemon.http.get(TRIPLES).status for _ in range(300)} == {200}, "one lane allows 100"

    daemon.signal_child()
    assert is_hidden(daemon)
    assert daemon.run("restart", "--daemon").returncode == 0
    daemon.wait_until_delivered()
    assert is_hidden(daemon)
    assert stored_triples(daemon.http) == stored_memories(daemon.http) == ["kept"]

    cortex_and_maker = psutil.Process(daemon.process.pid).children()
    assert len(cortex_and_maker) == 2
    daemon.kill()
    wait_until(lambda: all(map(has_ended, cortex_and_maker)), what="them to end with the daemon")


@as_root_and_as_a_user
def test_the_maker_of_sockets_is_replaced_and_cortex_is_left_alone(make_daemon, prefix):
    daemon = make_daemon(real_cortex(), quick=False, hidden=True).start(prefix=prefix)
    ours, child = psutil.Process(daemon.process.pid), daemon.child_pid
    [maker] = [each for each in ours.children() if each.pid != child]
    maker.kill()
    for _ in range(100):  # A HEAD uses up its connection to Cortex.
        assert daemon.http.request("HEAD", TRIPLES, headers=STRICT).status == 200
    assert not maker.is_running()
    assert (daemon.child_pid, len(ours.children())) == (child, 2)


@pytest.mark.slow
def test_where_namespaces_are_refused_the_address_is_random_and_doctor_says_so(make_daemon):
    daemon = make_daemon(real_cortex(), quick=False, hidden=True).start(prefix=WITHOUT_NAMESPACES)
    create(daemon.http, "kept")
    host, port = address_of(daemon)
    assert is_open(host, port) and not is_open("127.0.0.1", port) and not is_open("127.0.0.1", DEFAULT_PORT)
    assert "refuses a network namespace" in warnings(daemon)["cortex_open"]
    daemon.signal_child()
    daemon.wait_until_delivered()
    assert address_of(daemon)[0] != host and stored_triples(daemon.http) == ["kept"]


def test_p2p_gets_the_machines_network_and_a_reload_never_opens_the_default_port(make_daemon):
    def restart_with(**settings):
        daemon.configure(**settings)
        assert [daemon.control("POST", order).status for order in ("reload", "restart")] == [200, 200]

    daemon = make_daemon(hidden=True).start()
    restart_with(cortex={"p2p": {"enabled": True}})
    assert is_open(*address_of(daemon)) and "cortex.p2p" in daemon.status()["cortex"]["openBecause"]
    restart_with(cortex={"p2p": {"enabled": False}}, supervisor={"upstreamPort": daemon.upstream_port})
    assert is_hidden(daemon)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", [(), AS_A_USER, WITHOUT_NAMESPACES], ids=["root", "user", "refused"])
def test_the_orphan_of_a_killed_daemon_is_flushed_and_stopped(make_daemon, wrapper, prefix):
    daemon = make_daemon(hidden=True)
    daemon.install(wrapper(daemon.binary.rename(daemon.home / "standin")))  # Only the wrapper dies with the daemon.
    # Both daemons must be in the same user namespace, as they are on a real machine.
    with subprocess.Popen(
        [*prefix, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as one:
        one.stdout.readline()
        join = ("nsenter", "--preserve-credentials", f"--user=/proc/{one.pid}/ns/user") if prefix else ()
        daemon.start(prefix=join)
        create(daemon.http, "kept")
        [orphan] = psutil.Process(daemon.child_pid).children()
        daemon.kill()
        assert "orphan" in warnings(daemon)
        before = len(daemon.trace)
        daemon.start(prefix=join).wait_until_delivered()
    assert has_ended(orphan) and "flush" in daemon.trace[before], daemon.trace[before:]
    assert stored_triples(daemon.http) == ["kept"]


def test_it_attaches_on_the_default_port_and_hides_its_own_once_that_one_has_gone(make_daemon):
    daemon = make_daemon(real_cortex(), hidden=True)
    with BareCortex(real_cortex(), daemon.layout.data, port=DEFAULT_PORT):
        cortex = daemon.start().status()["cortex"]
        assert (cortex["owned"], cortex["openBecause"]) == (False, "the supervisor did not start it")
    daemon.wait_for(lambda status: status["cortex"]["owned"] and status["cortex"]["state"] == "running")
    assert is_hidden(daemon)


def test_another_account_on_the_default_port_is_sent_nothing(make_daemon):
    daemon = make_daemon(hidden=True)
    with as_account(STRANGER):
        theirs = socket.create_server(("127.0.0.1", DEFAULT_PORT))
    with theirs:
        assert daemon.start().status()["cortex"]["owned"]
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()


class LikeCortex(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/api/v1/health" else 404)
        self.end_headers()
        self.wfile.write(b'{"status": "healthy", "components": {}}')


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_another_accounts_cortex_on_the_main_port_is_used_only_once_that_account_is_named(make_daemon, host):
    daemon = make_daemon(hidden=True, cortex={"host": host})
    with as_account(STRANGER):
        theirs = TCPServer(("127.0.0.1", daemon.port), LikeCortex)
    with theirs, ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        thread.submit(theirs.serve_forever)
        stack.callback(theirs.shutdown)
        refused = daemon.run("ensure")
        assert (refused.returncode, "supervisor.accounts" in refused.stderr) == (78, True)
        daemon.configure(supervisor={"accounts": [STRANGER]})
        assert daemon.run("ensure").stdout.strip().endswith(f":{daemon.spare_port}")


@pytest.mark.slow
def test_a_trial_an_update_and_a_command_with_no_daemon_work_inside(make_daemon, tmp_path):
    daemon = make_daemon(real_cortex(), hidden=True).start()
    create(daemon.http, "kept")
    daemon.wait_for(lambda status: status["archive"]["state"] == "ready")
    daemon.stop()
    (daemon.layout.database / "conf").write_bytes(os.urandom(200))
    daemon.start().wait_until_delivered()
    assert any("rebuilt from the archive" in each for each in daemon.incidents("repair"))
    daemon.binary.unlink()
    shutil.copy(real_cortex(), daemon.binary)
    failed = daemon.run("update", real_cortex("0.6.3"))
    assert failed.returncode == 1 and "rolled back" in failed.stdout + failed.stderr, failed
    daemon.wait_until_delivered()
    assert is_hidden(daemon)
    assert daemon.run("export", tmp_path / "all.jsonl").returncode == 0
    daemon.stop()

    other = make_daemon(real_cortex(), hidden=True)
    imported = other.run("import", tmp_path / "all.jsonl", "--yes")
    assert imported.returncode == 0, imported.stderr
    other.start().wait_until_delivered()
    assert stored_triples(other.http) == ["kept"]
