"""What clients get while Cortex is away or silent, and the archive answers."""

import base64
import json

import pytest

from tests.support import api
from tests.support.api import FALLBACK, FLUSH, HEALTH, RECALL, REMEMBER, STRICT, TRIPLES, memory, triple
from tests.support.archive import wait_until_archived
from tests.support.net import Http, wait_until
from tests.support.outage import FORGET, frozen, kind, path_of, queued, take_away
from tests.support.recovery import create, remember

LISTING = f"{TRIPLES}?predicate=test:is"
FOR_EVER = 3_600_000
"""Whatever waits for this long fails its test."""


@pytest.fixture
def start(make_daemon):
    def start(resilience=None, **supervisor):
        daemon = make_daemon(cortex={"resilience": resilience or {}}, supervisor=supervisor).start()
        daemon.wait_for(lambda status: status["archive"]["state"] == "ready")
        daemon.wait_until_delivered()
        return daemon

    return start


def listed(http, **options):
    answer = http.get(LISTING, **options)
    return answer.headers[FALLBACK], sorted(each["object"] for each in answer.json["triples"])


def token(**claims):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return {"Authorization": f"Bearer e30.{payload}.c2ln"}


def test_a_client_reads_what_was_stored_with_its_own_queued_writes_and_deletes(start):
    daemon = start()
    http = daemon.http
    create(http, "kept"), create(http, "deleted"), remember(http, "kept")
    forgotten = remember(http, "forgotten")
    wait_until_archived(daemon)
    take_away(daemon)
    queued(http.post(TRIPLES, triple("queued"))), queued(http.delete(path_of("deleted")))
    queued(http.post(REMEMBER, memory("queued"))), queued(http.delete(f"{FORGET}/{forgotten}"))

    assert listed(http) == ("archive", ["kept", "queued"])
    assert [kind(http.get(path_of(name))) for name in ("queued", "deleted")] == [(200, "archive"), (404, "archive")]
    assert sorted(each["data"] for each in http.post(RECALL, {"text": "long " * 1000}).json) == ["kept", "queued"]

    [first, *_] = daemon.control("GET", "queue").json["writes"]
    assert daemon.run("queue", "drop", str(first["id"])).returncode == 0
    assert listed(http) == ("archive", ["kept"])


def test_what_the_archive_cannot_answer_gets_the_error_and_is_empty_only_if_it_is_not_wanted(start):
    daemon = start()
    http = daemon.http
    create(http, "a")
    take_away(daemon)

    assert listed(http, headers=token(sub="ann", namespace=None)) == ("archive", ["a"])
    assert http.get(f"{LISTING}&predicate=twice").status == http.get(f"{TRIPLES}/no-id").status == 400
    for refused in (
        http.get(LISTING, headers=STRICT),
        http.get(LISTING, headers=token(sub="ann", namespace="other")),
        http.get("/api/v1/memory/stats"),
    ):
        assert kind(refused) == (503, "unavailable")

    daemon.configure(supervisor={"limits": {"answerBytes": 100}})
    daemon.control("POST", "reload")
    assert kind(too_large := http.get(LISTING)) == (503, "unavailable")
    assert "larger than" in too_large.json["error"]
    daemon.configure(supervisor={"archive": {"reads": False}})
    daemon.control("POST", "reload")
    assert listed(http) == ("empty", [])


def test_a_recall_reads_large_memories_a_few_at_a_time(start):
    daemon = start(limits={"answerBytes": 400_000})
    for number in range(8):
        remember(daemon.http, f"{number}" * 100_000)
    take_away(daemon)
    [best] = daemon.http.post(RECALL, {"text": "333", "limit": 1}).json
    assert best["data"] == "3" * 100_000
    assert kind(daemon.http.post(RECALL, {})) == (503, "unavailable")


def test_an_archive_that_has_never_seen_cortex_answers_nothing(make_daemon):
    daemon = make_daemon(False).start("absent")
    queued(daemon.http.post(TRIPLES, triple("a")))
    assert listed(daemon.http) == ("empty", [])


def test_a_read_does_not_wait_for_a_restart_that_a_write_waits_for(start, clients):
    daemon = start(holdMs=FOR_EVER)
    create(daemon.http, "a")
    daemon.fault({"path": FLUSH, "gate": "flush"})
    restarting = clients.submit(daemon.control, "POST", "restart")
    daemon.wait_for_state("stopping")
    writing = clients.submit(daemon.http.post, TRIPLES, triple("b"))

    assert listed(daemon.http) == ("archive", ["a"])
    daemon.open_gate("flush")
    assert (restarting.result().status, kind(writing.result())) == (200, (201, None))


def test_a_read_that_would_overtake_queued_writes_goes_to_the_archive_or_says_that_it_is_stale(start):
    daemon = start({"circuitThreshold": 1000}, holdMs=0)
    create(daemon.http, "a")
    daemon.fault({"method": "POST", "path": TRIPLES, "status": 500})
    queued(daemon.http.post(TRIPLES, triple("b")))

    assert listed(daemon.http) == ("archive", ["a", "b"])
    assert listed(daemon.http, headers=token(namespace="test")) == ("stale", ["a"])


def test_a_look_up_that_cortex_sits_on_goes_to_the_archive_and_does_not_count_against_the_breaker(start):
    daemon = start({"timeoutMs": FOR_EVER, "circuitThreshold": 1})
    create(daemon.http, "a")
    daemon.fault({"path": f"{TRIPLES}?subject", "hang": True})

    answer = daemon.http.get(f"{TRIPLES}?subject=test:a")
    assert (kind(answer), answer.json["total"]) == ((200, "archive"), 1)
    assert api.stored_triples(daemon.http) == ["a"]


def test_a_slow_read_that_the_archive_turns_out_not_to_have_gets_cortexs_answer(start):
    daemon = start()
    daemon.fault({"path": TRIPLES, "delayMs": 400})
    assert kind(daemon.http.get(f"{TRIPLES}/no-id")) == (400, None)


@pytest.mark.slow
def test_a_frozen_cortex_is_known_and_then_nothing_with_a_fallback_waits_for_it(start):
    daemon = start({"timeoutMs": FOR_EVER, "circuitThreshold": 1}, holdMs=FOR_EVER, health={"timeoutMs": FOR_EVER})
    http = Http(daemon.port, timeout=20)
    create(http, "a")
    with frozen(daemon):
        assert listed(http) == ("archive", ["a"])
        queued(http.post(TRIPLES, triple("in flight")))
        queued(http.post(REMEMBER, memory("later")))
        assert listed(http) == ("archive", ["a", "in flight"])
        assert kind(http.post("/api/v1/memory/search", {"embedding": [1], "k": 1})) == (503, "unavailable")
        assert kind(http.get(HEALTH)) == (200, "unavailable")

    wait_until(lambda: listed(http) == (None, ["a", "in flight"]), what="Cortex's own answer")
    assert api.stored_memories(http) == ["later"]
    assert (daemon.incidents("breaker"), daemon.status()["cortex"]["restarts"]) == ([], 0)
