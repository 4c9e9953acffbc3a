"""What reaches the archive through the feed, and what must not."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from cortex_supervisor.cortex.routes import Store
from tests.journal.test_write_queue import enqueue, enqueue_body, opened
from tests.support import api, damage
from tests.support.archive import archived, kill_both_for_good, query, start, wait_until_archived
from tests.support.backup import Client, succeed
from tests.support.binaries import BareCortex
from tests.support.net import wait_until
from tests.support.outage import bring_back, kind, queue_triples, take_away, wait_for_queue
from tests.support.recovery import NEVER_FLUSHED, create, forget, proof_count, proof_status, prove, remember, restart


def history(daemon):
    events = map(json.loads, reversed(succeed(daemon, "history", "--json").splitlines()))
    return [(each["change"], each["action"], each.get("object") or each["data"]) for each in events]


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


def test_a_kill_between_the_archives_commit_and_the_journals_shows_each_change_once(make_daemon):
    daemon = start(make_daemon(supervisor=NEVER_FLUSHED))
    client = Client(daemon.http, "agent")
    client.delete(client.create("brief"))
    told = history(daemon)
    kill_both_for_good(daemon)
    with closing(sqlite3.connect(daemon.layout.journal)) as journal, journal:
        assert journal.execute("SELECT count(*) FROM writes").fetchone() == (2,)
        journal.execute("UPDATE counters SET value = 0 WHERE name = 'applied'")
    daemon.start().wait_until_delivered()
    assert history(daemon) == told
    assert [action for _, action, _ in told] == ["stored", "deleted"]


def test_numbers_go_on_and_old_ids_work_after_either_file_is_lost(make_daemon):
    daemon, numbers = start(make_daemon()), []
    take_away(daemon)
    given = daemon.http.post(api.REMEMBER, api.memory("queued")).json["id"]
    bring_back(daemon)
    for lost in (daemon.layout.archive, daemon.layout.journal, None):
        daemon.wait_until_delivered()
        create(daemon.http, f"triple {len(numbers)}")
        numbers.append(history(daemon)[-1][0])
        wait_until_archived(daemon)
        if lost:
            daemon.stop()
            damage.delete(lost)
            start(daemon)
    assert numbers == sorted(set(numbers))
    forget(daemon.http, given)
    assert api.stored_memories(daemon.http) == []


def test_an_older_copy_of_the_journal_doubles_nothing_and_brings_nothing_back(make_daemon):
    daemon = start(make_daemon())
    take_away(daemon)
    (triple,) = queue_triples(daemon, "deleted later")
    assert daemon.http.post(api.REMEMBER, api.memory("once")).status == 202
    daemon.stop()
    older = daemon.layout.journal.read_bytes()
    daemon.install()
    Client(start(daemon).http, "agent").delete(triple)
    daemon.stop()
    daemon.layout.journal.write_bytes(older)
    assert (api.stored_triples(start(daemon).http), api.stored_memories(daemon.http)) == ([], ["once"])


def test_a_repair_that_is_retried_is_no_change(make_daemon):
    daemon = start(make_daemon())
    first = prove(daemon.http, "kept")
    restart(daemon)
    daemon.stop()
    damage.copy(daemon.layout.proofs, older := daemon.home / "older")
    damage.delete(daemon.layout.proofs)
    start(daemon).stop()  # The proof is put back under a new id, and then its first id comes back.
    damage.copy(older, daemon.layout.proofs)
    daemon.install(standin_env={"STANDIN_FAULTS": json.dumps([{"method": "DELETE", "status": 400, "times": 1}])})
    daemon.start()
    wait_for_queue(daemon, pending=0, rejected=1)
    daemon.control("POST", "queue/retry", {"all": "rejected"})
    daemon.install()
    restart(daemon)
    assert (proof_count(daemon.http), proof_status(daemon.http, first)) == (1, 200)


def test_a_rejected_write_is_withdrawn_and_one_that_was_built_on_it_stands(make_daemon):
    daemon = start(make_daemon())
    take_away(daemon)
    queue_triples(daemon, "refused", "twice")
    assert daemon.http.post(api.TRIPLES, api.triple("twice") | {"second": True}).status == 202
    assert daemon.http.get(api.TRIPLES).json["total"] == 2
    refusal = {"method": "POST", "path": api.TRIPLES, "status": 400}
    bring_back(daemon, refusal | {"path": f"{api.TRIPLES}/batch"}, refusal | {"times": 2})
    wait_for_queue(daemon, pending=0, rejected=2)
    assert [name for _, _, name in history(daemon)] == api.stored_triples(daemon.http) == ["twice"]


def test_a_foreign_cortexs_writes_stay_out_even_while_the_archive_cannot_be_written(make_daemon, tmp_path):
    daemon = start(make_daemon())
    create(daemon.http, "ours")
    wait_until_archived(daemon)
    foreign = BareCortex(daemon.binary.rename(tmp_path / "cortex"), tmp_path / "other", port=daemon.upstream_port)
    daemon.install()
    take_away(daemon)
    queue_triples(daemon, "queued for it")
    with foreign:
        with locked(daemon.layout.archive):
            daemon.wait_until_delivered()
            create(daemon.http, "theirs")
            remember(daemon.http, "theirs")
        assert api.stored_triples(daemon.http) == ["queued for it", "theirs"]
        wait_until(lambda: archived(daemon) == (1, 0, 0) and not query(daemon.layout.journal, "SELECT 1 FROM feed"))
    assert query(daemon.layout.archive, "SELECT content FROM entries") == [('"ours"',)]


def test_a_look_up_does_not_wait_for_writes_about_other_subjects(make_daemon):
    daemon = start(make_daemon())
    create(daemon.http, "early")
    wait_until_archived(daemon)
    take_away(daemon)
    with locked(daemon.layout.archive):
        queue_triples(daemon, "other")
        answer = daemon.http.get(f"{api.TRIPLES}?subject=test:early")
        assert (kind(answer), answer.json["total"]) == ((200, "archive"), 1)
    assert daemon.http.get(f"{api.TRIPLES}?subject=test:other").json["total"] == 1


async def test_only_a_write_that_could_name_a_subject_concerns_it(tmp_path):
    async with opened(tmp_path) as journal:
        for name in ("a", "b"):
            await enqueue(journal, name)
        feed = journal.feed
        assert [await feed.last_about(f"test:{name}") for name in "abc"] == [1, 2, 0]
        await enqueue(journal, "\xe9")  # It is sent as an escape, which could spell anything.
        assert [await feed.last_about("test:c"), feed.last_of(Store.TRIPLES), feed.last_of(Store.MEMORIES)] == [3, 3, 0]


async def test_a_queued_batch_concerns_only_its_subjects_however_they_are_spelt(tmp_path):
    async with opened(tmp_path) as journal:
        for names in (["a", "\xe9"], ["b", "<c>"], ["a"]):
            rows = [{"subject": name, "predicate": "p", "object": "only a value"} for name in names]
            await enqueue_body(journal, f"{api.TRIPLES}/batch", {"triples": rows})
        asked = "a", "\xe9", "b", "<c>", "c", "only a value"
        assert [await journal.feed.last_about(name) for name in asked] == [3, 1, 2, 2, 0, 0]
        journal.feed.advance(3)
        assert await journal.feed.last_about("a") == 0
        journal.feed.resume(0, after=0)  # As for an archive that is filled again.
        assert await journal.feed.last_about("b") == 2


def test_an_sqlite_that_is_too_old_is_named_with_the_version_needed(make_daemon):
    daemon = make_daemon()
    program = "import sqlite3; sqlite3.sqlite_version_info = (3, 32, 0); from cortex_supervisor.cli import main; main()"
    command = [sys.executable, "-c", program, "run", "--config", daemon.config]
    refused = subprocess.run(command, env=daemon.env, capture_output=True, text=True, timeout=60)
    assert (refused.returncode, "3.35.0 or later is needed" in refused.stderr) == (78, True)
