"""`restart --daemon`. Each daemon runs from a copy of the package, which the test then upgrades or breaks."""

import json
import os
import pty
import shutil
import signal
import socket
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import cortex_supervisor
from cortex_supervisor.errors import AlreadyRunning
from cortex_supervisor.ownership.lock import sole_supervisor
from tests.cli.scripted import ScriptedDaemon
from tests.support.api import FLUSH, TRIPLES, stored_triples, triple
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import Http, free_port, wait_until
from tests.support.remote import open_remote

OLD = cortex_supervisor.__version__


class Installed:
    def __init__(self, daemon):
        self._daemon = daemon
        self._package = daemon.home / "site" / "cortex_supervisor"
        shutil.copytree(Path(cortex_supervisor.__file__).parent, self._package)
        daemon.env["PYTHONPATH"] = str(self._package.parent)

    def append(self, module, line):
        """Returns what undoes it."""
        file = self._package / module
        before = file.read_text()
        file.write_text(f"{before}\n{line}\n")
        return lambda: file.write_text(before)

    def upgrade(self, version):
        self.append("__init__.py", f"__version__ = {version!r}")

    def restart(self):
        done = self._daemon.run("restart", "--daemon", "--json")
        assert done.returncode == 0, done.stderr + self._daemon.log
        return json.loads(done.stdout)


def hand_over(daemon):
    return daemon.control("POST", "handover", {"python": sys.executable})


def descriptors(pid):
    """Its listening sockets and its open files."""
    process = psutil.Process(pid)
    ports = [each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    return sorted(ports), [each.path for each in process.open_files()]


@pytest.mark.slow
def test_in_the_background_every_write_on_both_listeners_succeeds_across_two_upgrades(make_daemon, writing):
    daemon = make_daemon(real_cortex())
    remote, installed = open_remote(daemon), Installed(daemon)
    assert daemon.run("ensure").returncode == 0
    pid = daemon.wait_for_state("running")["pid"]

    for http, before, version in ((daemon.http, OLD, "7.0"), (remote, "7.0", "8.0")):
        installed.upgrade(version)
        with writing(http) as written:
            answer = installed.restart()
        assert (answer["from"], answer["to"], daemon.status()["version"]) == (before, version, version)
        assert stored_triples(http) == sorted(written)
        for each in http.get(f"{TRIPLES}?limit=100000").json["triples"]:
            assert http.delete(f"{TRIPLES}/{each['id']}").status == 204

    ports, files = descriptors(pid)
    assert (ports, files.count(str(daemon.layout.guard))) == (sorted([daemon.port, remote.port]), 1)
    assert descriptors(daemon.child_pid)[0] == [daemon.upstream_port]
    assert daemon.layout.log.read_text().count('"handing over"') == 2
    assert daemon.run("stop").returncode == 0


@pytest.mark.slow
def test_in_a_terminal_it_is_still_the_same_job_with_its_flags_and_ctrl_c_stops_it(make_daemon, writing):
    daemon = make_daemon()
    remote, installed = open_remote(daemon), Installed(daemon)
    daemon.http = Http(free_port())
    keyboard, terminal = pty.openpty()
    with_flag = ["setsid", "--ctty", "--wait", "sh", "-c", f'exec "$@" --port {daemon.http.port}', "-"]
    daemon.start(prefix=with_flag, stdin=terminal)
    pid = daemon.status()["pid"]

    installed.upgrade("7.0")
    with writing(remote) as written:
        assert installed.restart()["pid"] == pid
    assert (daemon.status()["version"], stored_triples(daemon.http)) == ("7.0", sorted(written))

    os.write(keyboard, b"\x03")
    assert (daemon.process.wait(timeout=60), daemon.children()) == (0, [])
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.slow
def test_under_systemd_the_socket_and_the_main_process_stay_and_it_never_says_stopping(
    make_daemon, make_manager, systemd_program, writing
):
    daemon = make_daemon()
    installed, manager = Installed(daemon), make_manager(f"@cortex-supervisor-test-{daemon.port}")
    variables = {"NOTIFY_SOCKET": manager.address, "WATCHDOG_USEC": "30000000", "PYTHONPATH": daemon.env["PYTHONPATH"]}
    activate = [systemd_program("systemd-socket-activate"), f"--listen=127.0.0.1:{daemon.port}"]
    daemon.start(prefix=[*activate, *(f"--setenv={name}={value}" for name, value in variables.items())])

    installed.upgrade("7.0")
    with writing(daemon.http):
        assert installed.restart()["pid"] == daemon.process.pid
    manager.wait_for("WATCHDOG", "1", after=len(manager.messages))
    watchdog = [each["WATCHDOG_USEC"] for each in manager.messages if "WATCHDOG_USEC" in each]
    assert watchdog == ["30000000", "90000000", "30000000"]
    assert not any("STOPPING" in each for each in manager.messages)
    assert descriptors(daemon.child_pid)[0] == [daemon.upstream_port]


@pytest.mark.slow
def test_the_spare_port_is_handed_over_before_and_after_the_main_one_is_had(make_daemon, writing):
    daemon = make_daemon()
    installed, main, spare = Installed(daemon), daemon.http, Http(daemon.spare_port)
    daemon.http = spare
    with BareCortex(daemon.binary, daemon.layout.data, port=daemon.port) as bare:
        daemon.start()
        installed.restart()
        assert (daemon.status()["url"], daemon.status()["cortex"]["owned"]) == (f"http://127.0.0.1:{spare.port}", False)
        bare.terminate()
    daemon.wait_for(lambda status: status["cortex"]["owned"] and status["cortex"]["state"] == "running")
    with writing(spare) as written:
        installed.restart()
    assert stored_triples(main) == sorted(written)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_version_that_cannot_start_leaves_the_old_one_and_its_cortex_untouched(make_daemon, writing):
    daemon = make_daemon()
    installed = Installed(daemon)
    before, settings = daemon.start().status(), daemon.settings

    def refusal():
        answer = hand_over(daemon)
        assert answer.status == 409 and f"the running one ({OLD}) serves on" in answer.json["error"]
        return answer.json["error"]

    with writing(daemon.http), socket.create_server(("127.0.0.1", free_port())) as stranger:
        for module, line, said in [
            ("daemon.py", "import a_missing_library", "No module named 'a_missing_library'"),
            ("daemon.py", "raise SystemExit(0)", "said nothing"),
            ("admin/metrics.py", "import a_late_library", "No module named 'a_late_library'"),
            ("proxy/server.py", "del Server.__init__", "takes no arguments"),
            ("journal/file.py", "FORMATS = FORMATS[:1]", "a newer cortex-supervisor wrote it"),
        ]:
            undo = installed.append(module, line)
            assert said in refusal()
            undo()
        taken = stranger.getsockname()[1]
        for change, said in [
            ({"supervisor": {"holdMs": "long"}}, "supervisor.holdMs: expected"),
            ({"supervisor": {"upstreamPort": taken}}, "Check supervisor.upstreamPort"),
            ({"supervisor": {"remote": {"host": "127.0.0.1", "port": free_port(), "certFile": "none"}}}, "for TLS"),
            ({"cortex": {"dataDir": "elsewhere"}}, "cortex.dataDir is no longer"),
        ]:
            daemon.configure(**change)
            assert said in refusal()
            daemon.settings = settings

    after = daemon.status()
    assert (after["pid"], after["cortex"]["pid"], after["ready"]) == (before["pid"], before["cortex"]["pid"], True)
    daemon.log_path.write_text("")  # It quotes the tracebacks of the trials.


@pytest.mark.slow
def test_a_version_that_cannot_open_the_real_stores_leaves_the_old_one_serving(make_daemon, writing):
    daemon = make_daemon(quick=False)
    installed, layout = Installed(daemon), daemon.layout
    (left := layout.ours / "handover-killed").mkdir(parents=True)
    before = daemon.start().wait_for(lambda status: status["ready"])
    assert not left.exists()
    assert daemon.http.post(TRIPLES, triple("first")).status < 300
    daemon.wait_for(lambda status: status["archive"]["triples"])

    def refusal():
        answer = hand_over(daemon)
        assert answer.status == 409 and "serves on" in answer.json["error"]
        return answer.json["error"]

    with writing(daemon.http):
        step = "CREATE TABLE none (n CHECK (n = 0)); INSERT INTO none SELECT count(*) FROM facts;"
        undo = installed.append("archive/formats.py", f"FORMATS = [*FORMATS, {step!r}]")
        assert f"cannot open the archive {layout.archive}: CHECK constraint failed" in refusal()
        undo()
        undo = installed.append("ownership/trial_stores.py", "_ROOM = 2**50")
        assert "MiB of free space" in refusal()
        undo()
        undo = installed.append("ownership/handover.py", "_OWN_SECONDS = 0\ncopy_stores = lambda *_: signal.pause()")
        assert "Stop the daemon, and start it again" in refusal()
        undo()
        with closing(sqlite3.connect(layout.archive)) as archive:
            archive.execute("PRAGMA user_version = 99")
        assert f"cannot read {layout.archive}: a newer" in refusal()
    after = daemon.status()
    assert (after["pid"], after["cortex"]["pid"], after["ready"]) == (before["pid"], before["cortex"]["pid"], True)
    assert list(layout.ours.glob("handover-*")) == []


@pytest.mark.slow
def test_a_failed_trial_fails_the_command_and_new_ports_take_effect_after_a_good_one(make_daemon):
    daemon = make_daemon(False).start("absent")
    assert daemon.http.post(TRIPLES, triple("queued")).status == 202
    assert daemon.control("POST", "handover", {"python": "/no/such/python"}).status == 409
    daemon.configure(supervisor={"holdms": 1})
    refused = daemon.run("restart", "--daemon")
    assert refused.returncode == 1 and "serves on" in refused.stderr and "holdms: unknown key" in refused.stderr

    del daemon.settings["supervisor"]["holdms"]
    remote, port = open_remote(daemon), free_port()
    daemon.configure(cortex={"port": port})
    assert "has taken over" in daemon.run("restart", "--daemon").stdout
    assert descriptors(daemon.process.pid)[0] == sorted([port, remote.port])
    assert Http(port).get("/_supervisor/status").json["journal"]["pending"] == 1


@pytest.mark.slow
def test_the_data_folder_stays_locked_between_the_versions_and_a_reload_kills_neither(make_daemon):
    daemon = make_daemon(False)
    installed, arrived, gate = Installed(daemon), daemon.home / "arrived", daemon.home / "gate"
    daemon.start("absent").wait_for(lambda status: status["ready"])
    os.mkfifo(gate)
    pause = f"if os.getpid() == {daemon.process.pid}: open({str(arrived)!r}, 'w'); open({str(gate)!r}).read()"
    installed.append("__init__.py", f"import os\n{pause}")

    assert hand_over(daemon).status == 202
    wait_until(arrived.exists, timeout=60)
    daemon.process.send_signal(signal.SIGHUP)
    with pytest.raises(AlreadyRunning), sole_supervisor(daemon.layout):
        pass
    gate.write_text("")
    assert daemon.status()["pid"] == daemon.process.pid


@pytest.mark.slow
def test_a_successor_serves_on_where_a_first_start_would_refuse_and_can_change_a_host(make_daemon):
    daemon = make_daemon(False)
    remote = open_remote(daemon)
    daemon.start("absent")
    open_remote(daemon, host="localhost", port=remote.port)
    with ScriptedDaemon(daemon.upstream_port) as stranger:
        threading.Thread(target=stranger.serve_forever, args=[0.005]).start()
        done = daemon.run("restart", "--daemon", env={"CORTEX_SUPERVISOR_SUPERVISOR__HOLD_MS": "1"})
        stranger.shutdown()
    assert "has taken over" in done.stdout and "supervisor.holdMs. It keeps the file" in done.stdout, done
    assert remote.post(TRIPLES, triple("queued")).status == 202


def test_a_stop_during_a_handover_is_a_stop(make_daemon):
    daemon = make_daemon().start()
    daemon.wait_for(lambda status: status["ready"])
    daemon.fault({"path": FLUSH, "gate": "flush"})
    assert hand_over(daemon).status == 202
    wait_until(lambda: "handing over" in daemon.log)
    daemon.process.terminate()
    daemon.open_gate("flush")
    assert (daemon.process.wait(timeout=60), daemon.layout.contact.exists()) == (0, False)
