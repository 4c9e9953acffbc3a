"""What commands say of a daemon that is not the one that they would start, and of writes that a stop leaves."""

import json

import pytest

import cortex_supervisor
from tests.support.api import TRIPLES, triple
from tests.support.net import free_port


def test_ensure_and_status_name_both_versions_and_the_way_to_change_over(invoke, scripted):
    assert invoke("ensure").stderr == ""
    scripted.status["version"] = "0.0.9"
    both = f"runs version 0.0.9, and version {cortex_supervisor.__version__} is installed"
    for said in (invoke("ensure").stderr, invoke("status").stdout):
        assert both in said and "restart --daemon" in said
    with pytest.warns(UserWarning, match=both):
        assert cortex_supervisor.ensure() == scripted.url


def test_ensure_says_that_the_daemon_runs_with_other_settings_until_they_are_applied(invoke, make_daemon):
    def note():
        result = invoke("ensure", "--config", daemon.config)
        assert (result.exit_code, result.stdout) == (0, f"http://127.0.0.1:{daemon.port}\n")
        return result.stderr

    daemon = make_daemon(False).start("absent")
    assert note() == ""
    daemon.config.write_text(f"// Only a comment is new.\n{daemon.config.read_text()}")
    assert note() == ""
    daemon.configure(supervisor={"holdMs": 1})
    assert "other settings: supervisor.holdMs. To apply these, run `cortex-supervisor reload`" in note()
    daemon.configure(cortex={"port": free_port()})
    assert daemon.control("POST", "reload").status == 200
    assert "other settings: cortex.port. To apply these, run `cortex-supervisor restart --daemon`" in note()
    daemon.configure(supervisor={"holdMs": "long"})
    assert "these are wrong" in note()


def test_stop_says_how_many_writes_wait_and_where(invoke, make_daemon):
    daemon = make_daemon(False).start("absent")
    assert [daemon.http.post(TRIPLES, triple(name)).status for name in "ab"] == [202, 202]
    assert f"Still queued: 2 writes, in {daemon.layout.journal}" in invoke("stop", "--config", daemon.config).stdout

    pid = daemon.start("absent").process.pid
    expected = {"stopped": True, "pid": pid, "pending": 2, "journal": str(daemon.layout.journal)}
    assert cortex_supervisor.stop(daemon.config) == expected
    assert daemon.process.poll() == 0
    assert cortex_supervisor.stop(daemon.config) == {"stopped": False, "pid": None}


@pytest.mark.slow
def test_writes_that_the_stop_itself_delivers_are_not_said_to_wait(invoke, make_daemon):
    daemon = make_daemon(cortex={"resilience": {"maxRetries": 0, "circuitThreshold": 1, "circuitResetMs": 600_000}})
    daemon.start().fault({"path": TRIPLES, "method": "POST", "status": 503})
    assert daemon.http.post(TRIPLES, triple("a")).status == 202
    daemon.fault()
    assert daemon.status()["journal"]["pending"] == 1
    stopped = json.loads(invoke("stop", "--json", "--config", daemon.config).stdout)
    assert stopped == {"stopped": True, "pid": daemon.process.pid}


def test_dir_shows_the_public_names_and_no_others():
    names = [name for name in dir(cortex_supervisor) if not name.startswith("_")]
    assert names == ["NotRunning", "Status", "Stopped", "SupervisorError", "ensure", "status", "stop"]
    assert all(callable(getattr(cortex_supervisor, name)) for name in names)
