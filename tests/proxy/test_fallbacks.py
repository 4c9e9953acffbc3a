"""What clients get while there is no Cortex."""

import pytest

from tests.support.api import EVENTS, HEALTH, PROOFS, RECALL, REMEMBER, STRICT, TRIPLES, events, memory, proof, triple
from tests.support.daemon import Daemon
from tests.support.outage import BATCH, FORGET, kind, path_of, queued

V1 = "/api/v1"
AN_ID = "ab" * 32
AS_JSON = {"Content-Type": "application/json"}
SELECT = "SELECT ?s WHERE { ?s ?p ?o }"

EMPTY = [
    ("GET", f"{TRIPLES}?subject=ns:memory:1", None, {"triples": [], "total": 0}),
    ("POST", f"{V1}/query", {"predicate": "ns:rule:type"}, {"matches": [], "total": 0}),
    ("GET", f"{V1}/query/subjects", None, {"subjects": []}),
    ("GET", f"{V1}/query/predicates", None, {"predicates": []}),
    ("POST", RECALL, {"text": "anything"}, []),
    ("POST", f"{V1}/memory/search", {"embedding": [0.5], "k": 1}, []),
    ("GET", EVENTS, None, {"events": []}),
    ("GET", f"{EVENTS}/e1/chain", None, {"chain": []}),
    ("GET", f"{V1}/p2p/peers", None, []),
    ("GET", f"{V1}/p2p/status", None, {"enabled": True, "connected_peers": []}),
    ("POST", f"{V1}/dag/sync", {"local_tips": []}, {"actions": []}),
]
SKIPPED = [
    ("POST", f"{V1}/p2p/peers", {"addr": "127.0.0.1:1"}),
    ("DELETE", f"{V1}/p2p/peers/node", None),
    ("POST", f"{V1}/dag/sync/pull", {"peer_url": "http://127.0.0.1:1"}),
]
QUEUED = [
    ("POST", TRIPLES, triple("a")),
    ("POST", BATCH, {"triples": [triple("b")]}),
    ("DELETE", path_of("a"), None),
    ("POST", EVENTS, events("e")),
    ("POST", REMEMBER, memory("m")),
    ("DELETE", f"{FORGET}/{AN_ID}", None),
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("absent"), False, cortex={"p2p": {"enabled": True}})
    try:
        yield daemon.start("absent")
    finally:
        daemon.close()
    assert "Traceback" not in daemon.log, daemon.log


def send(daemon, method, path, document=None, headers=None):
    return daemon.http.request(method, path, headers=headers, **({} if document is None else {"json": document}))


def pending(daemon):
    return daemon.status()["journal"]["pending"]


def assert_unavailable(answer):
    assert kind(answer) == (503, "unavailable"), answer
    assert answer.json.keys() == {"error", "code"}
    assert int(answer.headers["Retry-After"]) >= 1


def test_reads_find_nothing_and_say_that_it_is_a_fallback(daemon):
    for method, path, document, expected in EMPTY:
        answer = send(daemon, method, path, document)
        assert kind(answer) == (200, "empty"), path
        assert answer.json == (answer.json | expected if expected else []), path


def test_sync_is_skipped_and_not_queued(daemon):
    before = pending(daemon)
    assert [kind(send(daemon, *request)) for request in SKIPPED] == [(200, "skipped")] * len(SKIPPED)
    assert pending(daemon) == before


def test_triples_events_memories_and_their_deletes_are_queued(daemon):
    before = pending(daemon)
    for request in QUEUED:
        queued(send(daemon, *request))
    assert pending(daemon) == before + len(QUEUED)


def test_no_verdict_statistic_or_claim_about_one_id_is_invented(daemon):
    for request in [
        ("POST", f"{V1}/validate", {"triples": []}),
        ("POST", f"{V1}/verify", {"proof_hash": AN_ID}),
        ("POST", f"{V1}/skills/validate", {}),
        ("POST", f"{V1}/skills/sandbox", {}),
        ("POST", f"{V1}/assertions/verify-batch", {}),
        ("POST", f"{V1}/auth/verify", {}),
        ("POST", PROOFS, proof("p")),
        ("GET", f"{PROOFS}/p/verify"),
        ("POST", f"{V1}/sparql", {"query": SELECT}),
        ("POST", f"{V1}/sparql", {"query": "ASK { ?s ?p ?o }"}),
        ("POST", f"{V1}/sparql", {"query": "# SELECT\nPREFIX select: <http://select/> ask { ?s ?p ?o }"}),
        ("POST", f"{V1}/sparql", {"query": "INSERT DATA { <a> <b> <c> }"}),
        ("GET", f"{TRIPLES}/{AN_ID}"),
        ("GET", f"{V1}/stats"),
        ("GET", f"{V1}/memory/stats"),
        ("GET", f"{V1}/dag/tips"),
        ("POST", f"{V1}/flush"),
        ("GET", f"{V1}/unknown"),
        ("POST", f"{V1}/unknown", {}),
    ]:
        assert_unavailable(send(daemon, *request))


@pytest.mark.parametrize("word", ["secret", "apikey", "acl", "fuel", "permission", "venture"])
def test_a_protected_name_gets_an_error_as_a_subject_or_predicate(daemon, word):
    name, before = f"ns:{word}:x", pending(daemon)
    for request in [
        ("GET", f"{TRIPLES}?subject={name}"),
        ("GET", f"{TRIPLES}?limit=5&predicate=ns%3A{word}%3ax"),
        ("GET", f"{V1}/query/subjects?predicate={name}"),
        ("GET", f"{EVENTS}/{name}/chain"),
        ("POST", f"{V1}/query", {"subject": name}),
        ("POST", f"{V1}/sparql", {"query": f"SELECT ?o WHERE {{ <{name}> ?p ?o }}"}),
        ("POST", TRIPLES, triple("a") | {"predicate": name}),
        ("POST", BATCH, {"triples": [triple("a"), triple("b") | {"subject": name}]}),
    ]:
        assert_unavailable(send(daemon, *request))
    escaped = b'{"subject": "ns\\u003a%b\\u003Ax"}' % word.encode()
    assert_unavailable(daemon.http.post(f"{V1}/query", body=escaped, headers=AS_JSON))
    assert pending(daemon) == before


def test_a_client_can_turn_every_fallback_off(daemon):
    before = pending(daemon)
    for method, path, document, *_ in [*EMPTY, *SKIPPED, *QUEUED]:
        assert_unavailable(send(daemon, method, path, document, STRICT))
    assert_unavailable(daemon.http.get(TRIPLES, headers={"x-cortex-fallback": "OFF"}))
    assert pending(daemon) == before


def test_a_write_that_cortex_would_refuse_is_refused_now(daemon):
    http, before = daemon.http, pending(daemon)
    mayros_trace = {"events": [{"subject": "s", "type": "tool_call", "agentId": "a", "timestamp": "t", "fields": {}}]}
    for status, answer in [
        (400, http.post(TRIPLES, body=b"{", headers=AS_JSON)),
        (400, http.post(TRIPLES, triple("a") | {"subject": ""})),
        (400, http.post(BATCH, {"triples": [triple("a"), triple("b") | {"predicate": ""}]})),
        (400, http.delete(f"{TRIPLES}/not-an-id")),
        (400, http.delete(f"{FORGET}/not-an-id")),
        (415, http.post(TRIPLES, triple("a"), headers={"Content-Type": "text/plain"})),
        (422, http.post(TRIPLES, triple("a") | {"object": None})),
        (422, http.post(REMEMBER, {"data": "no type"})),
        (422, http.post(REMEMBER, memory("m") | {"importance": 1e39})),
        (422, http.post(EVENTS, mayros_trace)),
    ]:
        assert kind(answer) == (status, None), answer
        assert answer.json.keys() == {"error", "code"}
    assert pending(daemon) == before


def test_every_health_route_answers_200_with_degraded_and_the_cause(daemon):
    for path in (HEALTH, "/health", "/_supervisor/health"):
        answer = daemon.http.get(path)
        assert (answer.status, answer.json["status"]) == (200, "degraded")
        assert answer.json["reasons"][0]["code"] == "cortex_absent"
