"""Undo, moves, export and import keep exactly what they should, on the real Cortex."""

import json
import subprocess
import sys

import pytest

from cortex_supervisor.cortex.messages import BODY_LIMIT
from cortex_supervisor.files import draft_of
from tests.support import api
from tests.support.archive import archived, create_many, lose_everything, start, wait_until_archived
from tests.support.backup import Client, contents, document, spawn, succeed
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import wait_until
from tests.support.outage import take_away
from tests.support.recovery import MEMORY, accepted

pytestmark = pytest.mark.slow
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def new(make_daemon):
    return lambda: start(make_daemon(real_cortex()))


def lines(daemon, *arguments):
    return [json.loads(line) for line in succeed(daemon, *arguments).splitlines()]


def test_undoing_a_client_leaves_what_another_has_stored_too(new):
    daemon = new()
    for number in range(20):
        Client(daemon.http, "rogue").create(number)
    careful = {"X-Cortex-Client": "careful"}
    for number in range(5):
        assert daemon.http.post(api.TRIPLES, api.triple(number), headers=careful).status == 500
    accepted(
        daemon.http.post(f"{api.TRIPLES}/batch", {"triples": list(map(api.triple, range(5, 10)))}, headers=careful)
    )
    first = lines(daemon, "history", "--json")[-1]["change"]
    assert "there is no change" in daemon.run("restore", "--before", "999999", "--yes").stderr
    succeed(daemon, "restore", "--before", str(first), "--client", "rogue", "--yes")
    assert api.stored_triples(daemon.http) == sorted(map(str, range(10)))


@pytest.mark.parametrize("client", [(), ("--client", "rogue")])
def test_what_others_do_while_it_waits_at_its_question_stands(new, client):
    daemon = new()
    rogue, other = Client(daemon.http, "rogue"), Client(daemon.http, "other")
    rogue.delete(other.create("given up"))
    for name in ("claimed", "junk"):
        rogue.create(name)
    first = str(lines(daemon, "history", "--json")[2]["change"])
    with spawn(daemon, "restore", "--before", first, *client, **PIPES) as restoring:
        assert restoring.stdout.readline() == "To add: 1 triple.\n"
        daemon.http.post(api.TRIPLES, api.triple("claimed"), headers={"X-Cortex-Client": "other"})
        other.delete(other.create("given up"))
        assert "2 items stayed" in "".join(restoring.communicate("y\n"))
    assert (restoring.returncode, api.stored_triples(daemon.http)) == (0 if client else 1, ["claimed"])


def test_a_plan_from_before_a_purge_brings_nothing_back(new):
    daemon = new()
    client = Client(daemon.http, "agent")
    client.delete(client.create("purged"))
    last = str(lines(daemon, "history", "--json")[0]["change"])
    with spawn(daemon, "restore", "--before", last, **PIPES) as restoring:
        assert restoring.stdout.readline() == "To add: 1 triple.\n"
        succeed(daemon, "history", "purge", "--yes")
        assert "purge has run meanwhile" in restoring.communicate("y\n")[1]
    assert api.stored_triples(daemon.http) == []


@pytest.mark.parametrize(("out", "into"), [("backup", "restore"), ("export", "import")])
def test_a_move_keeps_every_id_and_first_date(new, out, into):
    old, moved = new(), new()
    Client(old.http, "agent").create("triple")
    take_away(old)
    given = old.http.post(api.REMEMBER, api.memory("queued")).json["id"]
    old.install(real_cortex())
    old.wait_until_delivered()
    dates = [each["created_at"] for each in lines(old, "export")]
    succeed(old, out, file := moved.home / "file")
    succeed(moved, into, file, "--yes")

    assert sorted(each["created_at"] for each in lines(moved, "export")) == dates
    (listed,) = moved.http.post(api.RECALL, {}, headers=api.STRICT).json
    (stored,) = lines(old, "history", "--json", "--subject", "note")
    assert abs(int(listed["created_at"]) - stored["at"] * 1e6) <= 1
    assert moved.http.delete(f"{MEMORY}/{given}").status == 204
    assert api.stored_memories(moved.http) == []


def test_whatever_is_acknowledged_can_be_repaired_restored_and_imported(new):
    def filled(template):
        return template % (b"x" * (BODY_LIMIT - 9 - len(template % b"")))

    daemon = new()
    floats = b",".join([b"1e15"] * (BODY_LIMIT // 18))  # Cortex lists each in 18 bytes, and a comma.
    for path, body in (
        (api.REMEMBER, filled(b'{"entry_type":"n","data":"%b"}')),
        (api.REMEMBER, b'{"entry_type":"n","data":[%b]}' % floats),
        (api.TRIPLES, filled(b'["s","test:is","%b"]')),
    ):
        accepted(daemon.http.request("POST", path, body=body, headers=JSON))
    wide = api.events("e") | {"namespace": "n" * (BODY_LIMIT // 2)}
    assert daemon.http.post(api.EVENTS, wide).status == 413
    expected = contents(daemon.http)
    assert "and checked it" in succeed(daemon, "backup", daemon.home / "backup")
    succeed(daemon, "export", daemon.home / "export")
    lose_everything(daemon)
    assert contents(start(daemon).http) == expected
    for command, file in (("restore", "backup"), ("import", "export")):
        succeed(other := new(), command, daemon.home / file, "--yes")
        assert contents(other.http) == expected


def test_a_backup_with_something_that_cannot_be_restored_says_so_and_so_does_its_restore(make_daemon, new):
    daemon = make_daemon(real_cortex())
    with BareCortex(daemon.binary, daemon.layout.data) as cortex:
        accepted(cortex.http.post(api.PROOFS, api.proof("opaque")))
        accepted(cortex.http.post(api.TRIPLES, api.triple("fine")))
        cortex.terminate()
    said = succeed(start(daemon), "backup", file := daemon.home / "backup")
    assert "1 item in it cannot be restored" in said and "checked" not in said
    restored = (other := new()).run("restore", file, "--yes")
    assert (restored.returncode, "could not be put back" in restored.stderr) == (1, True)
    assert api.stored_triples(other.http) == ["fine"]

    purged = daemon.run("history", "purge", "--yes")
    assert (purged.returncode, "proofs.sled has 1 item" in purged.stderr) == (1, True)
    assert accepted(daemon.http.get(api.PROOFS))["count"] == 1


def test_a_stores_own_listing_adds_nothing_and_a_rounded_number_is_reported(new):
    daemon = new()
    for number in range(10):
        accepted(daemon.http.post(api.REMEMBER, api.memory(number) | {"embedding": [0.5, number]}))
    (listing := daemon.home / "listing.json").write_bytes(daemon.http.post(api.RECALL, {}).body)
    assert sum(document(daemon, "import", listing, "--yes")["add"].values()) == 0

    accepted(daemon.http.post(api.TRIPLES, api.triple("big") | {"object": 2**60 + 1}))
    accepted(daemon.http.post(api.REMEMBER, {"entry_type": "big", "data": 2**60 + 1}))
    for line in succeed(daemon, "export").splitlines()[-2:]:
        listing.write_text(line.replace(str(2**60 + 1), "1152921504606847000"))
        refused = daemon.run("import", listing, "--yes")
        assert (refused.returncode, "line 1: it no longer fits its" in refused.stderr) == (1, True)


def test_no_output_replaces_another_kind_of_file_and_killed_backups_leave_no_drafts(new):
    daemon = new()
    create_many(daemon.http, "many", 10)
    settings = daemon.config.read_bytes()
    for command in ("backup", "export"):
        assert "another kind of file" in daemon.run(command, daemon.config).stderr
        for _ in range(2):
            succeed(daemon, command, daemon.home / command)
    assert "another kind of file" in daemon.run("export", daemon.home / "backup").stderr
    assert daemon.config.read_bytes() == settings

    killed = "import os, gzip; gzip.GzipFile = lambda *_: os._exit(9); from cortex_supervisor.cli import main; main()"
    for day in range(3):
        command = [sys.executable, "-c", killed, "backup", f"day-{day}"]
        assert subprocess.run([*command, "--config", daemon.config], env=daemon.env, cwd=daemon.home).returncode == 9
        assert draft_of(daemon.home / f"day-{day}").exists()
    succeed(daemon, "backup", "day-3")
    assert not list(daemon.home.glob(".*draft"))


def test_a_stalled_reader_of_an_export_holds_nothing_open(new):
    daemon = new()
    create_many(daemon.http, "many", 2000)
    with spawn(daemon, "export", stdout=subprocess.PIPE) as exporting:
        exporting.stdout.readline()
        succeed(daemon, "history", "purge", "--yes")  # It fails while anybody keeps the archive's log from emptying.
        assert len(exporting.stdout.readlines()) == 1999


def test_the_archive_trims_prints_and_parses_as_cortex_does(new):
    def answers():
        recalls = [{"tags": ["\x1fa"]}, {"tags": ["b"]}, *({"text": text} for text in ("1e-7", "0.00001", "1e+16"))]
        found = [http.post(api.RECALL, query).json for query in recalls]
        scores = [
            sorted((str(each["data"]), each["tags"], round(each["relevance"], 2)) for each in one) for one in found
        ]
        return scores, http.get(f"{api.TRIPLES}/+{kept[1:]}").status, http.get(api.TRIPLES).json["total"]

    http = (daemon := new()).http
    for data, tag in ((1e-7, "\x1fa"), (1e-5, "\u2003b "), (1e16, "a")):
        accepted(http.post(api.REMEMBER, {"entry_type": "n", "data": data, "tags": [tag], "importance": 0.1}))
    kept, deleted = [each for each in create_many(http, "t", 200).values() if each[0] == "0"][:2]
    assert http.delete(f"{api.TRIPLES}/+{deleted[1:]}").status == 204
    from_cortex = answers()
    wait_until_archived(daemon)
    take_away(daemon)
    assert answers() == from_cortex
    assert wait_until(lambda: archived(daemon)[0] == 199)
