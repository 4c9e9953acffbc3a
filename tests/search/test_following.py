"""The index follows the archive, whatever becomes of either."""

import json
import random
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from cortex_supervisor.archive.changes import ending, of_triple
from cortex_supervisor.backup.upkeep import Upkeep
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.journal.write import Unsaved
from cortex_supervisor.search import index, search, source
from tests.support import api, damage
from tests.support.archive import create_many, start, wait_until_archived
from tests.support.backup import Client, document, now, succeed
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.outage import bring_back, queue_triples, queued, take_away, wait_for_queue
from tests.support.search import ask, found, found_at_once, values


def is_in_the_file(daemon, word):
    files = daemon.layout.ours.glob(f"{daemon.layout.search_index.name}*")
    try:
        return any(word.encode() in file.read_bytes() for file in files)
    except FileNotFoundError:
        return False


@pytest.mark.parametrize("seed", range(5))
def test_after_any_change_of_the_archive_the_index_has_just_what_is_live(shelf, seed):
    chance, file, writes = random.Random(seed), shelf.file, []
    triples = [Triple(f"box{number % 3}:{number}", "is", f"thing {number}") for number in range(12)]
    changes = [
        lambda each: writes.append(shelf.write(of_triple(each.id(), each, 1.0, "agent"))),
        lambda each: writes.append(shelf.write(ending(Store.TRIPLES, each.id(), 1.0, "agent"))),
        lambda each: file.apply_found(next(shelf.numbers), [of_triple(each.id(), each, 1.0, None)]),
        lambda each: file.clear(number := next(shelf.numbers), number, each.subject[:5], 1.0, "agent"),
        lambda _: file.withdraw(writes[-2:]),
        lambda _: file.expire(next(shelf.numbers), Unsaved(writes[-2:], 10**9)),
        lambda _: file.erase_deleted(next(shelf.numbers), Unsaved(writes[-2:], 10**9)),
    ]
    for _ in range(150):
        for change in chance.choices(changes, [8, 3, 1, 1, 2, 1, 1], k=3):
            change(chance.choice(triples))
        live = map(json.loads, file.column("SELECT content FROM entries WHERE live"))
        assert sorted(shelf.find("thing")) == sorted(live)


@pytest.mark.parametrize("cortex", ["stand-in", pytest.param("real", marks=pytest.mark.slow)])
def test_each_write_is_seen_at_once_through_an_outage_and_an_undo(make_daemon, cortex):
    binary = real_cortex() if cortex == "real" else None
    daemon = start(make_daemon(binary))
    http, client = daemon.http, Client(daemon.http, "agent")
    first = client.create("walrus one")
    client.send("POST", api.EVENTS, api.events("walrus"))
    assert found_at_once(http, "walrus") == ["walrus one"]
    before = now()
    take_away(daemon)
    client.delete(first)
    queued(http.post(api.REMEMBER, api.memory("walrus two")))
    assert found_at_once(http, "walrus") == ["walrus two"]
    daemon.install(binary)
    daemon.wait_until_delivered()
    (result,) = found(http, "walrus")["results"]
    assert result["id"] == http.post(api.RECALL, {}, headers=api.STRICT).json[0]["id"]
    succeed(daemon, "restore", "--to", before, "--yes")
    assert found_at_once(http, "walrus") == ["walrus one"]
    assert [each["client"] for each in found(http, "walrus")["results"]] == ["agent"]


def test_a_queued_write_is_found_after_a_kill_and_no_longer_once_it_is_rejected(daemon):
    take_away(daemon)
    queue_triples(daemon, "walrus")
    daemon.kill()
    assert values(document(daemon, "search", "walrus")) == ["walrus"]
    daemon.start("absent")
    bring_back(daemon, {"bodyContains": "walrus", "status": 400})
    wait_for_queue(daemon, pending=0, rejected=1)
    assert found_at_once(daemon.http, "walrus") == []


def test_it_is_not_complete_until_the_archive_is_and_is_built_unasked(daemon):
    create_many(daemon.http, "walrus", 1200)
    wait_until_archived(daemon)
    daemon.stop()
    shutil.rmtree(daemon.layout.ours)
    daemon.binary.unlink()
    assert "may be missing" in daemon.run("search", "walrus").stderr
    assert ask(daemon.start("absent").http, "walrus").json == {"total": 0, "results": [], "complete": False}
    daemon.install()
    wait_until(lambda: is_in_the_file(daemon, "walrus"))
    answer = found(daemon.http, "walrus")
    assert (answer["total"], answer["results"][0]["client"]) == (1200, None)
    assert {stat.S_IMODE(file.stat().st_mode) for file in daemon.layout.ours.glob("search.*")} == {0o600}


def test_while_it_is_built_a_search_gets_the_newest_entries_and_says_that_there_is_more(start_here, monkeypatch):
    monkeypatch.setattr(search, "LOOK_SECONDS", 3600)
    monkeypatch.setattr(search, "BUILDING_SECONDS", 0)
    daemon = start_here()
    create_many(daemon.http, "walrus", 1200)
    daemon.wait_for(lambda status: status["archive"]["state"] == "ready")
    first = ask(daemon.http, "walrus").json
    assert (first["complete"], 0 < first["total"] < 1200, values(first)[0]) == (False, True, "walrus-1199")
    assert document(daemon, "search", "walrus")["total"] == 1200


def test_it_is_not_complete_if_the_archive_is_emptied_during_the_search(start_here, monkeypatch):
    daemon = start_here()
    Client(daemon.http, "agent").create("walrus")
    assert values(found(daemon.http, "walrus")) == ["walrus"]

    def look_up_in_an_empty_archive(*_):
        monkeypatch.setattr(Upkeep, "is_filled", False)
        return {}

    monkeypatch.setattr(source, "look_up", look_up_in_an_empty_archive)
    assert ask(daemon.http, "walrus").json == {"total": 0, "results": [], "complete": False}


def change(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(sql)


def test_an_index_that_cannot_be_trusted_is_made_again(shelf, tmp_path):
    shelf.remember(*(f"walrus {number}" for number in range(300)))
    assert shelf.page("walrus").total == 300
    shelf.index.close()
    path, chance = tmp_path / "search.sqlite", random.Random(0)
    whole = path.read_bytes()
    harms = [
        lambda: damage.cut_in_half(path),
        lambda: damage.overwrite(path, chance),
        lambda: change(path, f"PRAGMA user_version = {index.VERSION + 1}"),
        lambda: change(path, "UPDATE postings_data SET block = zeroblob(length(block)) WHERE id > 10"),
        lambda: change(path, "UPDATE made_with SET protected_names = '[]'"),
        lambda: None,
    ]
    kept = []
    for harm in harms:
        path.write_bytes(whole)
        harm()
        with closing(index.Index(path, [":secret:"])) as opened:
            kept.append(len(opened.stamps(0)))
    assert kept == [0, 0, 0, 0, 0, 300]


def test_the_index_or_the_archive_can_be_lost_or_be_an_older_copy(daemon, tmp_path):
    http, client, layout = daemon.http, Client(daemon.http, "agent"), daemon.layout
    gone = client.create("walrus gone")
    client.create("heron")
    assert values(found(http, "walrus")) == ["walrus gone"]
    daemon.stop()
    shutil.copy(layout.search_index, tmp_path / "older")
    start(daemon)
    client.delete(gone)
    client.create("walrus kept")
    layout.search_index.unlink()
    assert values(found(http, "walrus")) == ["walrus kept"]

    wait_until_archived(daemon)
    layout.archive.unlink()
    client.create("puffin")
    daemon.wait_for(lambda _: daemon.incidents("archive"))
    wait_until_archived(daemon)
    assert [values(found(http, word)) for word in ("walrus", "heron")] == [["walrus kept"], ["heron"]]

    daemon.stop()
    shutil.copy(tmp_path / "older", layout.search_index)
    assert values(document(daemon, "search", "walrus")) == ["walrus kept"]
    assert not list(layout.set_aside.glob("search*"))


def test_a_change_of_the_protected_names_applies_to_what_is_indexed_already(daemon):
    http = daemon.http
    http.post(api.TRIPLES, {"subject": "app:secret:db", "predicate": "is", "object": "walrus"})
    http.post(api.TRIPLES, {"subject": "app:vault:db", "predicate": "is", "object": "heron"})
    assert (values(found(http, "walrus heron")), is_in_the_file(daemon, "walrus")) == (["heron"], False)
    daemon.configure(supervisor={"protectedNames": [":vault:"]})
    assert daemon.control("POST", "reload").status == 200
    wait_until(lambda: is_in_the_file(daemon, "walrus"))
    answer = found(http, "walrus heron")
    assert (answer["total"], values(answer), is_in_the_file(daemon, "heron")) == (1, ["walrus"], False)


@pytest.mark.parametrize("with_a_daemon", [True, False])
def test_a_purge_leaves_no_deleted_word_in_the_file(daemon, with_a_daemon):
    client = Client(daemon.http, "agent")
    client.create("kept")
    memory = client.remember("hunter2")
    assert values(found(daemon.http, "hunter2")) == ["hunter2"]
    assert is_in_the_file(daemon, "hunter2")
    client.forget(memory)
    if not with_a_daemon:
        daemon.stop()
    succeed(daemon, "history", "purge", "--yes")
    assert not is_in_the_file(daemon, "hunter2")
    assert values(document(daemon, "search", "kept", "hunter2")) == ["kept"]


def test_it_leaves_the_last_of_the_disk_to_the_journal(start_here, monkeypatch):
    daemon = start_here()
    with monkeypatch.context() as patch:
        patch.setattr(index, "RESERVED_BYTES", 2**62)
        Client(daemon.http, "agent").create("walrus")
        refused = ask(daemon.http, "walrus")
        assert (refused.status, "free space" in refused.json["error"]) == (503, True)
    assert values(found(daemon.http, "walrus")) == ["walrus"]
