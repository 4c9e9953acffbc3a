import time

import pytest

from tests.proxy.wire import arrivals, wait_for_arrivals
from tests.support.api import FALLBACK, REMEMBER, STRICT, TRIPLES, memory, stored_memories, triple

FAULTS = {"a 500": {"status": 500}, "a reset": {"reset": True}, "an answer that is not HTTP": {"raw": "hello\r\n"}}


@pytest.mark.parametrize("status", [200, 400, 404])
def test_an_answer_that_is_no_fault_of_cortexs_is_passed_on_after_one_attempt(daemon, name, status):
    daemon.fault({"path": TRIPLES, "status": status, "body": "as it is"})
    answer = daemon.http.get(f"{TRIPLES}?subject={name}")
    assert (answer.status, answer.body, answer.headers[FALLBACK]) == (status, b"as it is", None)
    assert len(arrivals(daemon, name)) == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_one_fault_is_hidden_by_a_retry(daemon, name, fault):
    daemon.fault({"path": TRIPLES, "times": 1, **FAULTS[fault]})
    answer = daemon.http.get(f"{TRIPLES}?subject={name}")
    assert (answer.status, answer.headers[FALLBACK], len(arrivals(daemon, name))) == (200, None, 2)


def test_after_two_retries_with_growing_pauses_the_client_gets_cortexs_own_error(daemon, name):
    daemon.tune({"retryDelayMs": 100})
    daemon.fault({"path": TRIPLES, "status": 502, "body": "its own words"})
    started = time.monotonic()
    answer = daemon.http.get(f"{TRIPLES}?subject={name}", headers=STRICT)
    assert time.monotonic() - started > 0.29
    assert (answer.status, answer.body, len(arrivals(daemon, name))) == (502, b"its own words", 3)


@pytest.mark.parametrize("fault", [{"reset": True}, {"hang": True}])
def test_with_no_answer_to_any_attempt_the_client_gets_503(daemon, name, fault):
    daemon.tune({"maxRetries": 1, "timeoutMs": 200})
    daemon.fault({"path": TRIPLES, **fault})
    answer = daemon.http.get(f"{TRIPLES}?subject={name}", headers=STRICT)
    assert (answer.status, answer.json["code"], answer.headers["Retry-After"]) == (503, "CORTEX_UNAVAILABLE", "1")
    assert len(arrivals(daemon, name)) == 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_retried_write_that_meets_its_own_first_attempt_gets_the_first_answer(daemon, name, fault):
    daemon.fault({"method": "POST", "path": TRIPLES, "times": 1, "apply": True, **FAULTS[fault]})
    created = daemon.http.post(TRIPLES, triple(name))
    assert (created.status, created.headers[FALLBACK], len(arrivals(daemon, name))) == (201, None, 2)
    address = f"{TRIPLES}/{created.json['id']}"
    assert daemon.upstream.get(address).json["object"] == name

    daemon.fault({"method": "DELETE", "times": 1, "apply": True, **FAULTS[fault]})
    assert [daemon.http.delete(address).status for _ in range(2)] == [204, 404]


def test_a_clients_own_duplicate_is_passed_on_and_is_no_failure(daemon, name):
    daemon.tune({"circuitThreshold": 1})
    first, second = (daemon.http.post(TRIPLES, triple(name)) for _ in range(2))
    assert (first.status, second.status, second.headers[FALLBACK]) == (201, 500, None)
    assert "duplicate" in second.json["error"]
    assert (len(arrivals(daemon, name)), daemon.status()["breakers"]["graph"]) == (2, "closed")


@pytest.mark.parametrize(
    ("fault", "status"), [({"reset": True}, 504), ({"gate": "stall"}, 504), ({"status": 503}, 503)]
)
def test_a_remember_that_cortex_took_is_neither_resent_nor_queued(daemon, name, fault, status):
    daemon.tune({"timeoutMs": 300} if "gate" in fault else {})
    daemon.fault({"path": REMEMBER, "times": 1, "apply": True, **fault})
    assert daemon.http.post(REMEMBER, memory(name)).status == status
    assert daemon.status()["journal"]["pending"] == 0
    daemon.open_gate("stall")
    daemon.tune({"timeoutMs": 30_000})
    assert daemon.http.post(REMEMBER, memory("one that goes after it")).status == 201
    assert (len(arrivals(daemon, name)), stored_memories(daemon.http).count(name)) == (1, 1)


def test_retry_unsafe_writes_resends_a_remember(daemon, name):
    daemon.tune(retryUnsafeWrites=True)
    daemon.fault({"path": REMEMBER, "times": 1, "reset": True})
    assert (daemon.http.post(REMEMBER, memory(name)).status, len(arrivals(daemon, name))) == (201, 2)


def test_an_unknown_route_is_retried_only_if_its_method_allows_that(daemon, name):
    daemon.fault({"path": "/new", "reset": True})
    for method, expected in {"GET": (503, 3), "PUT": (504, 3), "POST": (504, 1)}.items():
        answer = daemon.http.request(method, f"/new/{method}{name}")
        assert (answer.status, len(arrivals(daemon, method + name))) == expected


def test_an_attempt_cut_off_by_the_childs_death_costs_no_retry_and_opens_no_breaker(daemon, name, clients):
    daemon.tune({"maxRetries": 0, "circuitThreshold": 1})
    daemon.fault({"path": TRIPLES, "hang": True})
    before = daemon.incidents("breaker")
    creating = clients.submit(daemon.http.post, TRIPLES, triple(name))
    wait_for_arrivals(daemon, name)
    daemon.signal_child()
    assert (creating.result().status, creating.result().headers[FALLBACK]) == (201, None)
    assert daemon.incidents("breaker") == before
