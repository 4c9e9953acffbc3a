"""The record against what a client really saw, on the real Cortex with the shipped defaults."""

import http.client
import itertools
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from cortex_supervisor.proxy.traffic import SLOW_SECONDS
from tests.support import api
from tests.support.binaries import real_cortex
from tests.support.daemon import COMMAND
from tests.support.net import wait_until

pytestmark = pytest.mark.slow

DOOR_SECONDS = 0.5
"""The client's clock also runs while it connects and waits for a core, which the daemon cannot see."""


class Seen(NamedTuple):
    began: float
    seconds: float
    outcome: str
    """`live`, a fallback's name, `failed` or `refused`."""


class Agent:
    """One thread writes and one reads. Each keeps its own notes of every request."""

    def __init__(self, http):
        self.seen = []
        self._http = http
        self._names = itertools.count()

    @contextmanager
    def working(self):
        done = threading.Event()
        threads = [threading.Thread(target=self._work, args=(ask, done)) for ask in (self._write, self._read)]
        self.seen = []
        for thread in threads:
            thread.start()
        try:
            self.wait_for_answers()
            yield
            self.wait_for_answers()
        finally:
            done.set()
            for thread in threads:
                thread.join()

    def wait_for_answers(self):
        since = len(self.seen)
        wait_until(lambda: [each.outcome for each in self.seen[since:][-10:]] == ["live"] * 10, timeout=60)

    def count(self, outcome):
        return sum(each.outcome == outcome for each in self.seen)

    @property
    def slowest(self):
        return max(each.seconds for each in self.seen)

    @property
    def refused_for(self):
        refused = [each.began for each in self.seen if each.outcome == "refused"]
        return max(refused) - min(refused)

    def _write(self):
        return self._http.post(api.TRIPLES, api.triple(next(self._names)))

    def _read(self):
        return self._http.get(f"{api.TRIPLES}?subject=test:0")

    def _work(self, ask, done):
        while not done.wait(0.02):
            began = time.monotonic()
            try:
                answer = ask()
                outcome = "failed" if answer.status >= 500 else answer.headers.get(api.FALLBACK, "live")
            except (OSError, http.client.HTTPException):
                outcome = "refused"
            self.seen.append(Seen(began, time.monotonic() - began, outcome))


@pytest.fixture
def daemon(make_daemon):
    daemon = make_daemon(real_cortex(), quick=False).start()
    daemon.wait_for(lambda status: status["archive"]["state"] == "ready")
    return daemon


@pytest.fixture
def agent(daemon):
    return Agent(daemon.http)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def record_of(daemon, agent, cause, times=1):
    """The outages with this cause, once the record has every fallback and failure that the agent saw, and no more."""

    def outages(status):
        return [each for each in status["incidents"] if each["kind"] == "recovery" and cause in each["cause"]]

    def total(status, name):
        return sum(each["figures"][name] for each in status["incidents"] if "figures" in each)

    def agrees(status):
        surely_slow = sum(each.seconds >= SLOW_SECONDS + DOOR_SECONDS for each in agent.seen)
        return (
            len(outages(status)) >= times
            and all(
                total(status, name) == agent.count(name) for name in ("archive", "stale", "empty", "queued", "failed")
            )
            and (total(status, "slow") >= surely_slow or "daemon" in cause)
        )

    status = daemon.wait_for(agrees, f"a record of {[each for each in agent.seen if each.outcome != 'live']}")
    assert status["lastDay"]["outages"] == sum(each["kind"] == "recovery" for each in status["incidents"])
    return outages(status)


def test_a_kill_of_cortex(daemon, agent):
    with agent.working():
        daemon.signal_child()
    [outage] = record_of(daemon, agent, "killed by SIGKILL")
    assert outage["figures"]["held"] >= 1
    assert "No request was affected" not in outage["message"]


def test_a_freeze_of_cortex(daemon, agent):
    with agent.working(), frozen(daemon.child_pid):
        time.sleep(4)
    [outage] = record_of(daemon, agent, "Cortex answered nothing")
    figures = outage["figures"]
    assert agent.slowest >= 2
    assert figures["slowestSeconds"] == pytest.approx(agent.slowest, abs=DOOR_SECONDS)
    assert (figures["seconds"] >= 4 - DOOR_SECONDS, figures["slow"] >= 1, outage["level"]) == (True, True, "warn")


def test_three_short_freezes_of_cortex(daemon, agent):
    with agent.working():
        for number in range(3):
            with frozen(daemon.child_pid):
                time.sleep(1.8)
            wait_until(
                lambda n=number: str(daemon.incidents("recovery")).count("answered nothing") > n, what="its record"
            )
    outages = record_of(daemon, agent, "Cortex answered nothing", times=3)
    assert [each["figures"]["slowestSeconds"] >= 1.8 - DOOR_SECONDS for each in outages] == [True] * 3
    assert " outages, " in daemon.run("status").stdout


@pytest.mark.parametrize(("end", "cause"), [("stop", "was stopped"), ("kill", "was killed or crashed")])
def test_time_with_no_daemon(daemon, agent, end, cause):
    with agent.working():
        getattr(daemon, end)()
        wait_until(lambda: agent.count("refused") >= 175, what="failed requests")
        assert f"The last one was {'stopped' if end == 'stop' else 'seen'}" in daemon.run("status").stderr
        daemon.start()
    [outage] = record_of(daemon, agent, f"the daemon {cause}")
    figures = outage["figures"]
    # A killed daemon was last seen up to 5 s before its end, so the record errs towards the worse.
    assert agent.refused_for <= figures["seconds"]
    assert agent.refused_for - DOOR_SECONDS <= figures["noDaemonSeconds"] <= agent.refused_for + 8
    assert "there was no daemon" in daemon.run("status").stdout


def test_a_frozen_daemon(daemon, agent):
    command = [COMMAND, "ensure", "--config", daemon.config]
    with agent.working(), frozen(daemon.process.pid):
        ensure = subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        said = ensure.stderr.readline()
    assert (ensure.communicate()[0].strip(), ensure.returncode) == (daemon.status()["url"], 0)
    assert f"The daemon (PID {daemon.process.pid}) may be frozen" in said

    [outage] = record_of(daemon, agent, "the daemon was frozen")
    assert agent.slowest >= 3
    assert outage["figures"]["frozenSeconds"] == pytest.approx(agent.slowest, abs=2 * DOOR_SECONDS)
    points = daemon.http.get("/_supervisor/traffic?seconds=600").json["points"]
    assert max(each["slowest"] or 0 for each in points) >= agent.slowest - DOOR_SECONDS
