"""Each of Mayros's features on the real Cortex, with no setting for it: in health, among kills, in an outage."""

import os
import signal

import pytest

from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.outage import take_away
from tests.support.recovery import rows

RIGHT = {
    "memory": ([True, True], [{"texts": ["kept <as is>"], "total": 1}, ["the key is arn:aws:x:1:secret:prod/db"]]),
    "rules": (None, ["Be brief"]),
    "traces": (None, [["main tool_call read 3", "main tool_call write 3"], ["cause", "effect"]]),
    "vault": (None, [2, "second"]),
    "keys": (True, [True, False]),
    "policies": (None, [{"kind": "always_deny", "matcher": "rm -rf"}]),
    "budget": (None, [[50], [{"costCents": 30}]]),
    "missions": (None, [2]),
    "indexing": (None, ["after", "file", "new"]),
    "proofs": (["string", "string"], [True, ["warning"], [False, False], {"by": "skill"}]),
    "history": (None, ["node:local", "string", True, {}]),
}
"""What each feature's changes return, and what is then read."""
NEED_CORTEX = {"proofs", "history"}


@pytest.fixture
def start(make_daemon, make_mayros):
    def start(namespace="mayros", **supervisor):
        daemon = make_daemon(real_cortex(), supervisor=supervisor, quick=False)
        mayros = make_mayros(daemon, namespace=namespace)
        daemon.start().wait_for(lambda status: status["archive"]["state"] == "ready")
        return daemon, mayros

    return start


def use(mayros, feature):
    return mayros.do("feature", feature, "act"), mayros.do("feature", feature, "check")


@pytest.mark.parametrize("namespace", ["mayros", "team-7"])
def test_every_feature_works(start, namespace):
    _, mayros = start(namespace)
    assert {feature: use(mayros, feature) for feature in RIGHT} == RIGHT


@pytest.mark.slow
def test_with_cortexs_own_answers_most_do_not(start):
    _, mayros = start(dialect="cortex")
    working = set()
    for feature in RIGHT:
        said = [mayros.ask("feature", feature, step).get("value") for step in ("act", "check")]
        working |= {feature} if tuple(said) == RIGHT[feature] else set()
    assert working == {"missions"}


@pytest.mark.slow
def test_every_feature_works_with_a_kill_before_each_request(start):
    # By default the supervisor would soon stop restarting, and there would be nothing left to kill.
    daemon, mayros = start(restart={"maxAttempts": 1000, "backoffMs": 0})
    killed = []

    def kill():
        if killed:
            daemon.wait_for_another_child(killed[-1])
        killed.append(daemon.wait_until_delivered()["cortex"]["pid"])
        os.kill(killed[-1], signal.SIGKILL)

    mayros.before_each_request(kill)
    for feature, (done, read) in RIGHT.items():
        assert mayros.do("feature", feature, "act") == done, feature
        if feature == "history":  # Until the journal lets a write go, each kill makes a new action of it.
            wait_until(lambda: not rows(daemon, "triple") + rows(daemon, "batch"), what="a saved graph")
        assert mayros.do("feature", feature, "check") == read, feature
    mayros.before_each_request(None)
    daemon.wait_for_another_child(killed[-1])
    assert not daemon.wait_until_delivered()["journal"]["rejected"]
    assert len(killed) > 100
    assert all(mayros.do("feature", feature, "check") == read for feature, (_, read) in RIGHT.items())


@pytest.mark.slow
def test_all_that_is_stored_in_a_long_outage_is_read_back_at_once_and_kept(start):
    daemon, mayros = start()
    take_away(daemon)
    served = {feature: right for feature, right in RIGHT.items() if feature not in NEED_CORTEX}
    assert {feature: use(mayros, feature) for feature in served} == served
    for feature, step in (("proofs", "act"), ("history", "act")):  # They outlast Mayros's retries.
        assert "503" in mayros.ask("feature", feature, step)["error"]

    daemon.install(real_cortex())
    assert not daemon.wait_until_delivered()["journal"]["rejected"]
    mayros.do("feature", "proofs", "act")
    assert all(mayros.do("feature", feature, "check") == read for feature, (_, read) in RIGHT.items())
