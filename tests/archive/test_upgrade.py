"""What earlier releases stored, and their running daemons. Each tarball was written by the commit that it names."""

import io
import json
import re
import signal
import sqlite3
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from cortex_supervisor.archive.formats import FORMATS
from tests.support import api, damage
from tests.support.archive import files_in, lose_everything, start
from tests.support.backup import succeed
from tests.support.binaries import real_cortex
from tests.support.disk import Disk
from tests.support.net import wait_until
from tests.support.outage import listed, queue_triples, take_away
from tests.support.recovery import MEMORY, TIRELESS, Ledger, create, forget, proof_count, remember, restart

pytestmark = pytest.mark.slow
COMMITS = {"0.1.0": "d98bdcb", "0.2.0": "930e322"}
from_each_release = pytest.mark.parametrize("release", COMMITS)


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(real_cortex(), supervisor=TIRELESS | {"journal": {"flushMs": 50}})


def running(release, daemon):
    """The environment in which the command runs that release's code."""
    command = ["git", "archive", COMMITS[release], "supervisor"]
    try:
        source = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"this checkout lacks the history of {release}")
    with tarfile.open(fileobj=io.BytesIO(source)) as files:
        files.extractall(daemon.home / release, filter="data")
    return {"PYTHONPATH": str(daemon.home / release / "supervisor")}


def unpack(release, daemon):
    """That release made the folder, with writes saved, resent, unsaved and queued, and was killed."""
    with tarfile.open(Path(__file__).with_name(f"written-by-{release}.tar.xz")) as frozen:
        frozen.extractall(daemon.home, filter="data")
    ledger = Ledger(daemon.http)
    vars(ledger).update(json.loads((daemon.home / "ledger.json").read_text()))
    return ledger


def told(lines):
    """A memory's or proof's id is left out, since history shows the latest."""
    events = [json.loads(line) for line in lines.splitlines()]
    return Counter(
        (each["action"], each["client"], each["kind"], each.get("subject"), str(each.get("data"))) for each in events
    )


@from_each_release
def test_what_a_release_stored_opens_whole_and_can_then_be_rebuilt(daemon, release):
    ledger = unpack(release, daemon)
    start(daemon)
    ledger.check()
    assert not [repair for repair in daemon.incidents("repair") if release == "0.1.0" or "triples" in repair]

    lose_everything(daemon)
    start(daemon)
    ledger.check()
    for memory_id in ledger.memories.values():
        forget(daemon.http, memory_id)
    assert api.stored_memories(daemon.http) == []


def test_the_history_of_0_2_0_is_kept_once_and_can_be_gone_back_in(daemon):
    unpack("0.2.0", daemon)
    start(daemon)
    assert told(succeed(daemon, "history", "--json")) == told((daemon.home / "history.jsonl").read_text())
    then = json.loads((daemon.home / "then.json").read_text())
    succeed(daemon, "restore", "--yes", "--to", then["at"])
    assert [api.stored_triples(daemon.http), api.stored_memories(daemon.http)] == then["contents"]


@pytest.mark.parametrize("command", [("restore", "backup.sqlite.gz"), ("import", "export.jsonl")])
def test_a_backup_or_export_that_0_2_0_made_with_writes_queued_gives_them_all(daemon, command):
    ledger = unpack("0.2.0", daemon)
    damage.delete(daemon.layout.data)
    start(daemon)
    succeed(daemon, *command, "--yes")
    assert (api.stored_triples(daemon.http), api.stored_memories(daemon.http)) == (
        sorted(ledger.triples),
        sorted(ledger.memories),
    )
    assert api.stored_events(daemon.http) == sorted(ledger.events)
    assert proof_count(daemon.http) == len(ledger.proofs) + len(ledger.checkpoints)


def test_an_import_that_0_2_0_was_killed_in_is_finished(daemon):
    unpack("0.2.0", daemon)
    daemon.configure(cortex={"dataDir": str(daemon.home / "importing")})
    daemon.start().wait_for(lambda _: daemon.incidents("restore"), "the import to end")
    daemon.wait_until_delivered()
    assert api.stored_memories(daemon.http) == [f"imported-{number:02}" for number in range(30)]
    assert api.stored_triples(daemon.http) == [f"imported-{number:02}" for number in range(30)]


_KILLED_AT_A_STATEMENT = """
import itertools, os, sqlite3, sys
from cortex_supervisor.cli import main
connect, count, last = sqlite3.connect, itertools.count(), int(sys.argv.pop(1))
def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(lambda _: next(count) == last and os.kill(os.getpid(), 9))
    return connection
sqlite3.connect = traced
main()
"""


@from_each_release
@pytest.mark.timeout(400)
def test_kills_all_through_the_conversion_lose_nothing(daemon, release):
    ledger, kills = unpack(release, daemon), 0
    while True:  # Each run gets a little further than the one before, until one is left to finish.
        command = [
            sys.executable,
            "-c",
            _KILLED_AT_A_STATEMENT,
            str(9 + 7 * kills),
            "history",
            "--config",
            daemon.config,
        ]
        if (code := subprocess.run(command, env=daemon.env, capture_output=True).returncode) != -signal.SIGKILL:
            break
        kills += 1
    assert (code, kills > 8) == (0, True)
    start(daemon)
    ledger.check()
    if release == "0.2.0":
        assert told(succeed(daemon, "history", "--json")) == told((daemon.home / "history.jsonl").read_text())


def test_a_daemon_of_0_2_0_is_asked_for_nothing_but_hands_over(daemon):
    http = daemon.start(env=(old := running("0.2.0", daemon))).http
    create(http, "first")
    remember(http, "first")
    assert "runs version 0.2.0" in succeed(daemon, "status")
    assert "restart --daemon" in daemon.run("history").stderr
    damage.delete(Path(old["PYTHONPATH"]))  # As installing over it would.
    assert "after 0.2.0" in succeed(daemon, "restart", "--daemon")
    assert api.stored_triples(http) == api.stored_memories(http) == ["first"]


def test_a_daemon_of_0_2_0_serves_on_if_its_real_archive_cannot_be_converted(daemon):
    http = daemon.start(env=(old := running("0.2.0", daemon))).http
    create(http, "first")
    daemon.wait_for(lambda status: status["ready"])
    Path(old["PYTHONPATH"]).rename(away := daemon.home / "away")
    in_the_way = re.findall(r"CREATE INDEX (\w+)", FORMATS[-1])[-1]
    with closing(sqlite3.connect(daemon.layout.archive)) as archive:
        archive.execute(f"CREATE TABLE {in_the_way} (anything)")
    refused = daemon.run("restart", "--daemon")
    assert (refused.returncode, "(0.2.0) serves on" in refused.stderr) == (1, True), refused.stderr
    assert f"cannot open the archive {daemon.layout.archive}" in refused.stderr
    away.rename(old["PYTHONPATH"])
    create(http, "second")
    daemon.stop()
    daemon.start(env=old).wait_until_delivered()  # So neither file has been converted.
    assert api.stored_triples(http) == ["first", "second"]


def test_writes_that_were_dropped_under_0_2_0_stay_dropped_and_the_rest_can_still_be(daemon):
    http = daemon.start(env=(old := running("0.2.0", daemon))).http
    memory = remember(http, "kept")
    take_away(daemon)
    assert http.delete(f"{MEMORY}/{memory}").status == http.post(api.REMEMBER, api.memory("dropped")).status == 202
    assert http.delete(f"{api.TRIPLES}/{queue_triples(daemon, 'toggled')[0]}").status == 202
    queue_triples(daemon, "toggled")
    seqs = [str(write["id"]) for write in listed(daemon)]
    daemon.stop()
    assert (
        daemon.run("queue", "drop", *seqs[:2], env=old).returncode
        == daemon.run("queue", "drop", seqs[4]).returncode
        == 0
    )
    daemon.install(real_cortex())
    restart(start(daemon))
    assert (api.stored_memories(http), api.stored_triples(http)) == (["kept"], [])


def test_a_daemon_of_0_1_0_can_be_stopped_and_every_other_command_says_so(daemon):
    create(daemon.start(env=running("0.1.0", daemon)).http, "first")
    for command in (["status"], ["ensure"], ["history"], ["restart", "--daemon"], ["doctor"]):
        refused = daemon.run(*command)
        assert (refused.returncode, "`cortex-supervisor stop`" in refused.stderr + refused.stdout) == (1, True), command
    assert f"PID {daemon.process.pid}" in succeed(daemon, "stop")
    assert daemon.process.wait(timeout=60) == 0
    assert api.stored_triples(start(daemon).http) == ["first"]


@from_each_release
def test_the_first_start_on_a_full_disk_says_why_it_fails_and_loses_nothing(daemon, release):
    with Disk(daemon.layout.data) as disk:
        try:
            ledger = unpack(release, daemon)
            with disk.full():
                refused = daemon.run("run")
            assert (refused.returncode, "free space" in refused.stderr) == (1, True), refused.stderr
            start(daemon)
            ledger.check()
        finally:
            daemon.close()


def test_going_back_is_refused_until_the_journal_is_removed_and_what_0_1_0_then_does_stands(daemon):
    as_0_1_0 = running("0.1.0", daemon)
    http = daemon.start(env=as_0_1_0).http
    assert "archive" not in daemon.status()
    triple, memory = create(http, "first"), remember(http, "first")
    daemon.stop()
    create(start(daemon).http, "second")
    remember(http, "second")
    daemon.stop()

    def stored():
        return daemon.layout.journal.read_bytes(), files_in(daemon.layout.database), daemon.layout.snapshot.read_bytes()

    before, refused = stored(), daemon.run("run", env=as_0_1_0)
    assert (refused.returncode, "a newer cortex-supervisor wrote it" in refused.stderr) == (78, True)
    assert stored() == before

    damage.delete(daemon.layout.journal)
    daemon.start(env=as_0_1_0).wait_until_delivered()
    assert api.stored_triples(http) == api.stored_memories(http) == ["first", "second"]
    assert http.delete(f"{api.TRIPLES}/{triple}").status == 204
    forget(http, memory)
    create(http, "third")
    remember(http, "third")
    daemon.stop()

    start(daemon)
    assert api.stored_triples(http) == api.stored_memories(http) == ["second", "third"]
    assert daemon.incidents("repair") == []


@from_each_release
def test_the_outages_and_traffic_that_a_release_recorded_stay_on_record(daemon, release):
    daemon.start(env=running(release, daemon))
    assert daemon.http.post(api.TRIPLES, api.triple("before"), headers={"X-Cortex-Client": "planner"}).status == 201
    daemon.signal_child()
    wait_until(lambda: daemon.incidents("recovery"), what="the recovery")
    before = daemon.status()["incidents"]
    daemon.stop()

    status = daemon.start().wait_for(lambda status: status["outage"] is None and status["uptimeSeconds"] > 1)
    assert [old.items() <= new.items() for old, new in zip(before, status["incidents"], strict=False)] == [True] * len(
        before
    )
    assert status["lastDay"]["outages"] >= 1
    if release == "0.2.0":  # The first to keep its traffic, and to say when it was last seen.
        assert [each["name"] for each in daemon.http.get("/_supervisor/traffic").json["clients"]] == ["planner"]
        assert "Cause: the daemon was stopped" in str(daemon.incidents("recovery"))
