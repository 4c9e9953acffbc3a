"""After a purge, nothing that the daemon keeps or serves has what was deleted."""

import json
import subprocess
import zipfile

import psutil
import pytest

from tests.support import api
from tests.support.archive import WELL_FORMED, files_in, kill_both_for_good, query, start
from tests.support.backup import Client, contents, spawn, succeed
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.outage import take_away
from tests.support.recovery import Ledger, accepted, restart

pytestmark = pytest.mark.slow
SECRET = "hunter2-embarrassing"


@pytest.fixture
def daemon(make_daemon):
    return start(make_daemon(real_cortex()))


def store_and_delete(daemon):
    http, client = daemon.http, Client(daemon.http, "agent")
    secret = {"subject": "app:secret:db", "predicate": "is", "object": SECRET}
    triple = accepted(http.post(api.TRIPLES, secret, headers={"Idempotency-Key": "k"}))["id"]
    memory = client.remember(SECRET)
    proof = {"proof_type": "knowledge", "proof_data": WELL_FORMED, "metadata": {"tags": [SECRET], "extra": {}}}
    proof = client.send("POST", api.PROOFS, proof)["proof_id"]
    restart(daemon)  # So that the snapshot's copy has the memory.
    client.delete(triple)
    client.forget(memory)
    client.send("DELETE", f"{api.PROOFS}/{proof}")


def traces(daemon):
    files = files_in(daemon.layout.data)
    with zipfile.ZipFile(daemon.layout.snapshot_copy) as copy:
        files |= {name: copy.read(name) for name in copy.namelist()}
    return [str(name) for name, content in files.items() if SECRET.encode() in content]


def served(daemon):
    history = daemon.http.get("/api/v1/dag/history?subject=app:secret:db", headers=api.STRICT)
    sync = daemon.http.post("/api/v1/dag/sync", {"local_tips": []}, headers=api.STRICT)
    assert (history.status, sync.status) == (200, 200)
    return SECRET.encode() in history.body + sync.body


def test_no_route_and_no_file_has_a_purged_value_and_all_else_is_kept(daemon):
    (ledger := Ledger(daemon.http)).write("kept")
    store_and_delete(daemon)
    succeed(daemon, "update", real_cortex())  # It leaves a rollback copy.
    assert served(daemon) and traces(daemon)
    said = succeed(daemon, "history", "purge", "--yes")
    assert said.index("history of actions is lost") < said.index("It leaves these copies") < said.index("Erased")
    assert (served(daemon), traces(daemon), daemon.incidents("repair")) == (False, [], [])
    ledger.check()


def test_the_room_comes_back_and_clients_are_served_meanwhile(daemon):
    def room():
        disk = sum(path.stat().st_size for path in daemon.layout.database.rglob("*"))
        return disk, psutil.Process(daemon.child_pid).memory_info().rss

    http, client = daemon.http, Client(daemon.http, "agent")
    client.create("kept")
    sandbox = client.send("POST", "/api/v1/skills/sandbox", {"namespace": "box"})
    for part in range(8):
        events = api.events(*range(950 * part, 950 * (part + 1))) | {"namespace": sandbox["namespace"]}
        accepted(http.post(api.EVENTS, events))
    client.send("DELETE", f"/api/v1/skills/sandbox/{sandbox['id']}")
    before, written = room(), ["kept"]
    with spawn(daemon, "history", "purge", "--yes", stdout=subprocess.DEVNULL) as purging:
        while purging.poll() is None:
            client.create(name := f"meanwhile-{len(written):05}")
            written.append(name)
            assert http.get(f"{api.TRIPLES}?subject=test:{name}").json["total"] == 1
    assert (purging.returncode, api.stored_triples(http)) == (0, written)
    assert [after < 0.6 * earlier for after, earlier in zip(room(), before, strict=True)] == [True, True]


@pytest.mark.parametrize("step", ["begun", "set aside", "rebuilding"])
def test_a_kill_at_any_step_loses_nothing_and_the_next_daemon_finishes(daemon, step):
    (ledger := Ledger(daemon.http)).write("kept")
    store_and_delete(daemon)
    expected, layout = contents(daemon.http), daemon.layout
    reached = {
        "begun": lambda: query(layout.archive, "SELECT 1 FROM facts WHERE name = 'purge'"),
        "set aside": lambda: list(layout.set_aside.glob("purge.*/*")),
        "rebuilding": lambda: list(layout.set_aside.glob("purge.*/*")) and daemon.children(),
    }
    with spawn(daemon, "history", "purge", "--yes", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        wait_until(reached[step], timeout=60)
        kill_both_for_good(daemon)
    daemon.start()
    wait_until(lambda: query(layout.archive, "SELECT value FROM facts WHERE name = 'purge'") == [("null",)], timeout=90)
    daemon.wait_until_delivered()
    assert (contents(daemon.http), traces(daemon)) == (expected, [])
    ledger.check()


def test_with_no_cortex_it_says_what_is_left_and_finishes_when_cortex_is_back(daemon):
    store_and_delete(daemon)
    precious = Client(daemon.http, "agent").create("precious")
    take_away(daemon)
    refused = daemon.run("history", "purge", "--yes")
    assert (refused.returncode, "Cortex's own files are as they were" in refused.stderr) == (1, True)
    Client(daemon.http, "rogue").delete(precious)
    daemon.install(real_cortex())
    daemon.wait_for(lambda _: any("rebuilt" in each for each in daemon.incidents("purge")), timeout=90)
    assert traces(daemon) == []
    last = json.loads(succeed(daemon, "history", "--json").splitlines()[0])["change"]
    succeed(daemon, "restore", "--before", str(last), "--yes")
    assert api.stored_triples(daemon.http) == ["precious"]
