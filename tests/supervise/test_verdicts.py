"""Degraded is never taken for dead, and unhealthy never for alive."""

import json

from tests.support.api import HEALTH, RECALL, REMEMBER, TRIPLES, memory, stored_memories, stored_triples, triple
from tests.support.archive import wait_until_archived
from tests.support.net import wait_until
from tests.support.outage import kind, queued, wait_for_verdict


def says(status, http_status):
    return {"path": HEALTH, "status": http_status, "body": {"status": status, "components": {}}}


def healthcheck(daemon):
    result = daemon.run("healthcheck", "--json")
    return result.returncode, json.loads(result.stdout)["status"]


def test_failing_memory_routes_open_their_own_breaker_and_leave_the_graph_alone(make_daemon):
    daemon = make_daemon(cortex={"resilience": {"circuitResetMs": 600_000}}).start()
    http = daemon.http
    wait_until_archived(daemon)
    daemon.fault({"path": "/api/v1/memory/", "status": 500})
    assert [kind(http.post(RECALL, {})) for _ in range(2)] == [(200, "archive")] * 2

    assert "memory" in wait_for_verdict(daemon, "degraded", "breaker_open")["breaker_open"]
    assert [name for name, state in daemon.status()["breakers"].items() if state != "closed"] == ["memory"]
    queued(http.post(REMEMBER, memory("kept")))
    assert not daemon.received(REMEMBER)
    assert kind(http.post(TRIPLES, triple("a"))) == (201, None)
    assert stored_triples(http) == ["a"]
    assert http.get(HEALTH).json["status"] == "healthy"

    daemon.fault()
    daemon.control("POST", "queue/retry", {"all": "pending"})
    assert wait_for_verdict(daemon, "healthy") == {}
    assert stored_memories(http) == ["kept"]
    assert daemon.status()["cortex"]["restarts"] == 0


def test_cortexs_own_verdict_counts_whatever_the_http_status(make_daemon):
    faults = json.dumps([says("degraded", 503)])
    daemon = make_daemon(standin_env={"STANDIN_FAULTS": faults}, supervisor={"health": {"intervalMs": 30}}).start()
    http, pid = daemon.http, daemon.child_pid

    for http_status in (503, 200):
        daemon.fault(says("degraded", http_status))
        probes = len(daemon.received(HEALTH))
        wait_until(lambda probes=probes: len(daemon.received(HEALTH)) > probes + 5)
        wait_for_verdict(daemon, "degraded", "cortex_degraded")
        assert kind(http.post(TRIPLES, triple(http_status))) == (201, None)
    assert healthcheck(daemon) == (0, "degraded")
    assert daemon.child_pid == pid

    # Otherwise it would be replaced by a well one before the verdict could be read.
    daemon.configure(supervisor={"health": {"failures": 100_000}})
    daemon.control("POST", "reload")
    for http_status in (503, 200):
        daemon.fault()
        wait_for_verdict(daemon, "healthy")
        daemon.fault(says("unhealthy", http_status))
        wait_for_verdict(daemon, "unhealthy", "cortex_unhealthy")
        assert http.get("/health").status == 503
    assert healthcheck(daemon) == (1, "unhealthy")
    assert stored_triples(http) == ["200", "503"]
