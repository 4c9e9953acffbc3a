"""A row goes as soon as no crash could make it matter, and no sooner."""

from tests.support import api
from tests.support.net import wait_until
from tests.support.recovery import TIRELESS, accepted, create, forget, kill_cortex, remember, restart, rows


def test_rows_for_triples_stay_until_a_flush_succeeds(make_daemon):
    daemon = make_daemon(supervisor={"journal": {"flushMs": 20}}).start()
    daemon.fault({"path": api.FLUSH, "status": 500})
    for number in range(20):
        create(daemon.http, number)
    wait_until(lambda: "flush_failing" in daemon.reasons(), what="a failed flush")
    assert rows(daemon) == 20

    daemon.fault()
    wait_until(lambda: rows(daemon) == 0, what="an empty journal")
    assert daemon.status()["status"] == "healthy"


def test_a_forget_is_kept_only_while_a_snapshot_could_bring_the_memory_back(make_daemon):
    daemon = make_daemon(supervisor=TIRELESS).start()
    http = daemon.http
    saved = remember(http, "saved")
    remember(http, "kept")
    restart(daemon)
    forget(http, saved)
    for number in range(10):
        forget(http, remember(http, number))
    wait_until(lambda: rows(daemon, "forget") == 1, what="the needless rows to go")
    assert rows(daemon, "remember") == 1
    kill_cortex(daemon)
    assert api.stored_memories(http) == ["kept"]

    restart(daemon)
    restart(daemon)  # Its drain finds that neither the snapshot nor our copy has the memory.
    wait_until(lambda: rows(daemon) == 1, what="the last forget to go")


def test_a_full_memory_is_reported_and_what_it_evicted_is_not_resent(make_daemon):
    daemon = make_daemon().start()
    for number in range(8):
        accepted(daemon.http.post(api.REMEMBER, api.memory(number) | {"tags": ["x" * 200_000]}))
    status = daemon.wait_for(lambda status: status["cortex"]["memoryFull"], "a full memory")
    assert (status["status"], daemon.reasons()) == ("degraded", {"memory_full"})
    left = api.stored_memories(daemon.http)
    wait_until(lambda: rows(daemon) == len(left) == 5, what="the rows of evicted memories to go")

    kill_cortex(daemon)
    assert api.stored_memories(daemon.http) == left
    assert len(daemon.received(api.REMEMBER)) == 5

    for memory in accepted(daemon.http.post(api.RECALL, {})):
        forget(daemon.http, memory["id"])
    restart(daemon)
    assert not daemon.reasons()
