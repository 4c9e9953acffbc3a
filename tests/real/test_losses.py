"""Each way in which the real Cortex loses what it had saved, and that the archive makes up for it."""

import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import api, damage
from tests.support.archive import (
    archived,
    create_many,
    files_in,
    freeze_both,
    kill_both_for_good,
    start,
    wait_until_archived,
)
from tests.support.binaries import real_cortex
from tests.support.disk import Disk
from tests.support.net import wait_until
from tests.support.recovery import (
    MEMORY,
    TIRELESS,
    Ledger,
    accepted,
    forget,
    kill_both,
    kill_cortex,
    proof_count,
    proof_status,
    prove,
    remember,
    restart,
)

QUICK_FLUSH = TIRELESS | {"journal": {"flushMs": 50}}
pytestmark = pytest.mark.slow


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(real_cortex(), supervisor=QUICK_FLUSH)


@pytest.fixture
def disk(daemon):
    with Disk(daemon.layout.data) as disk:
        yield disk
        daemon.close()


def cut_power(daemon, disk):
    freeze_both(daemon)
    disk.cut_power(lambda: kill_both_for_good(daemon))
    start(daemon)


def test_a_power_cut_after_a_flush_needs_no_rebuild_and_one_before_it_loses_nothing(daemon, disk):
    ledger = Ledger(start(daemon).http)
    ledger.write("flushed")
    for number, size in enumerate([500] * 10 + [3000]):
        ledger.triples |= create_many(daemon.http, number, size)
    wait_until_archived(daemon)
    tips = accepted(daemon.http.get("/api/v1/dag/tips"))
    cut_power(daemon, disk)
    ledger.check()
    assert (accepted(daemon.http.get("/api/v1/dag/tips")), daemon.incidents("repair")) == (tips, [])

    ledger.write("not flushed")
    ledger.triples |= create_many(daemon.http, "large", 3000)
    cut_power(daemon, disk)
    ledger.check()


def test_cortex_is_restarted_once_a_full_disk_has_room_again(daemon, disk):
    ledger = Ledger(start(daemon).http)
    ledger.write("before")
    pid = daemon.child_pid
    with disk.full():
        # The journal has room inside its own file for a while, so it is Cortex that meets the full disk first.
        many = {"triples": [api.triple(number) | {"predicate": "direct"} for number in range(3000)]}
        wait_until(lambda: daemon.upstream.post(f"{api.TRIPLES}/batch", many).status == 500, what="Cortex to fail")
        large = api.triple("refused") | {"predicate": "large", "object": "x" * 900_000}
        refusal = wait_until(lambda: (answer := daemon.http.post(api.TRIPLES, large)).status == 507 and answer)
        assert (refusal.json["code"], daemon.child_pid) == ("JOURNAL_UNWRITABLE", pid)
    daemon.wait_for(lambda _: "journal_unwritable" not in daemon.reasons(), "a writable journal")
    answer = daemon.http.post(api.TRIPLES, api.triple("after"))
    ledger.triples["after"] = answer.json["id"]
    daemon.wait_for_another_child(pid)
    daemon.wait_until_delivered()
    ledger.check()
    # Now and then sled hangs on a full disk, instead of failing.
    assert re.search("storage keeps failing|did not answer", daemon.incidents("crash")[-1])
    daemon.wait_for(lambda status: status["status"] == "healthy")


def test_a_graph_that_is_older_cut_deleted_or_overwritten_is_repaired_before_it_is_served(daemon, tmp_path):
    ledger, graph, older = Ledger(start(daemon).http), daemon.layout.database, tmp_path / "older"
    ledger.write("old")
    ledger.triples |= create_many(daemon.http, "older", 1000)
    daemon.stop()
    damage.copy(graph, older)
    start(daemon)
    for number in range(4):
        ledger.triples |= create_many(daemon.http, number)
    accepted(daemon.http.delete(f"{api.TRIPLES}/{ledger.triples.pop('older-0')}"))
    everything = f"{len(ledger.triples) + 3 * len(ledger.events):,} put back."

    for harm, told in [
        (lambda *_: damage.copy(older, graph), "2,000 put back, 1 deleted again."),
        (damage.delete, everything),
        (damage.cut_in_half, "put back"),
        (damage.overwrite, everything),
    ]:
        before = len(daemon.incidents("repair"))
        daemon.stop()
        harm(graph, random.Random(0))
        harmed = files_in(graph).get(Path("db"))
        daemon.start()
        ledger.check()
        assert told in daemon.incidents("repair")[before:][-1]
    kept = max(daemon.layout.set_aside.glob("graph.*/graph.sled/db")).read_bytes()
    assert kept[4096:65536] == harmed[4096:65536]  # Cortex itself overwrites a later part as it tries to open it.

    repairs = daemon.incidents("repair")
    kill_both(daemon)
    assert (daemon.incidents("repair"), daemon.status()["status"]) == (repairs, "healthy")


def test_a_rebuild_gives_back_each_kind_of_value_under_its_id(daemon):
    values = ["", "<a>", "\0 \U0001f600", 1, -(2**63), 1.0, -0.0, 5e-324, 1.7976931348623157e308, True, {"node": "<n>"}]
    values += [random.Random(seed).uniform(-1, 1) * 10.0 ** (seed - 150) for seed in range(300)]
    triples = [{"subject": "<s> \0", "predicate": "<p>", "object": value} for value in values]
    accepted(start(daemon).http.post(f"{api.TRIPLES}/batch", {"triples": triples}))

    def listed():
        return [each["id"] for each in accepted(daemon.http.get(f"{api.TRIPLES}?limit=1000"))["triples"]]

    ids = listed()
    assert len(ids) == len(values)
    for lost in (daemon.layout.database, daemon.layout.archive, daemon.layout.database):
        daemon.stop()
        damage.delete(lost)
        start(daemon)
        assert listed() == ids


def test_2000_memories_are_all_kept(daemon):
    start(daemon)
    names = sorted(map(str, range(2000)))
    with ThreadPoolExecutor(4) as clients:
        ids = set(clients.map(lambda name: remember(daemon.http, name), names))
    for fault in (kill_cortex, kill_both):
        fault(daemon)
        assert api.stored_memories(daemon.http) == names
        daemon.wait_for(lambda status: status["outage"] is None, "the outage's record")
    assert {each["id"] for each in accepted(daemon.http.post(api.RECALL, {}))} == ids
    assert accepted(daemon.http.get(f"{MEMORY}/stats"))["stm_capacity"] == 100_000
    assert ("resent 2,000 writes" in " ".join(daemon.incidents("recovery")), daemon.incidents("repair")) == (True, [])


def test_a_store_that_was_past_its_limit_and_is_tidied_comes_back_as_it_was_left(daemon):
    daemon.configure(supervisor={"memories": {"maxEntries": 500}})
    http = start(daemon).http
    ids = {str(number): remember(http, number) for number in range(450)}
    daemon.wait_for(lambda _: daemon.reasons() == {"memory_nearly_full"}, "a warning")
    ids |= {str(number): remember(http, number) for number in range(450, 700)}
    held = api.stored_memories(http)
    for name in held[450:]:
        forget(http, ids.pop(name))
    kill_cortex(daemon)
    assert api.stored_memories(http) == held[:450]

    evicted = min(ids.keys() - held)
    forget(http, ids.pop(evicted))
    daemon.configure(supervisor={"memories": {"maxEntries": 1000}})
    accepted(daemon.control("POST", "reload"))
    restart(daemon)
    assert api.stored_memories(http) == sorted(ids)


def test_lost_proofs_and_memories_are_a_repair_only_if_cortex_had_saved_them(daemon, tmp_path):
    ledger, layout = Ledger(start(daemon).http), daemon.layout
    ledger.write("old")
    daemon.stop()
    for store in (layout.proofs, layout.snapshot):
        damage.copy(store, tmp_path / store.name)
    start(daemon)
    for fault in (kill_cortex, kill_both):
        ledger.write(fault.__name__)
        fault(daemon)
        ledger.check()
    assert daemon.incidents("repair") == []

    for harm in (lambda store, _: damage.copy(tmp_path / store.name, store), damage.overwrite, damage.delete):
        before = len(daemon.incidents("repair"))
        daemon.stop()
        for store in (layout.proofs, layout.snapshot):
            harm(store, random.Random(0))
        start(daemon)
        ledger.check()
        told = " ".join(daemon.incidents("repair")[before:])
        assert "proofs were repaired" in told and "memories were repaired" in told
    assert f"{len(ledger.memories)} put back" in told and f"{proof_count(daemon.http)} put back" in told
    assert len(list(layout.set_aside.glob("proofs.*/proofs.sled/db"))) == 1


def test_a_proof_store_that_opens_with_a_bad_page_is_rebuilt(daemon):
    """Cortex then lists no proofs, fails those that belong on that page, and says that it is healthy."""
    http = start(daemon).http
    ids = [prove(http, f"{number:01000}") for number in range(600)]
    for _ in range(2):  # A start notes where the pages are, after which the next does not read them.
        restart(daemon)
    daemon.stop()
    damage.spoil_an_old_page(daemon.layout.proofs, ids)
    daemon.start().wait_for(lambda _: "could not read proofs.sled" in " ".join(daemon.incidents("repair")), "a rebuild")
    daemon.wait_until_delivered()
    assert ({proof_status(http, each) for each in ids}, proof_count(http)) == ({200}, 600)
    assert (len(list(daemon.layout.set_aside.glob("proofs.*"))), daemon.status()["journal"]["rejected"]) == (1, 0)


def test_proofs_outlive_a_cortex_that_is_frozen_for_63_seconds_and_killed(daemon):
    daemon.configure(supervisor={"health": {"intervalMs": 600_000}})
    pid = start(daemon).child_pid
    ids = [prove(daemon.http, number) for number in range(20)]
    os.kill(pid, signal.SIGSTOP)
    time.sleep(63)  # The time is the fault.
    kill_cortex(daemon)
    assert ({proof_status(daemon.http, each) for each in ids}, proof_count(daemon.http)) == ({200}, 20)


def test_no_lookup_gets_404_while_everything_is_put_back(daemon):
    daemon.configure(supervisor={"holdMs": 1})
    http = daemon.start().http
    daemon.wait_until_delivered()
    triples = [each for number in range(4) for each in create_many(http, number, 2000).values()]
    paths = [f"{api.TRIPLES}/{each}" for each in triples[::400]]
    paths += [f"{api.PROOFS}/{prove(http, number)}" for number in range(50)]
    wait_until_archived(daemon)
    freeze_both(daemon)
    damage.kill(daemon.children())
    for store in (daemon.layout.database, daemon.layout.proofs):
        damage.delete(store)
    daemon.process.send_signal(signal.SIGCONT)

    def statuses_until_cortex_answers(path):
        answers = []
        wait_until(lambda: answers.append(http.get(path)) or api.FALLBACK not in answers[-1].headers, timeout=60)
        return {answer.status for answer in answers}

    with ThreadPoolExecutor(6) as clients:
        seen = set().union(*clients.map(statuses_until_cortex_answers, random.Random(0).sample(paths, len(paths))))
    assert seen == {200, 503}
    assert archived(daemon) == (8000, 0, 50)
