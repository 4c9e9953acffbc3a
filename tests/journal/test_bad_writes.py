"""One bad write never blocks the queue, and a Cortex that fails every write loses none."""

import time

from cortex_supervisor.policy.delivery import LONGEST_PAUSE
from tests.support.api import (
    EVENTS,
    REMEMBER,
    TRIPLES,
    events,
    memory,
    stored_events,
    stored_memories,
    stored_triples,
    triple,
)
from tests.support.net import wait_until
from tests.support.outage import (
    bring_back,
    creates_received,
    listed,
    path_of,
    queue_triples,
    queued,
    wait_for_queue,
    wait_for_verdict,
)


def test_a_refused_write_is_listed_and_not_resent_after_a_restart(make_daemon):
    daemon = make_daemon(False).start("absent")
    queue_triples(daemon, "A", "B", "C")
    bring_back(daemon, {"bodyContains": "test:B", "status": 400, "body": {"error": "no B", "code": "INVALID_INPUT"}})
    wait_for_verdict(daemon, "degraded", "writes_rejected")
    assert creates_received(daemon) == ["A", "B", "C"]

    daemon.stop()
    daemon.start().wait_until_delivered()
    assert creates_received(daemon) == []
    assert stored_triples(daemon.http) == ["A", "C"]
    [rejected] = listed(daemon)
    assert (rejected["state"], rejected["error"]) == ("rejected", "HTTP 400: no B")
    assert "test:B" in rejected["body"]


def test_a_write_that_keeps_getting_500_is_overtaken_except_by_its_delete_and_then_rejected(make_daemon):
    daemon = make_daemon(False).start("absent")
    large = {"padding": "x" * 600_000}  # So that the two are never read from the journal together.
    queue_triples(daemon, "A")
    queued(daemon.http.post(TRIPLES, triple("bad") | large))
    queued(daemon.http.delete(path_of("bad")))
    queued(daemon.http.post(TRIPLES, triple("C") | large))
    for name in ("first", "bad", "last"):
        queued(daemon.http.post(REMEMBER, memory(name)))
    bring_back(daemon, {"bodyContains": '"bad"', "status": 500})
    status = wait_for_queue(daemon, pending=0, rejected=2)

    assert set(status["breakers"].values()) == {"closed"}
    assert (stored_triples(daemon.http), stored_memories(daemon.http)) == (["A", "C"], ["first", "last"])
    assert [line for line in daemon.trace if f" {TRIPLES}" in line and "GET" not in line][-1].endswith(path_of("bad"))
    assert all("keeps failing" in each["error"] for each in listed(daemon))


def test_an_event_that_keeps_getting_500_does_not_hold_up_a_delete_for_good(make_daemon):
    daemon = make_daemon(False).start("absent")
    queue_triples(daemon, "deleted")
    queued(daemon.http.post(EVENTS, events("bad")))
    queued(daemon.http.delete(path_of("deleted")))
    queued(daemon.http.post(EVENTS, events("good")))
    bring_back(daemon, {"bodyContains": '"bad"', "status": 500})
    wait_for_queue(daemon, pending=0, rejected=1)
    assert (stored_triples(daemon.http), stored_events(daemon.http)) == ([], ["good"])


def test_a_write_that_kills_cortex_is_rejected_within_the_restart_budget(make_daemon):
    daemon = make_daemon(False).start("absent")
    queue_triples(daemon, "A", "poison", "C")
    daemon.install(standin_env={"STANDIN_FAULTS": '[{"bodyContains": "poison", "kill": true}]'})
    status = wait_for_queue(daemon, pending=0, rejected=1)

    assert (status["cortex"]["state"], status["cortex"]["restarts"]) == ("running", 3)
    assert stored_triples(daemon.http) == ["A", "C"]
    assert "died 3 times" in listed(daemon)[0]["error"]


def test_a_write_that_cortex_sits_on_is_overtaken_and_can_be_dropped_in_flight(make_daemon):
    daemon = make_daemon(False, cortex={"resilience": {"timeoutMs": 500}}).start("absent")
    queue_triples(daemon, "stuck", "behind")
    bring_back(daemon, {"bodyContains": "stuck", "gate": "slow", "status": 400})
    wait_for_queue(daemon, pending=1, rejected=0)
    assert creates_received(daemon)[:2] == ["stuck", "behind"]

    daemon.configure(cortex={"resilience": {"timeoutMs": 60_000}})
    daemon.control("POST", "reload")
    daemon.open_gate("slow")
    wait_for_queue(daemon, pending=0, rejected=1)

    daemon.fault({"bodyContains": "stuck", "gate": "slow", "status": 400})
    before = len(creates_received(daemon))
    daemon.control("POST", "queue/retry", {"all": "rejected"})
    wait_until(lambda: len(creates_received(daemon)) > before)
    assert daemon.control("POST", "queue/drop", {"all": "pending"}).json == {"count": 1}
    daemon.open_gate("slow")
    daemon.control("POST", "restart")  # Waits for the refusal, which is in flight.
    assert wait_for_verdict(daemon, "healthy") == {}
    assert stored_triples(daemon.http) == ["behind"]


def test_a_cortex_that_fails_every_write_loses_none(make_daemon):
    resilience = {"retryDelayMs": 0, "circuitResetMs": 20}
    daemon = make_daemon(False, cortex={"resilience": resilience}).start("absent")
    queue_triples(daemon, "A", "B", "C")
    for name in "MN":
        queued(daemon.http.post(REMEMBER, memory(name)))
    bring_back(daemon, *({"method": "POST", "path": path, "status": 500} for path in (TRIPLES, REMEMBER)))

    def tried_more_often_than_a_bad_write_would_be():
        assert daemon.control("POST", "queue/retry", {"all": "pending"}).json == {"count": 5}
        return creates_received(daemon).count("A") > 12 and len(daemon.received(REMEMBER)) > 24

    wait_until(tried_more_often_than_a_bad_write_would_be)
    assert [each["state"] for each in listed(daemon)] == ["pending"] * 5

    daemon.fault()
    daemon.control("POST", "queue/retry", {"all": "pending"})
    wait_for_queue(daemon, pending=0, rejected=0)
    assert (stored_triples(daemon.http), stored_memories(daemon.http)) == (["A", "B", "C"], ["M", "N"])


def test_triples_pass_any_number_of_events_that_cortex_keeps_failing(make_daemon):
    daemon = make_daemon(False, cortex={"resilience": {"circuitResetMs": 600_000}}).start("absent")
    names = [f"{number:03}" for number in range(300)]
    for name in names:
        queued(daemon.http.post(EVENTS, events(name)))
    queue_triples(daemon, "behind")
    bring_back(daemon, {"method": "POST", "path": EVENTS, "status": 500})
    wait_for_queue(daemon, pending=len(names), rejected=0)
    assert daemon.upstream.get(path_of("behind")).status == 200

    daemon.fault()
    daemon.control("POST", "queue/retry", {"all": "pending"})
    wait_for_queue(daemon, pending=0, rejected=0)
    assert stored_events(daemon.http) == names


def test_other_clients_do_not_hurry_a_failing_write_to_its_rejection(make_daemon):
    daemon = make_daemon(cortex={"resilience": {"maxRetries": 0, "retryDelayMs": 60_000}}).start()
    daemon.fault({"bodyContains": "bad", "status": 500})
    queue_triples(daemon, "bad")
    wait_until(lambda: listed(daemon)[0]["error"])
    started = time.monotonic()
    for number in range(20):
        assert daemon.http.post(TRIPLES, triple(number)).status in (201, 202)

    assert creates_received(daemon).count("bad") <= 3 + (time.monotonic() - started) / LONGEST_PAUSE
    assert listed(daemon)[0]["state"] == "pending"
