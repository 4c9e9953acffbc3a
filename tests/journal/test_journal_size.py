"""A row goes as soon as no crash could make it matter, and no sooner."""

from tests.support import api
from tests.support.net import wait_until
from tests.support.recovery import (
    TIRELESS,
    accepted,
    create,
    forget,
    kill_cortex,
    proof_status,
    prove,
    remember,
    restart,
    rows,
)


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


def test_rows_for_memories_and_proofs_go_once_the_archive_has_them(make_daemon):
    daemon = make_daemon(supervisor=TIRELESS).start()
    http = daemon.http
    saved = remember(http, "saved")
    restart(daemon)
    remember(http, "kept")
    given = prove(http, "kept")
    forget(http, saved)
    wait_until(lambda: rows(daemon) == 0, what="an empty journal")
    kill_cortex(daemon)
    assert (api.stored_memories(http), proof_status(http, given)) == (["kept"], 200)


def test_a_full_memory_is_reported_and_what_it_evicted_does_not_displace_the_rest(make_daemon):
    daemon = make_daemon(supervisor={"memories": {"maxBytes": 2**20}}).start()
    daemon.wait_until_delivered()
    daemon.fault({"path": "/api/v1/memory/stats", "status": 500, "times": 1})  # The first look fails.
    for number in range(8):
        accepted(daemon.http.post(api.REMEMBER, api.memory(number) | {"tags": ["x" * 200_000]}))
    status = daemon.wait_for(lambda status: status["cortex"]["memoryFull"], "a full memory")
    assert (status["status"], daemon.reasons()) == ("degraded", {"memory_full"})
    left = api.stored_memories(daemon.http)
    assert (len(left), daemon.status()["archive"]["memories"]) == (5, 8)

    kill_cortex(daemon)
    assert api.stored_memories(daemon.http) == left

    for memory in accepted(daemon.http.post(api.RECALL, {})):
        forget(daemon.http, memory["id"])
    restart(daemon)
    assert len(api.stored_memories(daemon.http)) == 3  # Now there is room for them.
    assert not daemon.reasons()
