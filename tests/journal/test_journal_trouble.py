"""A journal that is full, cannot be written, is damaged or is too new. Nothing is dropped silently."""

import resource
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cortex_supervisor.journal.file import FORMATS
from cortex_supervisor.settings.models import Journal
from tests import standin
from tests.support.api import REMEMBER, TRIPLES, memory, stored_memories, stored_triples, triple
from tests.support.outage import kind, listed, queue_triples, reasons_in, wait_for_queue, wait_for_verdict


def refusal(answer):
    return answer.status, answer.json["code"]


def journal_files(folder):
    """Without the shared-memory index, which holds no data."""
    return {path.name: path.read_bytes() for path in folder.glob("journal.sqlite*") if not path.name.endswith("-shm")}


def test_by_default_the_queue_holds_at_least_100000_writes():
    assert Journal().max_writes >= 100_000


def test_at_either_limit_writers_get_an_error_and_the_verdict_says_so(make_daemon):
    daemon = make_daemon(False, supervisor={"journal": {"maxWrites": 5}}).start("absent")
    http = daemon.http
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda number: http.post(TRIPLES, triple(number)), range(12)))
    accepted = sorted(answer.json["object"] for answer in answers if answer.status == 202)
    assert len(accepted) == 5
    assert {refusal(answer) for answer in answers if answer.status != 202} == {(507, "JOURNAL_FULL")}
    assert refusal(http.post(REMEMBER, memory("m"))) == (507, "JOURNAL_FULL")
    wait_for_verdict(daemon, "unhealthy", "journal_full", "cortex_absent", "writes_pending")
    assert (http.get("/health").status, kind(http.get(TRIPLES))) == (503, (200, "empty"))

    daemon.configure(supervisor={"journal": {"maxWrites": 1000, "maxBytes": 500_000}})
    daemon.control("POST", "reload")
    wait_for_verdict(daemon, "degraded", "cortex_absent", "writes_pending")
    answers = [http.post(TRIPLES, triple(f"large {number}") | {"padding": "x" * 200_000}) for number in range(5)]
    accepted += [answer.json["object"] for answer in answers if answer.status == 202]
    assert (answers[0].status, refusal(answers[-1])) == (202, (507, "JOURNAL_FULL"))
    assert "journal_full" in daemon.reasons()

    daemon.install()
    wait_for_verdict(daemon, "healthy")
    assert (stored_triples(http), stored_memories(http)) == (accepted, [])


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_on_a_full_disk_new_writes_are_refused_while_supervision_and_delivery_go_on(make_daemon):
    daemon = make_daemon(False)
    # Cortex would inherit the limit, and it is only the daemon's disk that is full.
    launcher = standin.install(daemon.binary)
    launcher.write_text(launcher.read_text().replace("\n", '\nulimit -S -f "$(ulimit -H -f)"\n', 1))
    daemon.start().fault({"method": "POST", "path": TRIPLES, "status": 503})
    http, ten = daemon.http, list("0123456789")
    queue_triples(daemon, *ten)

    usual = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    assert refusal(http.post(TRIPLES, triple("refused"))) == (507, "JOURNAL_UNWRITABLE")
    assert refusal(http.post(REMEMBER, memory("refused"))) == (507, "JOURNAL_UNWRITABLE")
    status = daemon.status()
    assert (status["status"], status["reasons"][0]["code"]) == ("unhealthy", "journal_unwritable")
    assert len(listed(daemon)) == 10

    daemon.signal_child()  # The next one has no fault.
    wait_for_queue(daemon, pending=0, rejected=0)
    assert stored_triples(http) == ten
    assert refusal(http.post(TRIPLES, triple("refused"))) == (507, "JOURNAL_UNWRITABLE")

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, usual)
    wait_for_verdict(daemon, "healthy")
    assert kind(http.post(TRIPLES, triple("later"))) == (201, None)
    assert (stored_triples(http), stored_memories(http)) == ([*ten, "later"], [])


@pytest.mark.slow
def test_a_damaged_journal_is_set_aside_whole_and_the_verdict_says_so_until_it_is_removed(make_daemon):
    daemon = make_daemon(False).start("absent")
    journal = daemon.layout.journal
    log = journal.with_name(f"{journal.name}-wal")

    def overwrite(path, at):
        with path.open("r+b") as file:
            file.seek(at)
            file.write(b"\xff" * 4096)

    # After a kill the waiting writes are in the write-ahead log, and after a clean stop in the file itself.
    for end, damage in [
        (daemon.stop, lambda: journal.write_text("not a database\n" * 100)),
        (daemon.stop, lambda: overwrite(journal, 2 * 4096)),
        (daemon.kill, lambda: journal.write_bytes(b"")),
        (daemon.kill, lambda: overwrite(log, 0)),
    ]:
        queue_triples(daemon, "waiting")
        end()
        damage()
        damaged = journal_files(daemon.layout.ours)
        status = daemon.start("absent").status()

        assert (status["status"], reasons_in(status).keys()) == ("degraded", {"cortex_absent", "journal_damaged"})
        [folder] = daemon.layout.set_aside.iterdir()
        assert str(folder) in reasons_in(status)["journal_damaged"]
        assert damaged.items() <= journal_files(folder).items()
        shutil.rmtree(folder)
        assert daemon.reasons() == {"cortex_absent"}


def test_a_journal_of_a_newer_format_stops_the_start_and_is_left_alone(make_daemon):
    daemon = make_daemon()
    daemon.layout.create()
    with closing(sqlite3.connect(daemon.layout.journal)) as database:
        database.executescript(f"CREATE TABLE future (x); PRAGMA user_version = {len(FORMATS) + 1}")
    before = journal_files(daemon.layout.ours)

    assert daemon.spawn().process.wait(timeout=60) == 78
    assert str(daemon.layout.journal) in daemon.log and "newer" in daemon.log
    assert journal_files(daemon.layout.ours) == before
    assert daemon.trace == []
