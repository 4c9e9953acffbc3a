import json

from cortex_supervisor.upstream import pool
from tests.support.api import FLUSH, RECALL, REMEMBER, TRIPLES, stored_triples, triple


def test_a_write_that_is_never_answered_costs_three_children_and_is_then_rejected(start_here, monkeypatch):
    hang = {"method": "POST", "path": TRIPLES, "bodyContains": "stuck", "hang": True}
    daemon = start_here(
        cortex={"resilience": {"timeoutMs": 100, "maxRetries": 0}},
        standin_env={"STANDIN_FAULTS": json.dumps([hang])},
    )
    with monkeypatch.context() as patch:
        patch.setattr(pool, "LONGEST_WRITE", 0.3)
        assert daemon.http.post(TRIPLES, triple("stuck")).status == 202
        daemon.wait_for(lambda status: status["journal"]["rejected"], "the rejection")

    assert ["left a write unanswered for 0.3 s" in crash for crash in daemon.incidents("crash")] == [True] * 3
    (rejected,) = daemon.control("GET", "queue").json["writes"]
    assert rejected["error"] == "Cortex died 3 times with this write in flight"
    daemon.configure(cortex={"resilience": {"timeoutMs": 15_000}})
    assert daemon.control("POST", "reload").status == 200
    assert daemon.http.post(TRIPLES, triple("next")).status == 201
    assert stored_triples(daemon.http) == ["next"]


def test_a_queued_memory_is_not_mistaken_for_a_similar_one_that_landed_late(start_here):
    daemon = start_here(cortex={"resilience": {"timeoutMs": 300}}, supervisor={"holdMs": 0})
    daemon.wait_until_delivered()
    daemon.fault({"path": REMEMBER, "gate": "slow", "times": 1})
    first, second = ({"entry_type": "count", "data": {"n": n}} for n in (1, 2))

    assert daemon.http.post(REMEMBER, first).status == 504
    assert daemon.http.post(REMEMBER, second).status == 202
    daemon.open_gate("slow")
    daemon.wait_for(lambda status: not status["journal"]["pending"], "an empty queue")

    assert sorted(each["data"]["n"] for each in daemon.upstream.post(RECALL, {}).json) == [1, 2]


def test_a_failing_flush_is_reported_and_its_writes_are_kept_until_one_succeeds(start_here):
    daemon = start_here(supervisor={"journal": {"flushMs": 50}})
    daemon.fault({"path": FLUSH, "status": 500})
    assert daemon.http.post(TRIPLES, triple("unsaved")).status == 201

    status = daemon.wait_for(lambda status: status["reasons"], "a reason")
    assert (status["status"], [reason["code"] for reason in status["reasons"]]) == ("degraded", ["flush_failing"])
    assert "injected fault" in status["reasons"][0]["message"]
    assert status["journal"]["unsaved"] == 1

    daemon.fault()
    assert daemon.wait_for(lambda status: status["status"] == "healthy", "health")["journal"]["unsaved"] == 0
