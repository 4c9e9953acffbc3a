"""What the archive leaves alone, and what it lets go of."""

import contextlib
import json
import re
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex_supervisor.cortex.snapshot import Snapshot
from tests.support import api, damage
from tests.support.archive import archived, files_in, freeze_both, kill_both_for_good, query, start, wait_until_archived
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import wait_until
from tests.support.recovery import (
    MEMORY,
    TIRELESS,
    Ledger,
    accepted,
    create,
    forget,
    kill_cortex,
    prove,
    remember,
    restart,
)

pytestmark = pytest.mark.slow
QUICK = TIRELESS | {"journal": {"flushMs": 50}}
SLED_PANIC = "thread 'main' panicked at /registry/sled-0.34.7/src/serialization.rs:662:18:"


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def wait_for_failed_starts(daemon):
    daemon.wait_for(lambda status: status["cortex"]["restarts"] >= 2, "two starts to fail")


def rebuilt_after_comparing(daemon):
    compared = "SELECT 1 FROM facts WHERE name = 'compared' AND value = '1'"
    daemon.wait_for(lambda _: query(daemon.layout.archive, compared), "the comparison")
    daemon.stop()
    damage.delete(daemon.layout.database)
    return api.stored_triples(start(daemon).http)


def test_data_is_left_alone_for_a_fault_that_is_not_its_own(make_daemon, tmp_path):
    trouble, cortex = tmp_path / "trouble", real_cortex()
    launcher = f'[ "$1" = --version ] || [ ! -e {trouble} ] || . {trouble}\nexec "{cortex}" "$@"'
    daemon = make_daemon(script(tmp_path / "cortex", launcher), supervisor=QUICK)
    ledger = Ledger(start(daemon).http)
    ledger.write("kept")
    daemon.stop()

    with BareCortex(cortex, daemon.layout.data):  # It holds the lock on the graph, on a port that we do not watch.
        daemon.start("absent")
        daemon.stop()
    stores = files_in(daemon.layout.database), files_in(daemon.layout.proofs)
    for commands in (
        "echo 'error while loading shared libraries'; exit 1",
        "echo 'Error: GraphError(Storage(\"whatever the folder\"))'; exit 1",
        "echo 'Error: GraphError(Storage(\"IO error: Permission denied (os error 13)\"))'; exit 1",
    ):
        trouble.write_text(commands)
        wait_for_failed_starts(daemon.spawn())
        daemon.stop()
    trouble.unlink()
    with socket.create_server(("127.0.0.1", daemon.upstream_port)):
        assert daemon.run("run").returncode == 78
    assert (files_in(daemon.layout.database), files_in(daemon.layout.proofs)) == stores
    start(daemon)
    ledger.check()
    assert (daemon.incidents("repair"), daemon.layout.set_aside.exists()) == ([], False)


@pytest.mark.parametrize("store", ["graph", "proofs"])
def test_a_panic_that_names_no_store_costs_only_the_damaged_one(make_daemon, tmp_path, store):
    launcher = f"""for word; do case $word in */graph.sled) folder=${{word%/*}};; esac; done
        [ -e "$folder/{store}.sled/poison" ] && echo "{SLED_PANIC}" && exit 101
        exec "{real_cortex()}" "$@" """
    daemon = make_daemon(script(tmp_path / "cortex", launcher), supervisor=QUICK)
    ledger = Ledger(start(daemon).http)
    ledger.write("kept")
    (daemon.layout.data / f"{store}.sled" / "poison").touch()
    restart(daemon)
    ledger.check()
    assert [path.name for path in daemon.layout.set_aside.glob("*/*")] == [f"{store}.sled"]


def test_a_damaged_graph_is_left_alone_while_the_archive_could_not_rebuild_it(make_daemon):
    daemon = make_daemon(real_cortex(), supervisor=QUICK)
    create(start(daemon).http, "only here")
    daemon.stop()
    damage.delete(daemon.layout.archive)
    damage.cut_in_half(daemon.layout.database / "conf")
    wait_for_failed_starts(daemon.spawn())
    assert not list(daemon.layout.set_aside.glob("graph.*"))


def test_what_an_unknown_route_did_is_found_by_comparing(make_daemon):
    daemon = start(make_daemon(supervisor=QUICK))
    gone = create(daemon.http, "gone")
    wait_until_archived(daemon)
    for name in ("made", "made too"):
        create(daemon.upstream, name)
    accepted(daemon.upstream.delete(f"{api.TRIPLES}/{gone}"))
    daemon.fault({"path": "/unknown", "status": 200})
    assert daemon.http.post("/unknown", {}).status == 200
    assert rebuilt_after_comparing(daemon) == ["made", "made too"]


def test_an_unknown_route_can_undo_writes_that_cortex_has_not_flushed(make_daemon):
    daemon = start(make_daemon(supervisor=TIRELESS | {"journal": {"flushMs": 60_000}}))
    gone = create(daemon.http, "gone")
    accepted(daemon.http.delete(f"{api.TRIPLES}/{create(daemon.http, 'made again')}"))
    accepted(daemon.upstream.delete(f"{api.TRIPLES}/{gone}"))
    create(daemon.upstream, "made again")
    daemon.fault({"path": "/unknown", "status": 200})
    assert daemon.http.post("/unknown", {}).status == 200
    assert rebuilt_after_comparing(daemon) == ["made again"]


def test_a_sandbox_takes_a_triple_with_it_however_slow_the_flush(make_daemon):
    daemon = start(make_daemon(supervisor=TIRELESS | {"journal": {"flushMs": 60_000}}))
    create(daemon.http, "kept")
    sandbox = accepted(daemon.http.post("/api/v1/skills/sandbox", {"namespace": "box"}))
    accepted(daemon.http.post(api.TRIPLES, api.triple("boxed") | {"subject": f"{sandbox['namespace']}:x"}))
    daemon.fault({"path": api.FLUSH, "delayMs": 300, "times": 1})
    accepted(daemon.http.delete(f"/api/v1/skills/sandbox/{sandbox['id']}"))
    assert archived(daemon)[0] == 1
    daemon.stop()
    damage.delete(daemon.layout.database)
    assert api.stored_triples(start(daemon).http) == ["kept"]


def test_proofs_that_are_back_before_their_repair_was_sent_are_not_sent(make_daemon, tmp_path):
    """As after a start on a full disk, where Cortex does without its proof store."""
    daemon = start(make_daemon(supervisor=QUICK))
    proofs = [prove(daemon.http, name) for name in range(3)]
    daemon.stop()
    daemon.layout.proofs.rename(tmp_path / "away")
    daemon.install(standin_env={"STANDIN_FAULTS": json.dumps([{"method": "POST", "path": api.PROOFS, "hang": True}])})
    daemon.start().wait_for(lambda _: daemon.received(api.PROOFS, "POST"), "the repair to begin")
    kill_both_for_good(daemon)

    damage.delete(daemon.layout.proofs)
    (tmp_path / "away").rename(daemon.layout.proofs)
    daemon.install()
    start(daemon)
    assert sorted(each["id"] for each in daemon.http.get(api.PROOFS, headers=api.STRICT).json["proofs"]) == sorted(
        proofs
    )


def test_a_graph_that_is_short_is_not_served_because_the_archive_cannot_be_written(make_daemon):
    """With no tips noted, as after a power cut at the end of a fill, only the count shows the loss."""
    daemon = start(make_daemon(supervisor=QUICK | {"holdMs": 0}))
    create(daemon.http, "kept")
    wait_until_archived(daemon)
    daemon.stop()
    damage.delete(daemon.layout.database)
    with contextlib.closing(sqlite3.connect(daemon.layout.archive, isolation_level=None)) as archive:
        archive.execute("DELETE FROM facts WHERE name = 'tips'")
        archive.execute("CREATE TRIGGER full BEFORE INSERT ON facts BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
        logged = len(daemon.log)
        daemon.start().wait_for(lambda _: re.search('"triples".*cannot tell|is served before', daemon.log[logged:]))
        assert daemon.http.get(api.TRIPLES, headers=api.STRICT).status == 503
        archive.execute("DROP TRIGGER full")
    daemon.wait_until_delivered()
    assert api.stored_triples(daemon.http) == ["kept"]


def test_a_404_for_a_proof_that_the_archive_holds_is_a_failure_of_storage(make_daemon):
    daemon = start(make_daemon(supervisor=QUICK))
    path, pid = f"{api.PROOFS}/{prove(daemon.http, 'kept')}", daemon.child_pid
    daemon.fault({"path": path, "status": 404})
    assert daemon.http.delete(path).status in (503, 200)  # The second if a retry outlasts the restart.
    daemon.wait_for_another_child(pid)
    daemon.wait_until_delivered()
    daemon.http.delete(path)
    assert ("storage keeps failing" in daemon.incidents("crash")[-1], daemon.http.get(path).status) == (True, 404)


def test_a_triple_that_was_made_again_and_lost_is_not_taken_for_deleted(make_daemon):
    """Cortex's history of a triple with a node shows its deletes and none of its creates."""
    daemon = make_daemon(real_cortex(), supervisor=QUICK)
    http = start(daemon).http
    sandbox = accepted(http.post("/api/v1/skills/sandbox", {"namespace": "box"}))
    triple = {"subject": f"{sandbox['namespace']}:x", "predicate": "links", "object": {"node": "y"}}
    path = f"{api.TRIPLES}/{accepted(http.post(api.TRIPLES, triple))['id']}"
    accepted(http.delete(path))
    accepted(http.post(api.TRIPLES, triple))
    wait_until_archived(daemon)
    # Behind our back, and with no action in the history: just as rows that are lost under a known tip.
    assert accepted(daemon.upstream.delete(f"/api/v1/skills/sandbox/{sandbox['id']}"))["triples_removed"] == 1
    create(daemon.upstream, "moves the history on")
    create(daemon.upstream, "and makes the count wrong")
    accepted(daemon.upstream.post(api.FLUSH))
    kill_cortex(daemon)
    assert (http.get(path).status, archived(daemon)[0]) == (200, 3)


def test_ended_rows_expire_but_not_before_they_have_kept_a_memory_from_coming_back(make_daemon):
    daemon = start(make_daemon(supervisor=QUICK))
    ids = {name: remember(daemon.http, name) for name in ("kept", "long gone", "just gone")}
    restart(daemon)
    for name in ("long gone", "just gone"):
        forget(daemon.http, ids[name])
    wait_until_archived(daemon)
    kill_both_for_good(daemon)
    with contextlib.closing(sqlite3.connect(daemon.layout.archive)) as archive, archive:
        (first_delete,) = archive.execute("SELECT min(number) FROM changes WHERE NOT stores").fetchone()
        aged = [("age", 31 * 86_400), ("marks", f"[[0, {first_delete}]]")]
        archive.executemany("REPLACE INTO facts VALUES (?, ?)", aged)
    assert api.stored_memories(start(daemon).http) == ["kept"]
    left = sorted((ids[name],) for name in ("kept", "just gone"))
    daemon.wait_for(lambda _: query(daemon.layout.archive, "SELECT id FROM entries ORDER BY id") == left, "expiry")


def test_a_lost_triple_is_put_back_though_a_client_is_waiting_to_delete_it(make_daemon):
    """That delete may yet fail, and then nothing else would mend the triple."""
    refusal = {"STANDIN_FAULTS": json.dumps([{"method": "DELETE", "status": 400}])}
    patient = {"resilience": {"timeoutMs": 60_000}}
    daemon = start(make_daemon(cortex=patient, supervisor=QUICK | {"holdMs": 60_000, "env": refusal}))
    path = f"{api.TRIPLES}/{create(daemon.http, 'kept')}"
    wait_until_archived(daemon)
    daemon.fault({"method": "DELETE", "gate": "never"})
    with ThreadPoolExecutor(1) as client:
        deleting = client.submit(daemon.http.delete, path)
        wait_until(lambda: daemon.received(path, "DELETE"))
        freeze_both(daemon)
        damage.kill(daemon.children())
        damage.delete(daemon.layout.database)
        daemon.process.send_signal(signal.SIGCONT)
        assert (deleting.result().status, api.stored_triples(daemon.http)) == (400, ["kept"])


@pytest.mark.parametrize(
    ("faults", "status", "left"),
    [([], 204, ["other"]), ([{"method": "DELETE", "status": 400}], 400, ["lost", "other"])],
)
def test_a_waiting_forget_decides_whether_a_lost_memory_is_resent(make_daemon, faults, status, left):
    """Memories are resent one by one when the snapshot cannot be amended."""
    slow_start = {"STANDIN_FAULTS": json.dumps(faults), "STANDIN_START_DELAY_MS": "1000"}
    supervisor = QUICK | {"holdMs": 60_000, "env": slow_start}
    daemon = start(make_daemon(cortex={"resilience": {"timeoutMs": 60_000}}, supervisor=supervisor))
    remember(daemon.http, "other")
    path = f"{MEMORY}/{remember(daemon.http, 'lost')}"
    wait_until_archived(daemon)
    freeze_both(daemon)
    damage.kill(daemon.children())
    daemon.layout.snapshot.write_text(json.dumps(Snapshot.empty().document | {"of_a_later_version": []}))
    daemon.process.send_signal(signal.SIGCONT)
    wait_until(lambda: daemon.incidents("crash"))

    assert daemon.http.delete(path).status == status
    daemon.wait_until_delivered()
    assert api.stored_memories(daemon.http) == left
    kill_cortex(daemon)
    assert api.stored_memories(daemon.http) == left
