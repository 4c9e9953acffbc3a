import http.client
from contextlib import ExitStack, closing

from cortex_supervisor.proxy import health as clients_health
from cortex_supervisor.supervise import health
from tests.support.api import FALLBACK, FLUSH, HEALTH, TRIPLES, stored_triples, triple
from tests.support.net import wait_until

CHEAP_ROUTE = "/api/v1/dag/stats"
NEVER_MS = 3_600_000


def scans(daemon):
    return len(daemon.received(HEALTH))


def reload_health(daemon, **settings):
    daemon.configure(supervisor={"health": settings})
    assert daemon.control("POST", "reload").status == 200


def test_a_child_that_says_unhealthy_is_flushed_before_it_is_replaced(start_here):
    daemon = start_here(supervisor={"health": {"intervalMs": 20}, "journal": {"flushMs": NEVER_MS}})
    assert daemon.http.post(TRIPLES, triple("saved")).status == 201
    pid = daemon.child_pid

    daemon.fault({"path": HEALTH, "status": 503, "body": {"status": "unhealthy"}})
    daemon.wait_for_another_child(pid)

    trace = daemon.trace
    assert f"request POST {FLUSH}" in trace[: trace.index("signal SIGTERM")]
    assert "said unhealthy to 3 probes in a row" in daemon.incidents("crash")[0]
    assert stored_triples(daemon.http) == ["saved"]
    assert daemon.received(TRIPLES, "POST") == []


def test_polling_spares_a_large_graph_its_scans_and_still_notices_a_hang(start_here):
    daemon = start_here(supervisor={"health": {"intervalMs": 20, "failures": 10_000}})
    large = {"status": "healthy", "components": {"graph": {"status": "healthy", "message": "300000 triples"}}}
    daemon.fault({"path": HEALTH, "delayMs": 400, "status": 200, "body": large})
    wait_until(lambda: daemon.received(CHEAP_ROUTE), what="a cheap probe")
    before, probes = scans(daemon), len(daemon.received(CHEAP_ROUTE))
    wait_until(lambda: len(daemon.received(CHEAP_ROUTE)) >= probes + 10, what="ten more cheap probes")
    assert scans(daemon) == before
    assert daemon.reasons() == set()

    pid = daemon.child_pid
    reload_health(daemon, timeoutMs=200)
    daemon.fault({"hang": True})
    status = daemon.wait_for(lambda status: status["reasons"], "a reason")
    assert (status["status"], [reason["code"] for reason in status["reasons"]]) == ("degraded", ["cortex_silent"])
    assert status["cortex"]["pid"] == pid

    reload_health(daemon, failures=3)
    daemon.wait_for_another_child(pid)
    assert "did not answer 3 probes in a row" in daemon.incidents("crash")[0]


def test_the_health_requests_of_clients_share_one_probe(start_here, monkeypatch):
    daemon = start_here(supervisor={"health": {"intervalMs": NEVER_MS, "timeoutMs": 60_000}})
    before = scans(daemon)

    def answers_are_fresh_for(seconds):
        monkeypatch.setattr(health, "FRESH_SECONDS", seconds)
        monkeypatch.setattr(health, "ONE_LANE_FRESH_SECONDS", seconds)

    answers_are_fresh_for(0)
    daemon.fault({"path": HEALTH, "gate": "scan"})
    with ExitStack() as stack:
        connections = (http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=30) for _ in range(8))
        clients = [stack.enter_context(closing(connection)) for connection in connections]
        for client in clients:
            client.request("GET", HEALTH)
        daemon.status()  # Its answer shows that the daemon has read the requests before it.
        daemon.open_gate("scan")
        answers = [client.getresponse() for client in clients]
        assert {(answer.status, answer.headers[FALLBACK]) for answer in answers} == {(200, None)}
    assert scans(daemon) == before + 1

    answers_are_fresh_for(3600)
    assert [daemon.http.get(HEALTH).json["status"] for _ in range(5)] == ["healthy"] * 5
    assert scans(daemon) == before + 1


def test_clients_that_give_up_on_a_slow_probe_do_not_start_more(start_here, monkeypatch):
    monkeypatch.setattr(clients_health, "_SHORTEST_PROBE_WAIT", 0.05)
    monkeypatch.setattr(health, "FRESH_SECONDS", 0)
    monkeypatch.setattr(health, "ONE_LANE_FRESH_SECONDS", 0)
    daemon = start_here(supervisor={"holdMs": 0, "health": {"intervalMs": NEVER_MS, "timeoutMs": 60_000}})
    before = scans(daemon)
    daemon.fault({"path": HEALTH, "gate": "scan"})

    assert [daemon.http.get(HEALTH).headers[FALLBACK] for _ in range(4)] == ["unavailable"] * 4

    assert wait_until(lambda: scans(daemon) - before, what="the probe") == 1
    daemon.open_gate("scan")
