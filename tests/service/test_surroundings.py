"""The daemon keeps serving whatever becomes of its terminal, its log's reader or its installed files."""

import fcntl
import os
import pty
import shutil
import sys
import sysconfig
import termios
from pathlib import Path

import pytest

import cortex_supervisor
from tests import standin
from tests.support.api import stored_triples
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.recovery import create, kill_cortex, restart

AS_ITS_TERMINAL = ["setsid", "--ctty", "--wait"]


@pytest.mark.slow
def test_a_terminal_that_is_paused_and_then_closed_holds_up_nothing_and_the_exit_is_clean(make_daemon):
    keyboard, terminal = pty.openpty()
    daemon = make_daemon().start(prefix=AS_ITS_TERMINAL, stdin=terminal, stdout=terminal, stderr=terminal)
    termios.tcflow(terminal, termios.TCOOFF)  # What Ctrl-S does.
    kill_cortex(daemon)
    create(daemon.http, "paused")

    os.close(terminal)
    os.close(keyboard)
    kill_cortex(daemon)
    assert stored_triples(daemon.http) == ["paused"]
    assert daemon.run("stop").returncode == daemon.process.wait(timeout=60) == 0


@pytest.mark.slow
def test_a_full_log_pipe_holds_up_neither_serving_nor_a_handover_nor_the_stop(make_daemon):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    daemon = make_daemon().start(stdout=writer, stderr=writer)
    kill_cortex(daemon)
    assert daemon.run("restart", "--daemon").returncode == 0
    daemon.wait_for_state("running")
    create(daemon.http, "unread")
    daemon.stop()
    os.close(reader)
    os.close(writer)


@pytest.mark.slow
def test_with_its_installation_removed_it_does_all_that_it_did_before(make_daemon, tmp_path):
    daemon, installed = make_daemon(real_cortex()), tmp_path / "installed"
    shutil.copytree(Path(cortex_supervisor.__file__).parent, installed / "ours" / "cortex_supervisor")
    (installed / "libraries").symlink_to(sysconfig.get_path("purelib"))
    (installed / "python").symlink_to(os.path.realpath(sys.executable))
    # With no setpriv on PATH, each child is started through Python.
    variables = {"PYTHONPATH": f"{installed}/ours:{installed}/libraries", "PATH": "/nowhere"}
    daemon.start(prefix=[installed / "python", "-S"], env=variables)
    create(daemon.http, "before")
    shutil.rmtree(installed)

    kill_cortex(daemon)
    restart(daemon)
    for route in ("", "status", "health", "metrics", "logs", "queue"):
        assert daemon.control("GET", route).status == 200, route
    mayros = daemon.home / ".mayros"
    mayros.mkdir(exist_ok=True)
    (mayros / ".env").write_text("TOKEN=from-a-file\n")
    block = "{cortex: {authToken: '${TOKEN}'}}"
    (mayros / "mayros.json").write_text(f"{{plugins: {{entries: {{'memory-semantic': {{config: {block}}}}}}}}}")
    daemon.configure(supervisor={"backup": {"folder": str(tmp_path / "backups"), "intervalMs": 1000}})
    assert "cortex.authToken" in daemon.control("POST", "reload").json["changed"]
    wait_until(lambda: daemon.status()["backup"]["lastAt"], timeout=60, what="a backup")
    broken = standin.install(tmp_path / "broken", version="1.0.0", env={"STANDIN_EXIT_AT_START": "101"})
    assert "rolled back" in daemon.control("POST", "update", {"candidate": str(broken)}).json["error"]
    daemon.configure(supervisor={"holdms": 1})
    assert "did you mean holdMs" in daemon.control("POST", "reload").json["error"]

    daemon.wait_until_delivered()
    assert stored_triples(daemon.http) == ["before"]
    daemon.stop()
