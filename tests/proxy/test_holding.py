import os
import signal
import time

from tests.proxy.wire import arrivals, head, read, send
from tests.support.api import FALLBACK, FLUSH, HEALTH, STRICT, TRIPLES
from tests.support.net import Http, wait_until


def test_a_request_waits_for_a_restart_but_no_longer_than_hold_ms(daemon, name, clients):
    daemon.fault({"path": FLUSH, "gate": "flush"})
    restarting = clients.submit(daemon.restart)
    daemon.wait_for_state("stopping")
    with send(daemon, head(f"GET {TRIPLES}?subject={name}", f"{FALLBACK}: off")) as patient:
        daemon.tune(holdMs=15_000)  # By its end, the daemon has read that request.
        daemon.tune(holdMs=200)
        started = time.monotonic()
        impatient = daemon.http.get(TRIPLES, headers=STRICT)
        assert time.monotonic() - started > 0.19
        assert (impatient.status, impatient.json["code"]) == (503, "CORTEX_UNAVAILABLE")
        health = daemon.http.get(HEALTH)
        assert (health.status, health.json["status"]) == (200, "degraded")
        assert arrivals(daemon, name) == []

        daemon.open_gate("flush")
        restarting.result()
        answer = read(patient)
    assert (answer.status, answer.headers[FALLBACK], len(arrivals(daemon, name))) == (200, None, 1)


def test_clients_get_cortexs_own_health_whatever_our_verdict(daemon):
    daemon.tune(checks=[{"name": "canary", "command": ["false"], "critical": True}])
    daemon.wait_for(lambda status: status["status"] == "unhealthy")
    assert [daemon.http.get(path).status for path in ("/health", "/_supervisor/health")] == [503, 503]
    answer = daemon.http.get(HEALTH)
    assert (answer.status, answer.json["status"], answer.headers[FALLBACK]) == (200, "healthy", None)
    assert "graph" in answer.json["components"]


def test_a_frozen_cortex_delays_a_clients_health_request_by_hold_ms_and_not_by_the_probes_timeout(daemon):
    daemon.tune(holdMs=100, health={"timeoutMs": 60_000})
    pid, client = daemon.child_pid, Http(daemon.port, timeout=10)
    os.kill(pid, signal.SIGSTOP)
    try:
        answer = wait_until(lambda: (answer := client.get(HEALTH)).headers[FALLBACK] and answer)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (answer.status, answer.json["status"]) == (200, "degraded")
