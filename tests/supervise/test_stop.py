import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import FALLBACK, FLUSH, REMEMBER, TRIPLES, memory, stored_memories, triple
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import wait_until

# So that every flush in the trace is the stop's own.
NO_OTHER_FLUSH = {"journal": {"flushMs": 600_000}}
CREATE, FLUSHED, SIGTERM = f"request POST {TRIPLES}", f"request POST {FLUSH}", "signal SIGTERM"


def steps(daemon):
    return [line for line in daemon.trace if line.startswith(("request POST /api/v1/triples", FLUSHED, "signal"))]


def let_time_pass(daemon, seconds):
    since = daemon.status()["uptimeSeconds"]
    daemon.wait_for(lambda status: status["uptimeSeconds"] > since + seconds)


@pytest.mark.parametrize(("number", "flush_seconds"), [(signal.SIGTERM, 0.1), (signal.SIGINT, 3)])
def test_a_stop_finishes_requests_then_flushes_and_only_then_signals_the_child(make_daemon, number, flush_seconds):
    daemon = make_daemon(cortex={"resilience": {"timeoutMs": 30_000}}, supervisor=NO_OTHER_FLUSH).start()
    daemon.fault({"path": TRIPLES, "gate": "create"}, {"path": FLUSH, "gate": "flush"})
    with ThreadPoolExecutor() as clients:
        in_flight = clients.submit(daemon.http.post, TRIPLES, triple("in flight"))
        wait_until(lambda: steps(daemon))
        os.killpg(daemon.process.pid, number)
        daemon.wait_for_state("stopping")
        too_late = clients.submit(daemon.http.post, TRIPLES, triple("too late"))
        let_time_pass(daemon, 0.1)
        assert steps(daemon) == [CREATE]

        daemon.open_gate("create")
        assert in_flight.result().status == 201
        wait_until(lambda: FLUSHED in steps(daemon))
        os.killpg(daemon.process.pid, number)  # An impatient second signal.
        let_time_pass(daemon, flush_seconds)
        assert steps(daemon) == [CREATE, FLUSHED]

        daemon.open_gate("flush")
        assert daemon.process.wait(timeout=30) == 0
        assert too_late.result().status == 503
    assert steps(daemon) == [CREATE, FLUSHED, FLUSHED, SIGTERM]
    assert (daemon.children(), daemon.layout.lock.exists(), daemon.layout.contact.exists()) == ([], False, False)


def test_the_queue_is_drained_between_the_two_flushes(make_daemon):
    daemon = make_daemon(cortex={"resilience": {"maxRetries": 0, "retryDelayMs": 5000}}, supervisor=NO_OTHER_FLUSH)
    daemon.start().fault({"path": TRIPLES, "status": 500})
    assert daemon.http.post(TRIPLES, triple("queued")).headers[FALLBACK] == "queued"
    wait_until(lambda: steps(daemon) == [CREATE, CREATE], what="the delivery to fail and pause")
    daemon.fault()
    daemon.stop()
    assert steps(daemon)[2:] == [FLUSHED, CREATE, FLUSHED, SIGTERM]


def test_a_stop_ends_although_a_request_hangs_the_flush_is_refused_and_sigterm_is_ignored(make_daemon):
    daemon = make_daemon(
        standin_env={"STANDIN_IGNORE_SIGTERM": "1"},
        cortex={"resilience": {"timeoutMs": 600_000}},
        supervisor={"stop": {"drainMs": 100, "killMs": 300}},
    ).start()
    daemon.fault({"path": "/hang", "hang": True}, {"path": FLUSH, "status": 500})
    with ThreadPoolExecutor() as clients:
        hanging = clients.submit(daemon.http.post, "/hang")
        wait_until(lambda: daemon.received("/hang"))
        daemon.stop()
        assert hanging.result().status == 504
    assert (steps(daemon), daemon.children()) == ([FLUSHED, FLUSHED, SIGTERM], [])


def test_a_wrapper_that_dies_of_sigterm_does_not_cost_cortex_the_time_to_save(make_daemon, wrapper):
    daemon = make_daemon(wrapper(real_cortex())).start()
    names = [f"memory {number:02}" for number in range(20)]
    assert {daemon.http.post(REMEMBER, memory(name)).status for name in names} == {201}
    daemon.stop()
    assert daemon.children() == []
    with BareCortex(real_cortex(), daemon.layout.data) as bare:
        assert stored_memories(bare.http) == names
