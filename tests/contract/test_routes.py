"""The answers of the routes that the stand-in has."""

import http.client
import re
import sys
from unittest.mock import ANY

import pytest

from tests.support.net import Http

V1 = "/api/v1"


def kinds(document):
    return {key: type(value) for key, value in document.items()}


def outcome(answer):
    return answer.status, answer.json


def test_health_says_healthy_and_lives_only_under_the_api(api):
    component = {"status": "healthy", "message": ANY}
    expected = {"status": "healthy", "components": {"graph": component, "logic": component}}
    assert outcome(api.get(f"{V1}/health")) == (200, expected)
    assert (api.get("/health").status, api.get("/health").body) == (404, b"")
    assert api.request("HEAD", f"{V1}/health").status == 200
    assert (api.post(f"{V1}/health").status, api.post(f"{V1}/health").headers["allow"]) == (405, "GET,HEAD")


def test_stats_count_triples_and_give_the_version(api, name):
    before = api.get(f"{V1}/stats").json["graph"]
    api.post(f"{V1}/triples", {"subject": name, "predicate": name, "object": name})
    assert api.get(f"{V1}/stats").json == {
        "graph": {
            f"{part}_count": before[f"{part}_count"] + 1 for part in ("triple", "subject", "predicate", "object")
        },
        "server": {"connected_clients": 0, "uptime_seconds": 0, "version": "0.9.1"},
    }
    assert outcome(api.post(f"{V1}/flush")) == (200, {"ok": True})


@pytest.mark.skipif(sys.platform != "linux", reason="needs more than one loopback address")
def test_each_source_address_has_an_allowance_of_100(shared_server):
    greedy, other = (Http(shared_server.port, source=source) for source in ("127.201.0.1", "127.201.0.2"))
    answers = [greedy.get(f"{V1}/health", headers={"X-Forwarded-For": f"127.0.0.{n}"}) for n in range(130)]
    refused = next(answer for answer in answers if answer.status != 200)

    assert {answer.status for answer in answers[:100]} == {200}
    assert (answers[0].headers["x-ratelimit-limit"], answers[0].headers["x-ratelimit-remaining"]) == ("100", "99")
    assert outcome(refused) == (429, {"error": ANY, "code": "RATE_LIMIT_EXCEEDED", "retry_after": 1})
    assert (refused.headers["retry-after"], refused.headers["x-ratelimit-remaining"]) == ("1", "0")
    assert other.get("/nowhere").headers["x-ratelimit-remaining"] == "99"


def test_the_framework_refuses_in_plain_text_and_a_handler_in_json(api):
    as_json = {"Content-Type": "application/json"}
    refusals = [
        api.post(f"{V1}/triples", body=b"{", headers=as_json),
        api.get(f"{V1}/triples?limit=many"),
        api.post(f"{V1}/triples", body=b"{}".ljust(2**20 + 1), headers=as_json),
        api.post(f"{V1}/triples", body=b"{}"),
        api.post(f"{V1}/triples", body=b"{}".ljust(2**20), headers=as_json),
    ]
    assert [answer.status for answer in refusals] == [400, 400, 413, 415, 422]
    assert {answer.headers.get_content_type() for answer in refusals} == {"text/plain"}

    unnamed = {"subject": "", "predicate": "p", "object": 1}
    for answer, message in [
        (api.post(f"{V1}/triples", unnamed), "Subject cannot be empty"),
        (api.post(f"{V1}/triples/batch", {"triples": [unnamed]}), "Triple [0]: subject cannot be empty"),
        (api.get(f"{V1}/triples/zz"), "Invalid triple ID: zz"),
        (api.delete(f"{V1}/memory/zz"), "Invalid memory ID: zz"),
    ]:
        assert outcome(answer) == (400, {"error": f"Invalid input: {message}", "code": "INVALID_INPUT"})


def test_a_bearer_token_with_no_secret_set_drops_only_that_connection(api):
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        api.get(f"{V1}/health", headers={"Authorization": "Bearer anything"})
    assert api.get(f"{V1}/health").status == 200


def test_a_triple_is_created_once_and_deleted_once(api, name):
    row = {"subject": name, "predicate": "p", "object": {"node": "n"}}
    status, created = outcome(api.post(f"{V1}/triples", row))
    key = created["id"]
    shown = {"id": key, "subject": f"<{name}>", "predicate": "<p>", "object": {"node": "<n>"}, "created_at": ANY}
    duplicate = {"error": f"Graph error: duplicate: triple {key[:16]} already exists", "code": "GRAPH_ERROR"}
    missing = {"error": f"Triple not found: Triple {key} not found", "code": "NOT_FOUND"}

    assert (status, created) == (201, shown)
    assert outcome(api.post(f"{V1}/triples", row)) == (500, duplicate)
    assert outcome(api.get(f"{V1}/triples/{key.upper()}")) == (200, created)
    assert api.delete(f"{V1}/triples/{key}").status == 204
    assert outcome(api.delete(f"{V1}/triples/{key}")) == outcome(api.get(f"{V1}/triples/{key}")) == (404, missing)


def test_a_batch_takes_duplicates_and_counts_them(api, name):
    rows = [{"subject": name, "predicate": "p", "object": value} for value in (1, 1.0, True)]
    first, again = (api.post(f"{V1}/triples/batch", {"triples": rows}) for _ in range(2))
    empty = api.post(f"{V1}/triples/batch", {"triples": []})

    assert outcome(first) == (201, {"inserted": [ANY] * 3, "total": 3, "duplicates": 0})
    assert outcome(again) == (201, {"inserted": [ANY] * 3, "total": 3, "duplicates": 3})
    assert outcome(empty) == (200, {"inserted": [], "total": 0, "duplicates": 0})


def test_listings_filter_and_count_before_the_limit(api, name):
    rows = [[name, "a", 1], [name, "b", True], [name, name, 2]]
    api.post(f"{V1}/triples/batch", {"triples": rows})

    page = api.get(f"{V1}/triples?subject={name}&object=ignored&limit=1&offset=1").json
    assert page == {"triples": [ANY], "total": 3, "limit": 1, "offset": 1}
    found = api.post(f"{V1}/query", {"subject": name, "object": 1}).json
    assert found == {"matches": [ANY], "total": 1, "pattern": {"subject": name, "predicate": None, "object": 1}}
    assert found["matches"][0]["predicate"] == "<a>"
    assert api.get(f"{V1}/query/subjects?predicate={name}").json == {"subjects": [f"<{name}>"], "total": 1}
    assert api.get(f"{V1}/query/predicates?subject={name}&limit=2").json == {"predicates": ["<a>", "<b>"], "total": 3}


def test_reads_that_match_nothing_have_these_shapes(api, name):
    assert api.get(f"{V1}/triples?subject={name}").json == {"triples": [], "total": 0, "limit": 100, "offset": 0}
    assert api.post(f"{V1}/query", {"subject": name}).json == {"matches": [], "total": 0, "pattern": ANY}
    assert api.get(f"{V1}/query/subjects?predicate={name}").json == {"subjects": [], "total": 0}
    assert api.get(f"{V1}/query/predicates?subject={name}").json == {"predicates": [], "total": 0}
    assert api.post(f"{V1}/memory/recall", {"entry_type": name}).json == []
    assert api.post(f"{V1}/memory/search", {"embedding": [1], "k": 1}).json == []
    assert api.get(f"{V1}/events?namespace={name}").json == {"events": [], "total": 0}
    assert api.get(f"{V1}/events/{name}/chain").json == {"chain": []}


def test_each_kind_of_sparql_query_has_its_kind_of_answer(api, name):
    def ask(query):
        result = api.post("/sparql", {"query": query}).json
        assert isinstance(result.pop("execution_time_ms"), int)
        return result

    where = f"WHERE {{ ?s <{name}> ?o }}"
    assert ask(f"SELECT * {where}") == {"result_type": "bindings", "variables": [], "bindings": []}
    assert ask(f"ASK {where}") == {"result_type": "boolean", "boolean": False}
    assert ask(f"CONSTRUCT {where}") == {"result_type": "graph", "bindings": [], "triple_count": 0}
    api.post(f"{V1}/triples", {"subject": "s", "predicate": name, "object": 3})
    assert ask(f"SELECT * {where}")["bindings"] == [{"s": "<s>", "o": "3"}]
    refused = api.post(f"{V1}/sparql", {"query": "nonsense"})
    assert outcome(refused) == (400, {"error": ANY, "code": "SPARQL_PARSE_ERROR"})


def test_a_repeated_remember_is_a_second_entry_and_a_repeated_forget_succeeds(api, name):
    entry = {"entry_type": name, "data": {"a": [1]}, "tags": [" Loud "], "importance": 0.123456789}
    answers = [api.post(f"{V1}/memory/remember", entry) for _ in range(2)]
    kept, forgotten = (answer.json["id"] for answer in answers)
    assert [answer.status for answer in answers] == [201, 201]
    assert re.fullmatch("[0-9a-f]{64}", kept)
    assert [api.delete(f"{V1}/memory/{forgotten}").status for _ in range(2)] == [204, 204]

    (listed,) = api.post(f"{V1}/memory/recall", {"entry_type": name}).json
    assert listed["created_at"].isdigit()
    assert listed == entry | {
        "id": kept,
        "tags": ["loud"],
        "importance": 0.12345679,
        "relevance": ANY,
        "source": "ShortTerm",
        "created_at": ANY,
        "last_accessed": listed["created_at"],
        "access_count": 0,
    }


def test_events_are_listed_and_chained_and_a_repeat_adds_nothing(api, name):
    common = {"event_type": "t", "agent_id": "a", "session": None, "parent_event": None, "duration_ms": None}
    parent = common | {"id": "1", "timestamp": "2026", "fields": {}}
    child = common | {"id": "2", "timestamp": "2027", "session": "s", "parent_event": "1", "duration_ms": 5}
    child["fields"] = {"k": "v"}
    for _ in range(2):
        stored = api.post(f"{V1}/events", {"namespace": name, "events": [parent, child]})
        assert outcome(stored) == (201, {"stored": 2, "triples_created": 10})

    assert api.get(f"{V1}/triples?subject={name}:event:2").json["total"] == 7
    assert api.get(f"{V1}/events?namespace={name}&from=2027").json == {"events": [child], "total": 1}
    link = {"event_type": "t", "agent_id": "a", "summary": "t event"}
    assert api.get(f"{V1}/events/2/chain?namespace={name}").json == {
        "chain": [link | {"event_id": "1", "timestamp": "2026"}, link | {"event_id": "2", "timestamp": "2027"}]
    }


def test_a_proof_is_submitted_read_verified_and_deleted(api):
    proof = {"proof_type": "range", "proof_data": {"a": 1}}
    status, submitted = outcome(api.post(f"{V1}/proofs", proof))
    key = submitted["proof_id"]
    shown = {
        "id": key,
        "proof_type": "range",
        "created_at": submitted["submitted_at"],
        "verified": False,
        "verified_at": None,
        "metadata": {"submitter": None, "tags": [], "extra": {}},
        "size_bytes": 7,
        "replay": None,
    }
    assert (status, api.get(f"{V1}/proofs/{key}").json) == (200, shown)
    assert api.get(f"{V1}/proofs?proof_type=range").json == {"count": 1, "proofs": [shown]}
    stats = api.get(f"{V1}/proofs/stats").json
    assert stats["total_proofs"] == sum(stats["proofs_by_type"].values())
    assert (stats["proofs_by_type"]["range"], len(stats)) == (1, 9)
    verdict = {"proof_id": key, "valid": False, "details": [ANY], "replay": None}
    assert api.get(f"{V1}/proofs/{key}/verify").json == verdict | {"verified_at": ANY, "verification_time_us": ANY}
    assert outcome(api.delete(f"{V1}/proofs/{key}")) == (200, {"proof_id": key, "deleted": True})
    assert api.delete(f"{V1}/proofs/{key}").status == api.get(f"{V1}/proofs/{key}").status == 404


def test_a_batch_of_proofs_gets_an_id_for_each(api):
    proof = {"proof_type": "schnorr", "proof_data": 1}
    status, result = outcome(api.post(f"{V1}/proofs/batch", {"proofs": [proof, proof]}))
    assert (status, result) == (200, {"successful_count": 2, "failed_count": 0, "successful": ANY, "failed": []})
    assert len(set(result["successful"])) == 2
    assert api.post(f"{V1}/proofs", proof | {"proof_type": "other"}).status == 422
    assert api.post(f"{V1}/proofs", proof | {"metadata": {"submitter": "tags and extra are missing"}}).status == 422


def test_a_checkpoint_is_a_proof_that_holds_only_counts(api, name):
    status, made = outcome(api.post(f"{V1}/memory/checkpoint", {"label": name}))
    count = api.get(f"{V1}/memory/stats").json["stm_count"]
    listed = {"id": made["checkpointId"], "label": name, "created_at": ANY, "stm_count": count, "ltm_entity_count": 0}
    assert status == 201
    assert listed in api.get(f"{V1}/memory/checkpoints").json
    assert api.get(f"{V1}/proofs/{made['checkpointId']}").json["proof_type"] == "knowledge"


def test_deleting_a_sandbox_removes_its_triples(api, name):
    status, sandbox = outcome(api.post(f"{V1}/skills/sandbox", {"namespace": name}))
    assert (status, sandbox["namespace"]) == (201, f"{name}:{sandbox['id']}")
    api.post(f"{V1}/triples/batch", {"triples": [[sandbox["namespace"] + ":x", name, 1], [name, name, 1]]})

    first, again = (outcome(api.delete(f"{V1}/skills/sandbox/{sandbox['id']}")) for _ in range(2))
    assert first == (200, {"deleted": True, "namespace": sandbox["namespace"], "triples_removed": 1})
    assert again == (200, {"deleted": False, "error": "sandbox not found"})
    assert api.get(f"{V1}/query/subjects?predicate={name}").json["subjects"] == [f"<{name}>"]


def test_a_dag_action_lengthens_the_history(api):
    before = api.get(f"{V1}/dag/stats").json
    status, action = outcome(api.post(f"{V1}/dag/actions", {"payload_type": "note", "payload_summary": "s"}))
    assert (status, kinds(action)) == (201, {"hash": str, "seq": int, "timestamp": str, "signed": bool})
    assert kinds(before) == {"action_count": int, "tip_count": int, "signing_public_key": str}
    assert api.get(f"{V1}/dag/stats").json["action_count"] == before["action_count"] + 1


def test_p2p_routes_say_that_it_is_off(api):
    for answer in (api.get(f"{V1}/p2p/status"), api.get(f"{V1}/p2p/peers"), api.delete(f"{V1}/p2p/peers/x")):
        assert outcome(answer) == (404, {"error": "P2P not enabled"})
