"""The archive follows what others do to the real Cortex's data, and never mistakes it for a loss."""

import pytest

from tests.support import api, damage
from tests.support.archive import archived, create_many, files_in, kill_both_for_good, start, wait_until_archived
from tests.support.binaries import BareCortex, real_cortex
from tests.support.recovery import TIRELESS, Ledger, accepted, create, kill_cortex, remember

pytestmark = pytest.mark.slow


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(real_cortex(), supervisor=TIRELESS | {"journal": {"flushMs": 50}})


def test_what_a_bare_cortex_changed_between_two_runs_stands(daemon):
    ledger = Ledger(start(daemon).http)
    for tag in ("first", "second"):
        ledger.write(tag)
    daemon.stop()
    with BareCortex(real_cortex(), daemon.layout.data) as bare:
        ledger.http = bare.http
        ledger.write("bare")
        bare.terminate()
    ledger.http = start(daemon).http
    ledger.check()
    assert daemon.incidents("repair") == []
    assert sorted(daemon.incidents("archive")) == [
        "The archive took in what others did to the memories: 1 deleted.",
        "The archive took in what others did to the proofs: 1 deleted.",
        "The archive took in what others did to the triples: 9 added, 1 deleted.",
    ]

    daemon.stop()
    for store in (daemon.layout.database, daemon.layout.snapshot):
        damage.delete(store)
    start(daemon)
    ledger.check()


def test_after_a_kill_the_history_shows_what_a_bare_cortex_deleted(daemon):
    http = start(daemon).http
    toggled = [api.triple(number) for number in range(8)]
    for triple in toggled:
        for _ in range(3):
            accepted(http.delete(f"{api.TRIPLES}/{accepted(http.post(api.TRIPLES, triple))['id']}"))
    ids = [accepted(http.post(api.TRIPLES, triple))["id"] for triple in toggled]
    wait_until_archived(daemon)
    kill_both_for_good(daemon)
    with BareCortex(real_cortex(), daemon.layout.data) as bare:
        for each in ids[:-1]:
            accepted(bare.http.delete(f"{api.TRIPLES}/{each}"))
        bare.terminate()
    start(daemon)
    assert (api.stored_triples(http), archived(daemon)[0], daemon.incidents("repair")) == (["7"], 1, [])


def test_what_a_sandbox_took_with_it_stays_deleted(daemon):
    http = start(daemon).http
    create(http, "kept")
    for then in (lambda: daemon.wait_for(lambda _: archived(daemon)[0] == 1), lambda: kill_cortex(daemon)):
        sandbox = accepted(http.post("/api/v1/skills/sandbox", {"namespace": "box"}))
        accepted(http.post(api.TRIPLES, api.triple("boxed") | {"subject": f"{sandbox['namespace']}:x"}))
        assert accepted(http.delete(f"/api/v1/skills/sandbox/{sandbox['id']}"))["triples_removed"] == 1
        then()
        assert (api.stored_triples(http), archived(daemon)[0], daemon.incidents("repair")) == (["kept"], 1, [])


def test_an_attached_cortex_on_our_folder_is_followed_and_not_repaired(daemon):
    ids = create_many(start(daemon).http, "ours", 3)
    daemon.stop()
    damage.delete(daemon.layout.database)
    with BareCortex(real_cortex(), daemon.layout.data, port=daemon.upstream_port) as bare:
        start(daemon)
        create(daemon.http, "attached")
        wait_until_archived(daemon)
        assert (api.stored_triples(bare.http), archived(daemon)[0]) == (["attached"], 4)
    daemon.wait_for(lambda status: status["cortex"]["owned"], "a child of our own")
    daemon.wait_until_delivered()
    assert api.stored_triples(daemon.http) == ["attached", *ids]


def test_an_attached_cortex_with_other_data_never_mixes_with_ours(daemon, tmp_path):
    ledger = Ledger(start(daemon).http)
    ledger.write("ours")
    daemon.stop()
    ours = files_in(daemon.layout.database)
    with BareCortex(real_cortex(), tmp_path / "theirs", port=daemon.upstream_port) as bare:
        start(daemon)
        create(daemon.http, "theirs")
        remember(daemon.http, "theirs")
        assert (api.stored_triples(bare.http), api.stored_memories(bare.http)) == (["theirs"], ["theirs"])
        assert files_in(daemon.layout.database) == ours
    daemon.wait_for(lambda status: status["cortex"]["owned"], "a child of our own")
    daemon.wait_until_delivered()
    ledger.check()
    assert daemon.incidents("repair") == []
