"""Queued writes: their order, their ids, and what a person can do with them."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import (
    EVENTS,
    RECALL,
    REMEMBER,
    STRICT,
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
    BATCH,
    FORGET,
    NO_ARCHIVE_READS,
    bring_back,
    creates_received,
    kind,
    listed,
    path_of,
    queue_triples,
    queued,
    wait_for_queue,
    wait_for_verdict,
)

PATIENT = {"resilience": {"timeoutMs": 60_000}}

# An archive that was never filled cannot tell whether a triple that it has not seen is protected.
ANY_DELETE = {"protectedNames": []}


def reconfigure(daemon, **changes):
    daemon.configure(**changes)
    assert daemon.control("POST", "reload").status == 200


def writes_in(trace):
    requests = [line.removeprefix("request ") for line in trace]
    return [each for each in requests if each.startswith((f"POST {TRIPLES}", f"DELETE {TRIPLES}", f"POST {EVENTS}"))]


def test_writes_outlive_a_killed_daemon_and_arrive_in_order_with_ids_that_work(make_daemon):
    daemon = make_daemon(False, supervisor=ANY_DELETE).start("absent")
    http = daemon.http
    kept, gone, _ = queue_triples(daemon, "kept", "gone", "kept")
    queued(http.delete(f"{TRIPLES}/{gone}"))
    queued(http.post(EVENTS, events("e")))
    queued(http.delete(path_of("back")))
    queued(http.post(BATCH, {"triples": [triple("back")]}))
    twin, _, early = (queued(http.post(REMEMBER, memory(name)))["id"] for name in ("twin", "twin", "early"))
    queued(http.delete(f"{FORGET}/{early}"))
    queued(http.delete(f"{FORGET}/{'0' * 64}"))

    daemon.kill()
    assert daemon.start("absent").status()["journal"]["pending"] == 12
    bring_back(daemon)
    # The duplicate's 500 and a delete's 404 count as delivered.
    wait_for_verdict(daemon, "healthy")

    assert writes_in(daemon.trace) == [
        *[f"POST {TRIPLES}"] * 3,
        f"DELETE {TRIPLES}/{gone}",
        f"POST {EVENTS}",
        f"DELETE {path_of('back')}",
        f"POST {BATCH}",
    ]
    assert (stored_triples(http), stored_events(http)) == (["back", "kept"], ["e"])
    assert stored_memories(http) == ["twin", "twin"]
    assert kind(http.get(f"{TRIPLES}/{kept}")) == (200, None)
    assert kind(http.delete(f"{FORGET}/{twin}")) == (204, None)
    assert stored_memories(http) == ["twin"]
    http.delete(f"{FORGET}/{twin}")
    assert stored_memories(http) == ["twin"]


def test_a_read_waits_for_the_backlog_and_only_an_unprotected_one_may_give_up(make_daemon):
    daemon = make_daemon(False, cortex=PATIENT, supervisor={"holdMs": 50} | NO_ARCHIVE_READS).start("absent")
    http = daemon.http
    queue_triples(daemon, "first")
    bring_back(daemon, {"bodyContains": "first", "gate": "slow"})
    wait_until(lambda: creates_received(daemon))

    queue_triples(daemon, "second")
    stale = http.get(TRIPLES)
    assert (kind(stale), stale.json["triples"]) == ((200, "stale"), [])
    assert kind(http.get(f"{TRIPLES}?subject=ns:apikey:1")) == (503, "unavailable")
    assert kind(http.get(TRIPLES, headers=STRICT)) == (503, "unavailable")

    reconfigure(daemon, supervisor={"holdMs": 20_000})
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(http.get, TRIPLES)
        # Memories have a line of their own.
        assert kind(http.post(REMEMBER, memory("m"))) == (201, None)
        assert kind(http.post(RECALL, {})) == (200, None)
        assert not reading.done()
        daemon.open_gate("slow")
        assert sorted(each["object"] for each in reading.result().json["triples"]) == ["first", "second"]
    assert creates_received(daemon) == ["first", "second"]


def test_a_delete_is_never_in_flight_with_a_write_of_the_same_triple(make_daemon):
    daemon = make_daemon(cortex=PATIENT).start()
    http = daemon.http

    def while_held(name, held, clashing):
        """Cortex sits on one write. The clashing one must wait for it, and one of another triple must not."""
        daemon.fault({"method": held[0], "path": held[1], "gate": "slow", "times": 1})
        before = len(writes_in(daemon.trace))
        with ThreadPoolExecutor() as pool:
            first = pool.submit(http.request, *held)
            wait_until(lambda: len(writes_in(daemon.trace)) > before)
            second = pool.submit(http.request, *clashing)
            assert http.delete(path_of(f"not {name}")).status == 404
            assert f"{clashing[0]} {clashing[1]}" not in writes_in(daemon.trace)[before:]
            daemon.open_gate("slow")
            return first.result().status, second.result().status

    assert http.post(TRIPLES, triple("c")).status == 201
    assert while_held("a", ("POST", TRIPLES, triple("a")), ("DELETE", path_of("a"))) == (201, 204)
    assert while_held("b", ("POST", BATCH, {"triples": [triple("b")]}), ("DELETE", path_of("b"))) == (201, 204)
    assert while_held("c", ("DELETE", path_of("c")), ("POST", TRIPLES, triple("c"))) == (204, 201)
    assert stored_triples(http) == ["c"]

    # A write that has timed out is still in flight: Cortex may yet apply it.
    reconfigure(daemon, cortex={"resilience": {"timeoutMs": 200, "maxRetries": 0}}, supervisor={"holdMs": 50})
    daemon.fault({"bodyContains": "late", "gate": "slow", "times": 1})
    assert kind(http.post(TRIPLES, triple("late"), headers=STRICT)) == (504, "unavailable")
    queued(http.delete(path_of("late")))
    reconfigure(daemon, cortex=PATIENT, supervisor={"holdMs": 20_000})
    assert not daemon.received(path_of("late"))
    daemon.open_gate("slow")
    wait_for_queue(daemon, pending=0, rejected=0)
    assert stored_triples(http) == ["c"]
    assert len(daemon.received(path_of("late"))) == 1


def test_on_one_lane_creates_go_in_batches_that_keep_their_order_with_deletes(make_daemon):
    daemon = make_daemon(False, supervisor=ANY_DELETE | {"lanes": 1, "health": {"intervalMs": 5000}}).start("absent")
    names = [f"{number:03}" for number in range(150)]
    queue_triples(daemon, *names[:100])
    queued(daemon.http.delete(path_of("000")))
    queued(daemon.http.delete(path_of("149")))
    queue_triples(daemon, *names[100:])
    bring_back(daemon, {"bodyContains": "test:120", "status": 400})
    wait_for_queue(daemon, pending=0, rejected=1)

    deletes = [f"DELETE {path_of(name)}" for name in ("000", "149")]
    sent = writes_in(daemon.trace)
    assert sent[:4] == [f"POST {BATCH}", *deletes, f"POST {BATCH}"]
    # One bad write must not make the other 49 of its batch go singly, at 100 a minute.
    assert len(sent) < 30
    assert stored_triples(daemon.http) == names[1:120] + names[121:]


def test_a_stopping_daemon_drains_the_queue_and_promises_nothing_new(make_daemon):
    daemon = make_daemon(False, cortex=PATIENT, supervisor={"holdMs": 50, "stop": {"drainMs": 60_000}}).start("absent")
    queue_triples(daemon, "a", "b", "c")
    bring_back(daemon, {"bodyContains": "test:a", "gate": "slow"})
    wait_until(lambda: creates_received(daemon))

    daemon.process.terminate()
    daemon.wait_for_state("stopping")
    assert kind(daemon.http.post(TRIPLES, triple("late"))) == (503, "unavailable")
    daemon.open_gate("slow")
    assert daemon.process.wait(timeout=60) == 0

    trace = daemon.trace
    assert writes_in(trace) == [f"POST {TRIPLES}"] * 3
    after_the_last = trace[len(trace) - trace[::-1].index(f"request POST {TRIPLES}") :]
    assert after_the_last.index("request POST /api/v1/flush") < after_the_last.index("signal SIGTERM")


def test_a_person_can_list_retry_and_drop_writes_without_seeing_credentials(make_daemon):
    daemon = make_daemon(False).start("absent")
    http = daemon.http
    credentials = {"Authorization": "Bearer hunter2", "Cookie": "id=hunter2"}
    queued(http.post(f"{TRIPLES}?token=hunter2", triple("refused"), headers=credentials))
    queue_triples(daemon, "dropped", "refused too", "fine")

    writes = listed(daemon)
    assert [(each["state"], each["method"], each["target"]) for each in writes] == [("pending", "POST", TRIPLES)] * 4
    assert json.loads(writes[0]["body"]) == triple("refused")
    assert "hunter2" not in json.dumps(writes)
    page = daemon.control("GET", "queue?limit=1").json
    assert (page["pending"], page["writes"]) == (4, writes[:1])

    assert http.get("/_supervisor/queue").status == 401
    assert http.post("/_supervisor/queue/retry", {"all": "rejected"}).status == 401
    assert http.post("/_supervisor/queue/drop", {"all": "pending"}).status == 401
    for selection in ({}, {"all": "everything"}, {"ids": ["1"]}, {"ids": [writes[0]["id"], 999]}, []):
        assert daemon.control("POST", "queue/drop", selection).status in (400, 409)
    assert listed(daemon) == writes

    assert daemon.control("POST", "queue/drop", {"ids": [writes[1]["id"]]}).json == {"count": 1}
    assert daemon.incidents("queue") == ["Dropped 1 write on request."]
    bring_back(daemon, {"bodyContains": "refused", "status": 400})
    wait_for_queue(daemon, pending=0, rejected=2)

    daemon.fault()
    assert daemon.control("POST", "queue/retry", {"ids": [writes[0]["id"]]}).json == {"count": 1}
    assert stored_triples(http) == ["fine", "refused"]
    assert ["authorization", "Bearer hunter2"] in [
        [name.lower(), value] for name, value in daemon.received(TRIPLES, "POST")[-1]["headers"]
    ]
    assert daemon.control("POST", "queue/drop", {"all": "rejected"}).json == {"count": 1}
    wait_for_verdict(daemon, "healthy")
    assert listed(daemon) == []
    assert "hunter2" not in daemon.log
