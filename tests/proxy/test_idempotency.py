"""A write that is repeated with its `Idempotency-Key` stores nothing more, and gets the first one's result."""

import pytest

from cortex_supervisor.cortex.messages import Answer, Key
from cortex_supervisor.journal import keys
from cortex_supervisor.upstream.contents import describe_proof
from tests.journal.test_write_queue import opened
from tests.support import api
from tests.support.archive import start
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.outage import bring_back, take_away, wait_for_queue
from tests.support.recovery import MEMORY, accepted, forget, kill_both, kill_cortex, proof_count, proof_status
from tests.support.remote import open_remote

WRITES = [
    (api.TRIPLES, api.triple("one")),
    (f"{api.TRIPLES}/batch", {"triples": [api.triple(f"many-{number}") for number in range(30)]}),
    (api.EVENTS, api.events("one")),
    (api.REMEMBER, api.memory("one")),
    (api.PROOFS, api.proof("one")),
    (f"{api.PROOFS}/batch", {"proofs": [api.proof("two")]}),
    (f"{MEMORY}/checkpoint", {"label": "one"}),
    ("/api/v1/dag/actions", {"payload_type": "note", "payload_summary": "one"}),
]
IMPATIENT = {"resilience": {"timeoutMs": 300}}


def post(daemon, path, body, key=None, **headers):
    return daemon.http.post(path, body, headers={"Idempotency-Key": key or path, **headers})


def gist(answer):
    document = answer.json
    return answer.status, [each["id"] for each in document["inserted"]] if "inserted" in document else document


def test_every_write_is_made_once_across_kills(make_daemon):
    daemon = start(make_daemon(real_cortex()))
    firsts = [gist(post(daemon, *write)) for write in WRITES]
    assert all(status < 300 for status, _ in firsts)
    for disturb in (bool, kill_cortex, kill_both):
        disturb(daemon)
        repeats = [post(daemon, *write) for write in WRITES]
        assert list(map(gist, repeats)) == firsts
        assert {each.headers["Idempotent-Replayed"] for each in repeats} == {"true"}
    assert (api.stored_memories(daemon.http), proof_count(daemon.http)) == (["one"], 3)


def test_a_repeat_does_not_undo_what_came_after_the_first(make_daemon):
    daemon = start(make_daemon())
    path = f"{api.TRIPLES}/{post(daemon, *WRITES[0]).json['id']}"
    assert daemon.http.delete(path, headers={"Idempotency-Key": "delete"}).status == 204
    assert (post(daemon, *WRITES[0]).status, api.stored_triples(daemon.http)) == (201, [])
    assert daemon.http.post(*WRITES[0]).status == 201
    assert daemon.http.delete(path, headers={"Idempotency-Key": "delete"}).status == 204
    assert api.stored_triples(daemon.http) == ["one"]


def test_a_key_is_checked_and_belongs_to_one_request(make_daemon):
    daemon = start(make_daemon())
    first = post(daemon, api.REMEMBER, api.memory("one"), 'a "b"')
    assert post(daemon, api.REMEMBER, api.memory("one"), r'"a \"b\""').json == first.json
    reused = post(daemon, api.REMEMBER, api.memory("two"), 'a "b"')
    assert (reused.status, reused.json["code"]) == (422, "KEY_REUSED")
    for bad in ('""', '"open', "x" * 256, "\xe9"):
        assert post(daemon, api.REMEMBER, api.memory("two"), bad).status == 400
    assert post(daemon, api.REMEMBER, {"data": "no type"}, "mended").status == 422
    assert post(daemon, api.REMEMBER, api.memory("three"), "mended").status == 201
    assert api.stored_memories(daemon.http) == ["one", "three"]


def test_a_queued_write_is_queued_once_and_a_repeat_waits_for_one_under_way(make_daemon, clients):
    daemon = start(make_daemon())
    take_away(daemon)
    queued = [gist(post(daemon, api.REMEMBER, api.memory("queued"), "queued")) for _ in range(2)]
    assert (queued[0][0], queued[0], daemon.status()["journal"]["pending"]) == (202, queued[1], 1)
    bring_back(daemon, {"bodyContains": "slow", "gate": "slow"})
    daemon.wait_until_delivered()
    waiting = [clients.submit(post, daemon, api.REMEMBER, api.memory("slow")) for _ in range(3)]
    wait_until(lambda: len(daemon.received(api.REMEMBER)) == 2)
    daemon.open_gate("slow")
    assert len({each.result().json["id"] for each in waiting}) == 1
    assert api.stored_memories(daemon.http) == ["queued", "slow"]


@pytest.mark.parametrize("strict", [{}, api.STRICT])
def test_after_a_timeout_a_repeat_learns_the_result(make_daemon, strict):
    daemon = start(make_daemon(cortex=IMPATIENT))
    writes = WRITES[0], WRITES[3], WRITES[4]
    daemon.fault(*({"method": "POST", "path": path, "apply": True, "gate": "late"} for path, _ in writes))
    assert [post(daemon, *write, **strict).status for write in writes] == [504 if strict else 202, 504, 504]
    daemon.open_gate("late")
    daemon.control("POST", "queue/retry", {"all": "pending"})
    _, memory, proof = (wait_until(lambda w=write: (a := post(daemon, *w)).status < 300 and a.json) for write in writes)
    daemon.wait_until_delivered()
    assert (api.stored_memories(daemon.http), proof_count(daemon.http)) == (["one"], 1)
    assert proof_status(daemon.http, proof["proof_id"]) == 200
    forget(daemon.http, memory["id"])
    assert api.stored_memories(daemon.http) == []


def test_the_real_cortexs_listing_describes_a_proof_as_its_request_does(make_daemon):
    daemon = start(make_daemon(real_cortex()))
    proof = api.proof("\xe9") | {
        "proof_data": {"b": [1e-7, 1.0, "\n\xe9"], "a": None},
        "metadata": {"tags": ["t"], "extra": {}},
    }
    accepted(daemon.http.post(api.PROOFS, proof))
    assert [describe_proof(each) for each in daemon.http.get(api.PROOFS).json["proofs"]] == [describe_proof(proof)]


@pytest.mark.parametrize("write", WRITES[3:7], ids=lambda write: write[0])
def test_a_write_that_landed_as_the_daemon_was_killed_is_found(make_daemon, clients, write):
    daemon = start(make_daemon(supervisor={"stop": {"killMs": 1000}}))
    daemon.fault({"method": "POST", "path": write[0], "apply": True, "gate": "never"})
    cut_off = clients.submit(post, daemon, *write)
    wait_until(lambda: daemon.received(write[0], "POST"))
    daemon.kill()
    with pytest.raises(OSError):
        cut_off.result()
    start(daemon)
    assert post(daemon, *write).status < 300
    assert len(api.stored_memories(daemon.http)) + proof_count(daemon.http) == 1


@pytest.mark.parametrize("stored_by", ["http", "upstream"], ids=["archived", "not yet archived"])
def test_a_proofs_delete_that_landed_unanswered_is_a_success_when_repeated(make_daemon, stored_by):
    daemon = start(make_daemon(cortex={"resilience": {"maxRetries": 0}}))
    path = f"{api.PROOFS}/{accepted(getattr(daemon, stored_by).post(api.PROOFS, api.proof('one')))['proof_id']}"
    daemon.fault({"method": "DELETE", "path": path, "apply": True, "reset": True, "times": 1})
    answers = [daemon.http.delete(path, headers={"Idempotency-Key": "delete"}) for _ in range(3)]
    assert [answer.status // 100 for answer in answers] == [5, 2, 2]
    assert daemon.http.delete(path, headers={"Idempotency-Key": "another"}).status == 404
    assert daemon.incidents("crash") == []
    kill_cortex(daemon)
    assert proof_count(daemon.http) == 0


@pytest.mark.parametrize(("other", "statuses"), [("of another size", [200, 200]), ("B", [504, 504])])
def test_a_lost_proof_is_never_taken_for_anothers(make_daemon, other, statuses):
    daemon = start(make_daemon())
    lost = {"method": "POST", "path": api.PROOFS, "reset": True, "times": 1}
    daemon.fault(lost | {"apply": True}, lost)
    assert [post(daemon, api.PROOFS, api.proof(name), name).status for name in ("A", other)] == [504, 504]
    assert [post(daemon, api.PROOFS, api.proof(name), name).status for name in (other, "A")] == statuses
    assert proof_count(daemon.http) == 1 + (statuses[0] == 200)


def test_a_write_that_was_rejected_or_dropped_is_not_called_stored(make_daemon):
    daemon = start(make_daemon())
    daemon.fault({"path": api.REMEMBER, "reset": True, "times": 1}, {"path": api.REMEMBER, "status": 400, "times": 1})
    assert post(daemon, *WRITES[3]).status == 504
    wait_for_queue(daemon, pending=0, rejected=1)
    assert post(daemon, *WRITES[3]).status == 202
    daemon.control("POST", "queue/drop", {"all": "rejected"})
    assert (post(daemon, *WRITES[3]).status, api.stored_memories(daemon.http)) == (201, ["one"])


def test_a_write_that_cannot_be_looked_for_is_never_sent_again(make_daemon):
    daemon = start(make_daemon())
    daemon.fault({"path": WRITES[7][0], "apply": True, "reset": True, "times": 1})
    assert [post(daemon, *WRITES[7]).status for _ in range(2)] == [504, 504]
    assert len(daemon.received(WRITES[7][0])) == 1


def test_one_remote_clients_keys_are_not_anothers(make_daemon):
    daemon = make_daemon()
    remote = open_remote(daemon)
    start(daemon)
    headers = {"Idempotency-Key": "same", "X-Cortex-Client": "laptop \xe9".encode()}
    for http in (remote, daemon.http, remote, daemon.http):
        assert http.post(api.REMEMBER, api.memory("one each"), headers=headers).status == 201
    assert api.stored_memories(daemon.http) == ["one each"] * 2


async def test_keys_are_bounded_in_age_and_number(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "MOST_KEYS", 150)
    async with opened(tmp_path) as journal:
        for number in range(301):
            journal.keys.finish(Key(str(number), "request"), Answer(204))
        assert [bool(await journal.keys.find(Key(str(n), ""))) for n in (149, 150, 300)] == [False, True, True]
        monkeypatch.setattr(keys, "KEPT_SECONDS", -1)
        assert await journal.keys.find(Key("300", "")) is None
