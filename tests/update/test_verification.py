"""Updates that are cancelled or rolled back, and binaries that somebody else swaps in."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex_supervisor.upstream.pool import CHEAP_ROUTE
from tests.support import api
from tests.support.net import wait_until
from tests.support.recovery import prove
from tests.update.helpers import assert_holds, backups, seed, update, version, write


@pytest.fixture
def daemon(make_daemon):
    daemon = make_daemon().start()
    seed(daemon)
    return daemon


def failure(daemon, candidate):
    """The error of an update that must leave the old binary running."""
    before = daemon.binary.read_bytes()
    answer = update(daemon, candidate)
    assert answer.status >= 400, answer
    assert (version(daemon), daemon.binary.read_bytes()) == ("0.9.1", before)
    assert list(daemon.binary.parent.iterdir()) == [daemon.binary]
    return answer.json["error"]


def test_a_bad_file_a_refused_flush_or_a_failed_backup_cancels_the_update(daemon, candidate, tmp_path):
    pid = daemon.child_pid
    stranger = tmp_path / "stranger"
    stranger.write_text("#!/bin/sh\necho hello\n")
    stranger.chmod(0o755)
    assert "not a Cortex binary" in failure(daemon, stranger)

    # A Cortex that lives but cannot be counted would leave nothing to verify against.
    for rule in ({"path": api.FLUSH, "status": 500}, {"path": "/api/v1/stats", "reset": True}):
        daemon.fault(rule)
        assert "cancelled" in failure(daemon, candidate())
    daemon.fault()
    assert daemon.child_pid == pid
    write(daemon, "later")

    (daemon.layout.database / "uncopyable").symlink_to("nowhere")
    assert "uncopyable" in failure(daemon, candidate())
    assert_holds(daemon, "seed", "later")
    assert not backups(daemon)


def test_a_candidate_that_fails_verification_is_rolled_back_with_its_last_output(daemon, candidate):
    prove(daemon.http, "proof")
    no_proofs = {"path": f"{api.PROOFS}/stats", "status": 200, "body": {"total_proofs": 0}}
    names = ["seed"]
    for variables, why, output in [
        ({"forget": "triples"}, "0 triples instead of 2", "Starting Córtex"),
        ({"forget": "memories"}, "did not load its memories", "Starting Córtex"),
        ({"faults": json.dumps([no_proofs])}, "0 proofs instead of 1", "Starting Córtex"),
        ({"exit_at_start": "101"}, "exited with code 101", "panicked"),
    ]:
        names.append(why)
        write(daemon, why)
        error = failure(daemon, candidate(**variables))
        assert "rolled back" in error and why in error and output in error
        assert why in daemon.incidents("update")[-1]
        assert_holds(daemon, *names)


def test_a_candidate_gets_no_client_traffic_until_it_is_verified(daemon, candidate):
    write(daemon, "before")
    daemon.configure(supervisor={"holdMs": 50, "health": {"timeoutMs": 60_000}})
    assert daemon.control("POST", "reload").status == 200
    slow_to_count = candidate(forget="triples", faults=json.dumps([{"path": "/api/v1/stats", "gate": "count"}]))

    def requests_but_probes():
        return [each for each in daemon.upstream.get("/_standin/requests").json if each["target"] != CHEAP_ROUTE]

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(update, daemon, slow_to_count)
        wait_until(lambda: daemon.trace.count("request GET /api/v1/stats") == 2, what="the candidate to be counted")
        assert daemon.status()["cortex"]["state"] == "updating"
        before = requests_but_probes()
        assert daemon.http.post(api.TRIPLES, api.triple("during")).status == 202
        assert daemon.http.post(api.REMEMBER, api.memory("during")).status == 202
        assert daemon.http.get(api.TRIPLES).headers[api.FALLBACK] == "archive"
        assert daemon.http.get(api.HEALTH).json["status"] == "degraded"
        assert requests_but_probes() == before
        assert daemon.status()["journal"]["pending"] == 2
        daemon.open_gate("count")
        assert "rolled back" in answer.result().json["error"]
    daemon.wait_until_delivered()
    assert_holds(daemon, "seed", "before", "during")


def test_a_file_swapped_under_a_running_or_stopped_cortex_is_verified_like_any_update(daemon, candidate):
    def swap_in(new):
        count = len(daemon.incidents("update"))
        new.replace(daemon.binary)
        return wait_until(lambda: daemon.incidents("update")[count:], timeout=60, what="the swap to be noticed")[0]

    assert "from 0.9.1 to 1.0.0" in swap_in(candidate("1.0.0"))
    good = daemon.binary.read_bytes()
    write(daemon, "later")
    assert "rolled back" in swap_in(candidate("2.0.0", forget="triples"))
    assert (version(daemon), daemon.binary.read_bytes()) == ("1.0.0", good)
    assert_holds(daemon, "seed", "later")

    daemon.stop()
    candidate("3.0.0", forget="triples").replace(daemon.binary)
    assert version(daemon.start()) == "1.0.0"
    assert "3.0.0 came up with 0 triples" in daemon.incidents("update")[-1]
    assert_holds(daemon, "seed", "later")


@pytest.mark.slow
def test_a_rollback_leaves_a_linked_binary_and_a_linked_database_as_links(make_daemon, candidate, tmp_path):
    daemon, elsewhere = make_daemon(program := candidate("0.9.1")), tmp_path / "another disk"
    elsewhere.mkdir()
    daemon.layout.create()
    daemon.layout.database.symlink_to(elsewhere)
    seed(daemon.start())
    assert "rolled back" in failure(daemon, candidate(forget="triples"))
    assert (daemon.binary.readlink(), daemon.layout.database.readlink()) == (program, elsewhere)
    assert_holds(daemon, "seed")
