"""What an outage gives while the archive is sure, and while it is filled but not sure."""

import os
import signal
import time

import pytest

from tests import standin
from tests.support.api import EVENTS, RECALL, REMEMBER, TRIPLES, memory, triple
from tests.support.binaries import BareCortex
from tests.support.outage import frozen, kind, listed, path_of, queued, reasons_in, take_away

V1 = "/api/v1"
BUDGET = {"subject": "ns:venture:1", "predicate": "ns:limit", "object": 100}
OF_BUDGET = f"{TRIPLES}?subject=ns:venture:1"
ARN = "arn:aws:x:1:secret:prod/db"
PATIENT = {"health": {"failures": 1000}}


def filled(make_daemon, **options):
    """The daemon, and the path of the budget that it holds."""
    daemon = make_daemon(**options).start()
    daemon.wait_for(lambda status: status["archive"]["state"] == "ready")
    daemon.wait_until_delivered()
    assert daemon.http.post(TRIPLES, triple("a")).status == 201
    return daemon, f"{TRIPLES}/{daemon.http.post(TRIPLES, BUDGET).json['id']}"


def die_after(daemon, path, document):
    """Cortex takes this request, and dies before the archive can be compared with it."""
    daemon.fault({"path": path, "status": 200}, {"method": "GET", "path": TRIPLES, "gate": "never"})
    assert daemon.http.post(path, document).status == 200
    take_away(daemon)


def objects(answer):
    return [each["object"] for each in answer.json["triples"]]


def test_a_sure_archive_serves_and_queues_a_whole_update_of_a_protected_value(make_daemon):
    daemon, budget = filled(make_daemon)
    take_away(daemon)
    assert [kind(daemon.http.get(path)) for path in (budget, OF_BUDGET)] == [(200, "archive")] * 2
    queued(daemon.http.delete(budget))
    queued(daemon.http.post(TRIPLES, BUDGET | {"object": 50}))
    assert objects(daemon.http.get(OF_BUDGET)) == [50]
    assert listed(daemon)[-1]["body"] == "(protected)"
    daemon.install()
    daemon.wait_until_delivered()
    assert objects(daemon.upstream.get(OF_BUDGET)) == [50]


def test_an_unsure_archive_answers_stale_and_refuses_both_halves_of_a_protected_update(make_daemon):
    daemon, budget = filled(make_daemon)
    die_after(daemon, "/unknown", {})
    http, status = daemon.http, daemon.status()
    assert status["archive"]["answers"] == {"triples": "stale", "memories": "archive"}
    assert "may be stale" in reasons_in(status)["cortex_absent"]

    found = http.get(f"{TRIPLES}?subject=test:a")
    assert (kind(found), objects(found), kind(http.get(path_of("a")))) == ((200, "stale"), ["a"], (200, "stale"))
    assert kind(http.post(RECALL, {"text": ARN})) == (200, "archive")
    refused = [http.get(OF_BUDGET), http.get(budget), http.delete(budget), http.post(TRIPLES, BUDGET | {"object": 50})]
    assert {kind(each) for each in (*refused, http.delete(path_of("never seen")))} == {(503, "unavailable")}

    queued(http.delete(path_of("a")))
    queued(http.post(TRIPLES, triple("b") | {"object": ARN}))
    queued(http.post(REMEMBER, memory(ARN)))
    daemon.install()
    daemon.wait_until_delivered()
    assert objects(daemon.upstream.get(OF_BUDGET)) == [100]


def test_a_refusal_does_not_wait_out_an_outage_that_has_lasted(make_daemon):
    daemon, _ = filled(make_daemon, cortex={"p2p": {"enabled": True}}, supervisor=PATIENT)
    with frozen(daemon):
        daemon.wait_for(lambda status: daemon.http.get(path_of("a")) and "cortex_silent" in reasons_in(status))
        started = time.monotonic()
        assert kind(daemon.http.get(OF_BUDGET)) == (503, "unavailable")
        assert time.monotonic() - started < 2  # It could hold for 15 s.


def test_the_archive_of_a_cortex_that_others_reach_directly_is_not_sure(make_daemon):
    daemon = make_daemon(False)
    standin.install(program := daemon.home / "theirs", env={})
    with BareCortex(program, daemon.layout.data, port=daemon.upstream_port) as theirs:
        daemon.start().wait_for(lambda status: status["archive"]["state"] == "ready")
        daemon.wait_until_delivered()
        assert daemon.http.post(TRIPLES, BUDGET).status == 201
        os.kill(theirs.pid, signal.SIGKILL)
    daemon.wait_for_state("absent")
    assert [kind(daemon.http.get(path)) for path in (TRIPLES, OF_BUDGET)] == [(200, "stale"), (503, "unavailable")]


@pytest.mark.parametrize(
    ("call", "source"),
    [
        ({"method": "tools/list"}, "archive"),
        ({"method": "tools/call", "params": {"name": "aingle_query_pattern"}}, "archive"),
        ({"method": "tools/call", "params": {"name": "aingle_delete_triple"}}, "stale"),
    ],
)
def test_a_call_to_mcp_leaves_the_archive_sure_unless_its_tool_writes(make_daemon, call, source):
    daemon, _ = filled(make_daemon)
    die_after(daemon, "/mcp", call)
    assert kind(daemon.http.get(path_of("a"))) == (200, source)


@pytest.mark.parametrize("archive", ["filled", "never filled", "not read"])
def test_no_200_stands_in_for_a_refusal_or_for_what_the_archive_holds(make_daemon, archive):
    if archive == "never filled":
        daemon = make_daemon(False).start("absent")
    else:
        daemon, _ = filled(make_daemon, supervisor={"archive": {"reads": archive == "filled"}})
        take_away(daemon)
    http = daemon.http
    for status, answer in [
        (200 if archive == "not read" else 503, http.post(f"{V1}/sparql", {"query": "SELECT * { ?s ?p ?o }"})),
        (503 if archive == "filled" else 200, http.post(f"{V1}/memory/search", {"embedding": [1], "k": 1})),
        (400, http.get(f"{TRIPLES}?limit=-1")),
        (400, http.get(f"{V1}/query/subjects?limit=x")),
        (400, http.get(f"{EVENTS}?limit=-1")),
        (400, http.get(f"{EVENTS}/%ff/chain")),
        (422, http.post(f"{V1}/query", {"subject": 1})),
        (422, http.post(RECALL, {"tags": "one"})),
        (422, http.post(f"{V1}/memory/search", {"embedding": [1]})),
        (422, http.post(f"{V1}/dag/sync", {})),
        (404, http.get(f"{V1}/p2p/peers")),
        (404, http.get(f"{V1}/p2p/status")),
        (404, http.post(f"{V1}/p2p/peers", {"addr": "127.0.0.1:1"})),
        (404, http.delete(f"{V1}/p2p/peers/node")),
    ]:
        assert answer.status == status, answer
