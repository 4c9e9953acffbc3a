"""Canaries change the verdict and nothing else."""

import asyncio
import json
import socket

import psutil
import pytest

from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Check, Settings
from cortex_supervisor.supervise import checks
from tests.supervise.provider import Provider
from tests.support.api import HEALTH, TRIPLES, triple
from tests.support.net import free_port, wait_until
from tests.support.outage import kind, wait_for_verdict


def errors(status):
    return {check["name"]: check["error"] for check in status["checks"]}


async def run_check(**fields):
    return await checks.run_check(Check(name="check", **fields), Settings())


def test_each_kind_of_check_degrades_the_verdict_and_clears_by_itself(make_daemon, tmp_path):
    port, flag = free_port(), tmp_path / "a file; with $spaces"
    targets = {"url": f"http://127.0.0.1:{port}/?key=hunter2", "tcp": f"127.0.0.1:{port}", "command": ["ls", str(flag)]}
    configured = [{"name": name, name: target, "intervalMs": 100} for name, target in targets.items()]
    daemon = make_daemon(supervisor={"checks": configured}).start()
    http, pid = daemon.http, daemon.child_pid

    status = daemon.wait_for(lambda status: all(errors(status).values()), "every check to fail")
    assert errors(status)["url"] == errors(status)["tcp"] == "connection refused"
    assert errors(status)["command"].startswith("exit code")
    assert (status["status"], [reason["code"] for reason in status["reasons"]]) == ("degraded", ["check_failing"] * 3)
    assert "hunter2" not in json.dumps(status) + daemon.log
    assert kind(http.post(TRIPLES, triple("a"))) == (201, None)

    flag.touch()
    with Provider(port, 503) as provider:
        daemon.wait_for(lambda status: errors(status) == {"url": "HTTP 503", "tcp": None, "command": None})
        provider.status = 204
        wait_for_verdict(daemon, "healthy")

    daemon.configure(supervisor={"checks": [configured[1] | {"critical": True}]})
    daemon.control("POST", "reload")
    assert wait_for_verdict(daemon, "unhealthy", "check_failing")["check_failing"].startswith("tcp: connection refused")
    assert (http.get("/health").status, http.get(HEALTH).json["status"]) == (503, "healthy")
    assert kind(http.post(TRIPLES, triple("b"))) == (201, None)
    assert daemon.child_pid == pid


def test_a_check_that_hangs_delays_neither_start_nor_stop_and_is_unhealthy_only_if_critical(make_daemon, tmp_path):
    record = tmp_path / "pid"
    hangs = {"command": ["sh", "-c", 'echo $$ > "$0"; exec sleep 120', str(record)], "timeoutMs": 120_000}
    daemon = make_daemon(supervisor={"checks": [hangs | {"name": "slow"}]}).start()
    daemon.wait_for(lambda status: status["ready"] and status["status"] == "healthy")
    first = int(wait_until(lambda: record.exists() and record.read_text()))
    record.unlink()

    daemon.configure(supervisor={"checks": [hangs | {"name": "slow", "critical": True}]})
    daemon.control("POST", "reload")
    wait_for_verdict(daemon, "unhealthy", "check_pending")
    second = int(wait_until(lambda: record.exists() and record.read_text()))
    daemon.stop()
    assert not psutil.pid_exists(first) and not psutil.pid_exists(second)


async def test_a_check_names_what_went_wrong(tmp_path):
    assert await run_check(command=[str(tmp_path / "missing")]) == "no such file or directory"
    assert await run_check(command=["sh", "-c", "echo hunter2; exit 7"]) == "exit code 7"
    assert await run_check(command=["sleep", "30"], timeoutMs=50) == "timed out"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert await run_check(url=f"http://127.0.0.1:{silent.getsockname()[1]}/", timeoutMs=50) == "timed out"
    with Provider(port := free_port()):
        assert await run_check(url=f"https://127.0.0.1:{port}/") is not None


async def test_a_failing_check_is_retried_with_a_backoff_that_stops_at_its_interval(monkeypatch, tmp_path):
    outcomes, pauses, said = ["down"] * 5 + [None, "down"], [], []

    async def scripted(check, settings):
        return outcomes[len(pauses)]

    async def note_pause(seconds):
        pauses.append(seconds)
        if len(pauses) == len(outcomes):
            raise EOFError

    class Incidents:
        def record(self, kind, message, bad=False):
            said.append(bad)

    monkeypatch.setattr(checks, "run_check", scripted)
    monkeypatch.setattr(asyncio, "sleep", note_pause)
    settings = Settings(supervisor={"checks": [{"name": "check", "command": ["true"], "intervalMs": 3000}]})
    with pytest.RaisesGroup(EOFError):
        await checks.Checks(Current(settings, tmp_path), Incidents()).run()
    assert pauses == [0.5, 1, 2, 3, 3, 3, 0.5]
    assert said == [True, False, True]
