import pytest

from tests.proxy.wire import arrivals, head, send, wait_for_arrivals
from tests.support.api import EVENTS, FALLBACK, RECALL, STRICT, TRIPLES
from tests.support.net import wait_until

FAILING = {"path": TRIPLES, "status": 500}


@pytest.fixture
def daemon(daemon):
    daemon.tune({"circuitThreshold": 5, "maxRetries": 0})
    assert daemon.http.get(TRIPLES).status == 200  # Clears the failures of earlier tests.
    yield daemon
    if graph(daemon) != "closed":
        daemon.restart()


def graph(daemon):
    return daemon.status()["breakers"]["graph"]


def read(daemon, name=""):
    return daemon.http.get(f"{TRIPLES}?subject={name}", headers=STRICT)


def trip(daemon):
    daemon.fault(FAILING)
    assert [read(daemon).status for _ in range(5)] == [500] * 5
    assert graph(daemon) == "open"


def let_the_reset_time_pass(daemon):
    daemon.tune({"circuitResetMs": 1})
    wait_until(lambda: graph(daemon) == "half-open")
    daemon.tune({"circuitResetMs": 30_000})


def test_five_failed_attempts_open_one_features_breaker_until_a_new_child_serves(daemon, name):
    daemon.tune({"maxRetries": 2})
    daemon.fault(FAILING)
    assert (read(daemon, name).status, graph(daemon)) == (500, "closed")
    assert (read(daemon, name).status, graph(daemon)) == (500, "open")
    refused = read(daemon, name)
    assert (refused.status, refused.headers[FALLBACK], len(arrivals(daemon, name))) == (503, "unavailable", 5)
    assert 1 < int(refused.headers["Retry-After"]) <= 30

    for answer in (daemon.http.post(RECALL, {}), daemon.http.get(EVENTS)):
        assert (answer.status, answer.headers[FALLBACK]) == (200, None)
    health = daemon.http.get("/_supervisor/health")
    assert (health.status, health.json["status"], daemon.reasons()) == (200, "degraded", {"breaker_open"})

    daemon.signal_child()
    assert graph(daemon) == "closed"


def test_a_trial_that_resets_or_hangs_reopens_it_and_two_that_end_in_404_close_it(daemon):
    trip(daemon)
    daemon.tune({"timeoutMs": 200})
    for fault in ({"reset": True}, {"hang": True}):
        let_the_reset_time_pass(daemon)
        daemon.fault({"path": TRIPLES, **fault})
        assert (read(daemon).status, graph(daemon)) == (503, "open")
    daemon.tune({"timeoutMs": 30_000})
    let_the_reset_time_pass(daemon)
    daemon.fault({"path": TRIPLES, "status": 404})
    assert [(read(daemon).status, graph(daemon)) for _ in range(2)] == [(404, "half-open"), (404, "closed")]


def test_two_of_fifty_callers_pass_a_half_open_breaker(daemon, name, clients):
    trip(daemon)
    let_the_reset_time_pass(daemon)
    daemon.fault({"path": TRIPLES, "gate": "trials"})
    callers = [clients.submit(read, daemon, name) for _ in range(50)]
    wait_until(lambda: sum(caller.done() for caller in callers) >= 48)
    daemon.open_gate("trials")
    assert sorted(caller.result().status for caller in callers) == [200] * 2 + [503] * 48
    assert (len(arrivals(daemon, name)), graph(daemon)) == (2, "closed")


def test_trials_whose_clients_hang_up_run_on_and_close_it(daemon, name):
    trip(daemon)
    let_the_reset_time_pass(daemon)
    daemon.fault({"path": TRIPLES, "gate": "trials"})
    request = head(f"GET {TRIPLES}?subject={name}")
    with send(daemon, request), send(daemon, request):
        wait_for_arrivals(daemon, name, 2)
    assert graph(daemon) == "half-open"
    daemon.open_gate("trials")
    wait_until(lambda: graph(daemon) == "closed")


def test_a_failure_from_before_the_trip_changes_nothing(daemon, name, clients):
    daemon.fault(FAILING | {"gate": "late"})
    late = clients.submit(read, daemon, name)
    wait_for_arrivals(daemon, name)
    trip(daemon)
    let_the_reset_time_pass(daemon)
    daemon.open_gate("late")
    assert (late.result().status, graph(daemon)) == (500, "half-open")


def test_a_client_that_hangs_up_ends_the_retries_but_its_attempt_counts(daemon, name):
    daemon.tune({"circuitThreshold": 2, "maxRetries": 2, "retryDelayMs": 0})
    for count in (1, 2):
        daemon.fault(FAILING | {"gate": "gone"})
        with send(daemon, head(f"GET {TRIPLES}?subject={name}{count}")):
            wait_for_arrivals(daemon, f"{name}{count}")
        assert graph(daemon) == "closed"
        daemon.open_gate("gone")
    wait_until(lambda: graph(daemon) == "open")
    assert len(arrivals(daemon, name)) == 2
