"""What the default dialect does by itself, and to whom."""

import json

import pytest

from cortex_supervisor.dialect.traces import BATCH_LIMIT, CUT
from tests.support import api
from tests.support.api import EVENTS, HEALTH, TRIPLES
from tests.support.binaries import real_cortex
from tests.support.outage import kind, queued, take_away, wait_for_verdict

THEIRS = {"subject": "mayros:a", "predicate": "rdf:type", "object": {"node": "thing"}}


def traces(count, *, namespace="mayros", **fields):
    common = {"type": "call", "agentId": "ann", "timestamp": "t", "fields": fields}
    return [{"subject": f"{namespace}:event:{number}", **common} for number in range(count)]


def test_health_is_ok_in_an_outage_once_one_of_mayross_names_is_stored_and_after_a_restart(make_daemon):
    daemon = make_daemon().start()
    take_away(daemon)
    queued(daemon.http.post(TRIPLES, api.triple("mayros:a")))
    assert (daemon.http.get(HEALTH).json["status"], daemon.http.get("/api/v1/memory/stats").status) == ("degraded", 503)
    assert queued(daemon.http.post(TRIPLES, THEIRS)).items() >= THEIRS.items()
    assert kind(daemon.http.get("/api/v1/memory/stats")) == (200, "archive")
    daemon.stop()
    assert daemon.start("absent").http.get(HEALTH).json["status"] == "ok"


def test_a_settings_file_that_appears_or_changes_needs_no_reload(make_daemon):
    daemon = make_daemon().start()
    take_away(daemon)
    file = daemon.home / ".mayros/mayros.json"
    file.parent.mkdir(exist_ok=True)
    for namespace, shown in (("other", "<team:a>"), ("team", "team:a")):
        file.write_text(json.dumps({"plugins": {"entries": {"any": {"config": {"agentNamespace": namespace}}}}}))
        assert daemon.http.get(HEALTH).json["status"] == "ok"
        assert queued(daemon.http.post(TRIPLES, THEIRS | {"subject": "team:a"}))["subject"] == shown


@pytest.mark.parametrize("names", [{}, {"protectedNames": []}])
def test_no_limit_hides_the_revocation_of_a_key(make_daemon, names):
    daemon, subject = make_daemon(supervisor=names).start(), "mayros:apikey:1"
    uses = [{"subject": subject, "predicate": "mayros:apikey:lastUsedAt", "object": use} for use in range(120)]
    assert daemon.http.post(f"{TRIPLES}/batch", {"triples": uses}).status == 201

    def check(source):
        listed = daemon.http.get(f"{TRIPLES}?subject=mayros%3Aapikey%3A1&limit=100")
        assert (kind(listed), len(listed.json["triples"]), listed.json["limit"]) == ((200, source), 120, 100)
        assert len(daemon.http.post("/api/v1/query", {"subject": subject}).json["matches"]) == 120
        assert daemon.http.get(f"{TRIPLES}?subject={subject}&limit=-1").status == 400

    daemon.wait_until_delivered()
    check(None)
    take_away(daemon)
    check("archive")


def test_traces_past_cortexs_limit_are_stored_or_queued(make_daemon):
    daemon = make_daemon(real_cortex()).start()
    daemon.wait_until_delivered()
    stored = daemon.http.post(EVENTS, {"events": traces(25, output="x" * 50_000)})
    assert (stored.status, stored.json) == (201, {"stored": 25, "triples_created": 100})

    take_away(daemon)
    huge = traces(1, namespace="big", one="é" * 400_000, two="y" * 900_000, three='"' * 2_000_000)
    queued(daemon.http.post(EVENTS, {"events": huge + traces(26, output="x" * 50_000)}))
    daemon.install(real_cortex())
    assert not daemon.wait_until_delivered()["journal"]["rejected"]
    assert [len(each["fields"]["output"]) for each in daemon.upstream.get(EVENTS).json["events"]] == [50_000] * 26
    fields = daemon.http.get(f"{EVENTS}/0?namespace=big").json["fields"]
    assert (fields["one"], fields["two"]) == ("é" * 400_000, "y" * 900_000)
    assert fields["three"].endswith(CUT) and len(fields["three"]) > 400_000
    assert daemon.http.get(f"{EVENTS}/none").status == 404


@pytest.mark.parametrize("status", [413, 422])
def test_a_client_that_is_refused_again_and_again_shows_in_status_until_it_succeeds(make_daemon, status):
    daemon, headers = make_daemon().start(), {"X-Cortex-Client": "emitter"}
    too_large = {"Content-Length": str(BATCH_LIMIT + 1)} if status == 413 else {}
    for _ in range(5):
        assert "client_refused" not in daemon.reasons()
        assert daemon.http.post(EVENTS, {"events": [1]}, headers=headers | too_large).status == status
    assert "emitter" in wait_for_verdict(daemon, "degraded", "client_refused")["client_refused"]
    assert daemon.http.post(EVENTS, {"events": traces(1)}, headers=headers).status < 300
    wait_for_verdict(daemon, "healthy")


def test_a_repeat_with_an_idempotency_key_gets_the_first_answer_in_mayross_shape(make_daemon):
    daemon = make_daemon(False).start("absent")
    for path, document in (
        (TRIPLES, THEIRS | {"object": "too long to be kept " * 100}),
        (EVENTS, {"events": traces(25, output="x" * 50_000)}),
    ):
        first, again = (queued(daemon.http.post(path, document, headers={"Idempotency-Key": path})) for _ in "12")
        assert first | {"created_at": None} == again | {"created_at": None}
    assert daemon.status()["journal"]["pending"] == 3
