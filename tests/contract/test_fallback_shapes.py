"""Every answer that the proxy makes up has the shape that the real Cortex gives."""

import json
import uuid
from contextlib import ExitStack

import pytest

from cortex_supervisor.cortex import empty
from cortex_supervisor.cortex.messages import JSON_HEADER, Request
from cortex_supervisor.cortex.receipts import first_answer, receipt
from cortex_supervisor.cortex.routes import ROUTES, Kind, lookup
from cortex_supervisor.settings.models import P2p
from tests.support.api import EVENTS, REMEMBER, TRIPLES, events, memory
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import free_port

V1 = "/api/v1"
NOTHING = "<test:nothing> ?p ?o"
OBJECTS = ["text", 7, -1.5, True, {"node": "test:node"}]
FITS_ALL = {"query": "SELECT", "embedding": [], "k": 1, "local_tips": [], "addr": "", "peer_url": ""}

READS = [
    ("GET", f"{TRIPLES}?subject=test:nothing", None),
    ("GET", f"{TRIPLES}?subject=test:nothing&limit=7&offset=3", None),
    ("GET", f"{TRIPLES}?subject=test:nothing&limit=1000000", None),
    ("POST", f"{V1}/query", {"subject": "test:nothing"}),
    *(("POST", f"{V1}/query", {"predicate": "test:nothing", "object": value, "limit": 5}) for value in OBJECTS),
    ("GET", f"{V1}/query/subjects?predicate=test:nothing", None),
    ("GET", f"{V1}/query/predicates?subject=test:nothing", None),
    ("POST", "/sparql", {"query": f"SELECT ?p ?o WHERE {{ {NOTHING} }}"}),
    ("POST", f"{V1}/sparql", {"query": f"PREFIX t: <test:> # ASK\nselect * {{ {NOTHING} }}"}),
    ("POST", f"{V1}/sparql", {"query": f"CONSTRUCT {{ {NOTHING} }} WHERE {{ {NOTHING} }}"}),
    ("POST", f"{V1}/sparql", {"query": "DESCRIBE <test:nothing>"}),
    ("POST", f"{V1}/memory/recall", {"text": "nothing"}),
    ("POST", f"{V1}/memory/search", {"embedding": [0.5] * 64, "k": 3}),
    ("GET", EVENTS, None),
    ("GET", f"{EVENTS}/nothing/chain", None),
    ("GET", f"{V1}/p2p/peers", None),
]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two empty real servers with P2P on, and the second one's gossip port. A private seed keeps others out."""
    seed, servers = uuid.uuid4().hex, []
    with ExitStack() as stack:
        for home in map(tmp_path_factory.mktemp, ("first", "second")):
            gossip = free_port()
            flags = ["--p2p", "--p2p-port", str(gossip), "--p2p-seed", seed]
            # Cortex keeps its node key and its peers under HOME.
            servers.append(stack.enter_context(BareCortex(real_cortex(), home, args=flags, env={"HOME": str(home)})))
        yield servers[0].http, servers[1].http, gossip


def exchange(http, method, target, document=None):
    """The real answer, and the route and request from which the proxy would make its own."""
    body = b"" if document is None else json.dumps(document).encode()
    request = Request(method, target, JSON_HEADER, body)
    answer = http.request(method, target, body=body, headers={"Content-Type": "application/json"})
    assert answer.status < 300, answer
    return answer, lookup(method, request.path), request


def shape(document):
    if isinstance(document, dict):
        return {key: shape(value) for key, value in document.items()}
    return type(document)


def timeless(document):
    """As text, where 1, 1.0 and true differ, and with only the type of each value that tells the time."""

    def blank(members):
        return members | {key: str(type(members[key])) for key in members.keys() & {"created_at", "execution_time_ms"}}

    return json.dumps(json.loads(json.dumps(document), object_hook=blank), sort_keys=True)


@pytest.mark.parametrize(("method", "target", "document"), READS)
def test_an_empty_answer_is_what_cortex_says_when_it_finds_nothing(pair, method, target, document):
    real, route, request = exchange(pair[0], method, target, document)
    assert real.status == 200
    assert timeless(empty.empty_result(route, request, P2p())) == timeless(real.json)


def test_p2p_status_and_dag_sync_have_the_real_fields(pair):
    _, http, gossip = pair
    real, route, request = exchange(http, "GET", f"{V1}/p2p/status")
    ours = empty.empty_result(route, request, P2p(enabled=True, port=gossip))
    assert shape(ours) == shape(real.json)
    assert (ours["enabled"], ours["port"]) == (real.json["enabled"], real.json["port"])

    real, route, request = exchange(http, "POST", f"{V1}/dag/sync", {"local_tips": []})
    assert shape(empty.empty_result(route, request, P2p())) == shape(real.json)


def test_a_skipped_write_has_the_real_fields(pair):
    http, peer, gossip = pair
    address = f"127.0.0.1:{gossip}"
    for sent in [
        ("POST", f"{V1}/p2p/peers", {"addr": address}),
        ("DELETE", f"{V1}/p2p/peers/{address}"),
        ("POST", f"{V1}/dag/sync/pull", {"peer_url": f"http://127.0.0.1:{peer.port}"}),
    ]:
        real, route, request = exchange(http, *sent)
        assert (real.status, shape(real.json)) == (200, shape(empty.skipped_result(route, request)))


def test_no_made_up_answer_is_left_out_of_this_file():
    reads = {(method, lookup(method, target.partition("?")[0]).path) for method, target, _ in READS}
    reads |= {("GET", f"{V1}/p2p/status"), ("POST", f"{V1}/dag/sync")}
    emptied, skipped = set(), set()
    for route in ROUTES:
        request = Request(route.method, route.path, JSON_HEADER, json.dumps(FITS_ALL).encode())
        if route.kind is Kind.READ and empty.empty_result(route, request, P2p()) is not None:
            emptied.add((route.method, route.path))
        if empty.skipped_result(route, request) is not None:
            skipped.add(route.path.removeprefix(V1))
    assert emptied == reads
    assert skipped == {"/p2p/peers", "/p2p/peers/{id}", "/dag/sync/pull"}


def test_the_receipt_for_triples_and_events_is_cortexs_own_answer(judge, name):
    detailed = events(name, f"{name}:2")
    detailed["events"][0] |= {"session": "s", "parent_event": "p", "duration_ms": 3, "fields": {"a": "1", "b": "2"}}
    for path, document in [
        *((TRIPLES, {"subject": name, "predicate": "test:one", "object": value}) for value in OBJECTS),
        (f"{TRIPLES}/batch", {"triples": [{"subject": name, "predicate": "p", "object": value} for value in OBJECTS]}),
        (f"{TRIPLES}/batch", {"triples": []}),
        (EVENTS, detailed),
    ]:
        real, route, request = exchange(judge, "POST", path, document)
        assert timeless(receipt(route, request)) == timeless(real.json)


def test_the_receipt_for_a_memory_has_the_real_fields_and_one_for_a_delete_names_its_id(judge, name):
    remembered, route, request = exchange(judge, "POST", REMEMBER, memory(name))
    assert receipt(route, request, remembered.json["id"]) == remembered.json

    created = judge.post(TRIPLES, {"subject": name, "predicate": "test:is", "object": 1})
    for path, made in ((f"{V1}/memory", remembered.json["id"]), (TRIPLES, created.json["id"])):
        real, route, request = exchange(judge, "DELETE", f"{path}/{made}")
        assert (real.status, real.body) == (first_answer(route, request).status, b"")
        assert receipt(route, request) == {"id": made, "deleted": True}
