"""The archive's own life on the real Cortex: its filling and its damage."""

import json
import random

import pytest

from tests.support import api, damage
from tests.support.archive import (
    WELL_FORMED,
    archived,
    create_many,
    kill_both_for_good,
    lose_everything,
    query,
    start,
    wait_until_archived,
)
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import wait_until
from tests.support.outage import queue_triples
from tests.support.recovery import MEMORY, TIRELESS, Ledger, accepted, proof_count, prove, remember

pytestmark = pytest.mark.slow


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(real_cortex(), supervisor=TIRELESS | {"journal": {"flushMs": 50}})


def test_existing_data_is_taken_in_and_can_then_be_rebuilt(daemon):
    with BareCortex(real_cortex(), daemon.layout.data) as bare:
        names = sorted(create_many(bare.http, "old", 2500))
        accepted(bare.http.post(api.EVENTS, api.events("old")))
        memory = remember(bare.http, "old")
        proof = accepted(bare.http.post(api.PROOFS, api.proof("old") | {"proof_data": WELL_FORMED}))["proof_id"]
        shown = accepted(bare.http.get(f"{api.PROOFS}/{proof}"))["replay"]["proof_json"]
        prove(bare.http, "whose data Cortex does not show")
        accepted(bare.http.post(f"{MEMORY}/checkpoint", {"label": "old"}))
        bare.terminate()
    http = start(daemon).http
    assert (archived(daemon), daemon.incidents("archive"), daemon.incidents("repair")) == ((2503, 1, 3), [], [])

    lose_everything(daemon)
    start(daemon)
    assert (api.stored_triples(http), api.stored_events(http)) == (names, ["old"])
    assert [each["id"] for each in accepted(http.post(api.RECALL, {}))] == [memory]
    assert accepted(http.get(f"{api.PROOFS}/{proof}"))["replay"]["proof_json"] == shown
    assert [each["label"] for each in accepted(http.get(f"{MEMORY}/checkpoints"))] == ["old"]
    assert proof_count(http) == 2
    assert any("2 put back, 1 not restorable" in message for message in daemon.incidents("repair"))


def test_a_fill_and_a_repair_that_are_cut_short_are_finished(daemon):
    with BareCortex(real_cortex(), daemon.layout.data) as bare:
        names = sorted(name for number in range(3) for name in create_many(bare.http, number, 10_000))
        bare.terminate()

    def kill_once(reached, what):
        daemon.spawn()
        wait_until(lambda: daemon.layout.contact.exists() and daemon.contact["pid"] == daemon.process.pid)
        wait_until(lambda: reached(daemon.status()["archive"]), timeout=60, what=what)
        kill_both_for_good(daemon)

    kill_once(lambda archive: archive["triples"], "the fill to begin")
    assert archived(start(daemon))[0] == len(names)
    lose_everything(daemon)
    kill_once(lambda archive: archive["state"] == "repairing", "the repair to begin")
    assert api.stored_triples(start(daemon).http) == names
    assert query(daemon.layout.archive, "SELECT count(*), sum(NOT stores) FROM changes") == [(len(names), 0)]


def test_an_archive_that_is_older_damaged_or_missing_is_filled_again_and_undoes_nothing(daemon, tmp_path):
    ledger, archive, older = Ledger(daemon.http), daemon.layout.archive, tmp_path / "older"
    start(daemon).stop()
    damage.copy(archive, older)
    start(daemon)
    harms = [
        (lambda *_: damage.copy(older, archive), "was an older copy"),
        (damage.overwrite, "was damaged"),
        (damage.cut_in_half, "was damaged"),
        (damage.delete, "was missing"),
    ]
    for number, (harm, told) in enumerate(harms):
        ledger.write(f"round{number}")
        daemon.stop()
        harm(archive, random.Random(0))
        start(daemon)
        ledger.check()
        assert [told in message for message in daemon.incidents("archive")[number:]] == [True]
        events, proofs = 3 * len(ledger.events), len(ledger.proofs) + len(ledger.checkpoints)
        assert archived(daemon) == (len(ledger.triples) + events, len(ledger.memories), proofs)
    assert (len(list(daemon.layout.set_aside.glob("archive.*/archive.sqlite"))), daemon.incidents("repair")) == (3, [])


def test_an_archive_that_is_deleted_under_a_running_daemon_is_filled_again(daemon):
    ledger = Ledger(start(daemon).http)
    ledger.write("before")
    wait_until_archived(daemon)
    damage.delete(daemon.layout.archive)
    ledger.write("after")
    daemon.wait_for(lambda _: daemon.incidents("archive"), "the archive to be missed")
    wait_until_archived(daemon)
    kill_both_for_good(daemon)
    for store in (daemon.layout.database, daemon.layout.snapshot):
        damage.delete(store)
    assert api.stored_triples(start(daemon).http) == sorted(ledger.triples)
    assert api.stored_memories(daemon.http) == sorted(ledger.memories)


def test_an_archive_that_is_replaced_while_cortex_starts_takes_in_the_memories_that_it_was_given(make_daemon):
    daemon = start(make_daemon(supervisor={"holdMs": 100}))
    remember(daemon.http, "before")
    daemon.wait_until_delivered()
    daemon.stop()
    daemon.trace_path.unlink()
    daemon.env["STANDIN_FAULTS"] = json.dumps([{"path": "/api/v1/health", "gate": "start"}])
    daemon.start("starting")
    wait_until(lambda: "request GET /api/v1/health" in daemon.trace, what="Cortex to be probed")
    damage.delete(daemon.layout.archive)
    queue_triples(daemon, "meanwhile")
    daemon.wait_for(lambda _: daemon.incidents("archive"), "the archive to be missed")
    daemon.open_gate("start")
    wait_until_archived(daemon)
    assert archived(daemon) == (1, 1, 0)
