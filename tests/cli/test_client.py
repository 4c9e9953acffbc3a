import json
import os
import subprocess

import pytest

import cortex_supervisor
from cortex_supervisor import client
from tests.support.net import free_port


@pytest.mark.parametrize("command", ["status", "logs", "restart", "reload"])
def test_with_no_daemon_a_command_says_so_and_creates_nothing(invoke, own_home, command):
    result = invoke(command)
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"no daemon is running on {own_home}/.mayros/cortex-data" in result.stderr
    assert not list(own_home.iterdir())


def test_stop_with_no_daemon_is_harmless(invoke):
    result = invoke("stop")
    assert result.exit_code == 0
    assert "No daemon is running" in result.stdout
    assert json.loads(invoke("stop", "--json").stdout) == {"stopped": False, "pid": None}


@pytest.mark.parametrize("content", [b"", b'{"version": 1, "pid"', b"\xff\0", b"[]", b'{"version": 1, "pid": -1}'])
def test_a_damaged_contact_file_means_no_daemon(default_layout, content):
    default_layout.contact.write_bytes(content)
    with pytest.raises(cortex_supervisor.NotRunning):
        cortex_supervisor.status()


def test_a_contact_file_with_nobody_on_its_port_means_no_daemon(scripted, default_layout):
    default_layout.contact.write_text(json.dumps(scripted.contact | {"url": f"http://127.0.0.1:{free_port()}"}))
    assert client.find(default_layout) is None


@pytest.mark.parametrize("answer", [{"status": "healthy", "pid": 1}, b"OK"])
def test_whoever_has_a_dead_daemons_port_is_never_sent_the_token(invoke, scripted, answer):
    scripted.answers["/_supervisor/status"] = (200, answer)
    assert "no daemon is running" in invoke("restart").stderr
    assert scripted.requests == [("/_supervisor/status", None, None)]


def test_a_daemon_that_our_request_has_started_is_found(scripted, default_layout):
    def activate(_):
        default_layout.contact.write_text(json.dumps(scripted.contact | {"pid": 7, "token": "new"}))
        return 200, scripted.status | {"pid": 7}

    scripted.answers["/_supervisor/status"] = activate
    assert client.find(default_layout).token == "new"


def test_a_daemon_that_does_not_answer_is_not_taken_for_none(scripted, default_layout):
    scripted.answers["/_supervisor/status"] = scripted.hang
    with pytest.raises(client.TimedOut, match=f"PID {os.getpid()}"):
        client.find(default_layout, timeout=0.05)


def test_the_daemons_refusal_is_printed_line_by_line(invoke, scripted):
    scripted.answers["/_supervisor/restart"] = (500, {"error": "Cortex exited:\n\x1b[31mpanic", "code": "FAILED"})
    result = invoke("restart")
    assert (result.exit_code, result.stderr) == (1, "Cortex exited:\n\\x1b[31mpanic\n")
    assert scripted.requests[-1] == ("/_supervisor/restart", "Bearer the-token", {})


def test_a_daemon_that_dies_during_a_command_is_reported(invoke, scripted):
    scripted.answers["/_supervisor/restart"] = lambda _: None
    result = invoke("restart")
    assert result.exit_code == 1
    assert "the connection was closed" in result.stderr


def test_stop_fails_if_the_daemon_dies_instead_of_finishing(invoke, scripted, default_layout):
    with subprocess.Popen(["sleep", "60"]) as process:
        default_layout.contact.write_text(json.dumps(scripted.contact | {"pid": process.pid}))
        scripted.status["pid"] = process.pid
        scripted.answers["/_supervisor/stop"] = lambda _: process.kill() or (202, {})
        result = invoke("stop")
    assert result.exit_code == 1
    assert "did not finish its stop" in result.stderr
