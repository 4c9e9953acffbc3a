import pytest

from tests.support import api
from tests.support.api import EVENTS, HEALTH, REMEMBER, TRIPLES, memory
from tests.support.net import wait_until
from tests.support.outage import kind, queued, take_away

MAYROS = {"dialect": "mayros"}
LINK = {"subject": "a", "predicate": "p", "object": {"node": "b"}}
TRACE = {"subject": "mayros:event:1", "type": "call", "agentId": "ann", "timestamp": "t", "fields": {"x": "<y>"}}


def start(daemon):
    daemon.start().wait_for(lambda status: status["archive"]["state"] == "ready")
    daemon.wait_until_delivered()
    return daemon


def test_answers_from_cortex_the_archive_and_the_queue_have_mayross_shapes(make_daemon):
    daemon = start(make_daemon(supervisor=MAYROS))
    http = daemon.http
    for _ in ("new", "a duplicate"):
        answer = http.post(TRIPLES, LINK)
        assert kind(answer) == (201, None) and answer.json.items() >= LINK.items()
    assert kind(http.post(EVENTS, {"events": [TRACE]})) == (201, None)
    assert http.get(f"{TRIPLES}?subject=a", headers=api.STRICT).json["triples"][0].items() >= LINK.items()
    assert http.get(EVENTS, headers=api.STRICT).json["events"] == [TRACE | {"id": "1"}]

    take_away(daemon)
    assert kind(http.get("/api/v1/memory/stats")) == (200, "archive")
    other = LINK | {"predicate": "q"}
    assert queued(http.post(TRIPLES, other)).items() >= other.items()
    queued(http.post(EVENTS, {"events": [TRACE | {"subject": "mayros:event:2", "agentId": "bob"}]}))
    assert http.get("/api/v1/query/predicates?subject=a").json["predicates"] == ["p", "q"]
    assert [each["id"] for each in http.get(f"{EVENTS}?agentId=bob").json["events"]] == ["2"]


@pytest.mark.parametrize(
    ("change", "status"),
    [({}, "ok"), ({"archive": {"reads": False}}, "degraded"), ({"journal": {"maxWrites": 1}}, "unhealthy")],
)
def test_health_is_ok_in_an_outage_only_while_we_can_stand_in(make_daemon, change, status):
    daemon = start(make_daemon(supervisor=MAYROS | change))
    take_away(daemon)
    queued(daemon.http.post(TRIPLES, LINK))
    said = daemon.http.get(HEALTH).json
    assert (said["status"], said.get("verdict")) == (status, "degraded" if status == "ok" else None)
    assert daemon.http.get("/health").json["status"] != "ok"


@pytest.mark.parametrize("lands", [True, False])
def test_a_write_that_cortex_sits_on_is_queued_after_one_attempt_and_stored_once(make_daemon, lands):
    daemon = start(make_daemon(cortex={"resilience": {"timeoutMs": 1000}}, supervisor=MAYROS))
    late = {"gate": "late", "times": 1} | ({} if lands else {"status": 500})
    daemon.fault({"path": REMEMBER, **late}, {"method": "POST", "path": TRIPLES, **late})
    queued(daemon.http.post(REMEMBER, memory("m")))
    queued(daemon.http.post(TRIPLES, api.triple("t")))
    assert [len(daemon.received(path, "POST")) for path in (REMEMBER, TRIPLES)] == [1, 1]

    daemon.open_gate("late")
    daemon.wait_until_delivered()
    assert (api.stored_memories(daemon.http), api.stored_triples(daemon.http)) == (["m"], ["t"])


def test_a_remember_does_not_wait_past_its_deadline_for_our_own_look_at_the_memories(make_daemon):
    patient = {"health": {"timeoutMs": 3_600_000}}
    daemon = start(make_daemon(cortex={"resilience": {"timeoutMs": 1000}}, supervisor=MAYROS | patient))
    stats = "/api/v1/memory/stats"
    daemon.fault({"path": stats, "gate": "sweep"})
    before = len(daemon.received(stats))
    assert daemon.http.post(REMEMBER, memory("first")).status < 300
    wait_until(lambda: len(daemon.received(stats)) > before, what="the sweep")

    queued(daemon.http.post(REMEMBER, memory("second")))
    daemon.open_gate("sweep")
    daemon.wait_until_delivered()
    assert api.stored_memories(daemon.http) == ["first", "second"]
