"""Acknowledged writes after SIGKILL. This stand-in saves nothing unless it is told to, so every kill loses the most."""

import contextlib
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex_supervisor.policy.delivery import REJECTED_AFTER, REJECTED_AFTER_SECONDS
from tests.support import api
from tests.support.net import wait_until
from tests.support.recovery import (
    NEVER_FLUSHED,
    NEVER_SAVES,
    TIRELESS,
    Ledger,
    accepted,
    create,
    forget,
    kill_both,
    kill_cortex,
    kill_daemon,
    proof_count,
    proof_status,
    prove,
    remember,
    restart,
    rows,
)


@pytest.fixture
def daemon(make_daemon):
    patient = {"resilience": {"timeoutMs": 60_000}}
    return make_daemon(cortex=patient, supervisor=TIRELESS | NEVER_FLUSHED, standin_env=NEVER_SAVES).start()


def give_later_children(daemon, *rules, **changes):
    daemon.configure(supervisor={"env": {"STANDIN_FAULTS": json.dumps(rules)}}, **changes)
    accepted(daemon.control("POST", "reload"))


def test_every_kind_of_write_and_delete_outlives_kills_of_cortex_and_of_both(daemon):
    ledger = Ledger(daemon.http)
    # After a restart Cortex has saved, so the deletes of the next round are of things that it loads again.
    for number, fault in enumerate([kill_cortex, restart, kill_both]):
        ledger.write(f"round{number}")
        fault(daemon)
        ledger.check()
    daemon.wait_for(lambda _: any(": resent " in message for message in daemon.incidents("recovery")), "a recovery")
    assert daemon.status()["status"] == "healthy"


def test_a_write_in_flight_when_cortex_dies_is_settled_without_a_second_copy(daemon):
    http = daemon.http
    remember(http, "twin")

    daemon.fault({"path": api.REMEMBER, "apply": True, "kill": True})
    lost_with_the_child = remember(http, "twin")
    assert api.stored_memories(http) == ["twin", "twin"]

    # Cortex saves on SIGTERM, here with the answer still unsent.
    daemon.fault({"path": api.REMEMBER, "apply": True, "hang": True})
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(remember, http, "twin")
        wait_until(lambda: len(api.stored_memories(daemon.upstream)) == 3, what="the memory to land")
        pid = daemon.child_pid
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: daemon.log.count("Data flushed") or daemon.child_pid != pid, what="the end of the save")
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        landed = answer.result()
    assert api.stored_memories(http) == ["twin"] * 3
    assert not daemon.received(api.REMEMBER)

    forget(http, lost_with_the_child)
    forget(http, landed)
    assert api.stored_memories(http) == ["twin"]

    daemon.fault({"method": "POST", "path": api.PROOFS, "apply": True, "kill": True})
    assert http.post(api.PROOFS, api.proof("in doubt")).status == 504
    daemon.wait_until_delivered()
    assert proof_count(http) == 0


def test_writes_that_the_daemon_delivered_but_died_before_recording_are_stored_once(daemon):
    writes = {api.REMEMBER: api.memory("once"), api.TRIPLES: api.triple("once"), api.EVENTS: api.events("once")}
    daemon.fault(*({"method": "POST", "path": path, "apply": True, "hang": True} for path in writes))
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(daemon.http.post, path, body) for path, body in writes.items()]
        wait_until(lambda: all(daemon.received(path) for path in writes), what="the writes to land")
        kill_daemon(daemon)
    assert all(isinstance(answer.exception(), ConnectionError) for answer in answers)
    for stored in (api.stored_memories, api.stored_triples, api.stored_events):
        assert stored(daemon.http) == ["once"]
    assert not daemon.received(api.REMEMBER)
    assert daemon.status()["journal"]["rejected"] == 0


def test_a_kill_in_the_middle_of_recovery_doubles_nothing(daemon):
    names = ["first", "second", "third"]
    memories = [remember(daemon.http, name) for name in names]
    proofs = [prove(daemon.http, name) for name in names]
    give_later_children(daemon, {"bodyContains": "second", "apply": True, "hang": True})
    daemon.signal_child()
    wait_until(lambda: len(daemon.received(api.PROOFS, "POST")) == 2)

    daemon.configure(supervisor={"env": {"STANDIN_FAULTS": "[]"}})
    kill_daemon(daemon)
    assert api.stored_memories(daemon.http) == names
    assert proof_count(daemon.http) == 3
    assert [proof_status(daemon.http, given) for given in proofs] == [200] * 3
    forget(daemon.http, memories[1])
    assert api.stored_memories(daemon.http) == ["first", "third"]


def test_a_proof_whose_resend_fails_and_then_times_out_is_stored_once(daemon):
    given = prove(daemon.http, "lost")
    once = {"method": "POST", "path": api.PROOFS, "times": 1}
    hasty = {"resilience": {"timeoutMs": 300}}
    give_later_children(daemon, once | {"status": 503}, once | {"delayMs": 900}, cortex=hasty)
    kill_cortex(daemon)
    assert len(daemon.received(api.PROOFS, "POST")) == 2
    assert (proof_status(daemon.upstream, given), proof_count(daemon.upstream)) == (404, 1)
    wait_until(lambda: proof_status(daemon.http, given) == 200, what="the id that its client has to work")


def test_a_proof_whose_resend_kills_cortex_three_times_is_rejected_and_the_rest_come_back(daemon):
    prove(daemon.http, "deadly")
    harmless = prove(daemon.http, "harmless")
    deadly = {"method": "POST", "path": api.PROOFS, "bodyContains": "deadly", "kill": True}
    give_later_children(daemon, deadly)
    os.kill(daemon.child_pid, signal.SIGKILL)
    daemon.wait_for(lambda status: status["journal"]["rejected"] == 1, "the rejection")
    assert "died 3 times" in daemon.control("GET", "queue").json["writes"][0]["error"]
    wait_until(lambda: proof_status(daemon.http, harmless) == 200, what="the other proof")
    assert proof_count(daemon.upstream) == 1


def failing_storage(problem):
    error = f"Validation failed: Invalid proof data: sled proofs insert error: {problem}"
    return {"method": "POST", "path": api.PROOFS, "status": 422, "body": {"error": error}}


def test_a_proof_store_that_cortex_calls_corrupt_is_set_aside_and_rebuilt(daemon):
    kept = prove(daemon.http, "kept")
    restart(daemon)
    daemon.fault(failing_storage("Read corrupted data at file offset Some(Inline(542293))"))
    assert daemon.http.post(api.PROOFS, api.proof("failed")).status != 200
    wait_until(lambda: "could not read proofs.sled" in " ".join(daemon.incidents("repair")), what="a rebuild")
    daemon.wait_until_delivered()
    assert (proof_status(daemon.http, kept), len(list(daemon.layout.set_aside.glob("proofs.*")))) == (200, 1)


@pytest.mark.slow
def test_a_proof_that_is_put_back_is_never_rejected_for_a_failure_of_storage(daemon):
    kept = prove(daemon.http, "kept")
    give_later_children(daemon, failing_storage("IO error: Input/output error"))
    daemon.signal_child()
    started = time.monotonic()

    def has_failed_for_long():
        failures, is_long = daemon.log.count("cannot deliver"), time.monotonic() - started > 2 * REJECTED_AFTER_SECONDS
        return "rejected a queued" in daemon.log or (failures > REJECTED_AFTER and is_long)

    wait_until(has_failed_for_long, timeout=90, what="many failures")
    assert daemon.status()["journal"]["rejected"] == 0
    give_later_children(daemon)
    restart(daemon)
    assert proof_status(daemon.http, kept) == 200


def test_a_barrier_is_saved_with_all_before_it_so_no_resend_undoes_it(daemon):
    http = daemon.http
    sandbox = accepted(http.post("/api/v1/skills/sandbox", {"namespace": "box"}))
    accepted(http.post(api.TRIPLES, api.triple("inside") | {"subject": f"{sandbox['namespace']}:thing"}))
    create(http, "outside")
    assert rows(daemon) == 2

    assert accepted(http.delete(f"/api/v1/skills/sandbox/{sandbox['id']}"))["triples_removed"] == 1
    assert rows(daemon) == 0
    kill_cortex(daemon)
    assert api.stored_triples(http) == ["outside"]

    daemon.fault({"path": api.FLUSH, "status": 500})
    unsaved = http.post("/api/v1/dag/actions", {"payload_type": "note", "payload_summary": "unsaved"})
    assert unsaved.status == 504
    assert len(daemon.received("/api/v1/dag/actions")) == 1


def test_a_proof_whose_resend_runs_late_is_not_overtaken_and_so_not_doubled(daemon):
    for name in ("slow", "quick"):
        prove(daemon.http, name)
    slow = {"method": "POST", "path": api.PROOFS, "bodyContains": "slow", "delayMs": 900, "times": 1}
    give_later_children(daemon, slow, cortex={"resilience": {"timeoutMs": 300}})
    kill_cortex(daemon)
    assert proof_count(daemon.upstream) == 2
