"""The main job, on the real Cortex with default settings. `pytest -s` shows the figures."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.api import FALLBACK, REMEMBER, TRIPLES, memory, stored_memories, stored_triples, triple
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import wait_until

CLIENTS = 4


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(real_cortex(), quick=False).start()


@contextmanager
def clients_doing(step):
    """Each client calls `step` with a new name, again and again. Yields a wait for each to take more steps."""
    finished, counts = threading.Event(), [0] * CLIENTS

    def work(client):
        while not finished.wait(0.01):
            step(f"{client}-{counts[client]}")
            counts[client] += 1

    def wait_for_steps(more):
        goals = [count + more for count in counts]
        wait_until(lambda: any(each.done() for each in working) or all(map(int.__ge__, counts, goals)), timeout=60)

    with ThreadPoolExecutor(CLIENTS) as pool:
        working = [pool.submit(work, client) for client in range(CLIENTS)]
        try:
            yield wait_for_steps
        finally:
            finished.set()
        for each in working:
            each.result()


@pytest.mark.slow
def test_a_thousand_requests_in_a_row_all_succeed(daemon):
    started = time.monotonic()
    for number in range(500):
        created = daemon.http.post(TRIPLES, triple(number))
        assert (created.status, created.headers[FALLBACK]) == (201, None)
        found = daemon.http.get(f"{TRIPLES}/{created.json['id']}")
        assert (found.status, found.json["object"]) == (200, str(number))
    print(f"\n1,000 requests in {time.monotonic() - started:.2f} s")
    assert daemon.status()["cortex"]["restarts"] == 0
    assert daemon.status()["status"] == "healthy"


def test_three_sigkills_cost_four_clients_no_request_and_no_triple(daemon):
    names, seconds, failed, queued = [], [], [], []

    def timed(request, *arguments):
        started = time.monotonic()
        answer = request(*arguments)
        seconds.append(time.monotonic() - started)
        if answer.status >= 300 or answer.headers[FALLBACK] == "empty":
            failed.append(answer)
        elif answer.headers[FALLBACK]:
            queued.append(answer)

    def create_and_read(name):
        timed(daemon.http.post, TRIPLES, triple(name))
        names.append(name)
        timed(daemon.http.get, f"{TRIPLES}?subject=test:{name}")

    with clients_doing(create_and_read) as wait_for_steps:
        for _ in range(3):
            wait_for_steps(20)
            daemon.signal_child()
        wait_for_steps(20)

    print(f"\n{len(seconds)} requests, {len(failed)} failed, {len(queued)} queued, the slowest {max(seconds):.2f} s")
    assert failed == []
    assert daemon.wait_until_delivered()["cortex"]["restarts"] == 3
    assert stored_triples(daemon.http) == sorted(names)


def test_a_restart_and_a_stop_under_load_leave_every_acknowledged_write_in_cortexs_own_files(daemon):
    memories, triples, calls = [], [], itertools.count()

    def write(name):
        try:
            # Past 500 memories Cortex evicts, so on a fast machine the rest of the load is triples.
            if next(calls) < 450 and daemon.http.post(REMEMBER, memory(name)).status < 300:
                memories.append(name)
            if daemon.http.post(TRIPLES, triple(name)).status < 300:
                triples.append(name)
        except ConnectionError:
            assert stopping.is_set()

    stopping = threading.Event()
    with clients_doing(write) as wait_for_steps:
        wait_for_steps(15)
        assert daemon.control("POST", "restart").status == 200
        wait_for_steps(15)
        daemon.wait_for(lambda status: status["outage"] is None, "the record of the restart")
        assert "resent" not in str(daemon.incidents("recovery")), "the restart lost writes"
        stopping.set()
        daemon.stop()

    print(f"\n{len(memories)} memories and {len(triples)} triples acknowledged")
    assert len(memories) >= 100
    with BareCortex(real_cortex(), daemon.layout.data) as bare:
        assert stored_memories(bare.http) == sorted(memories)
        assert stored_triples(bare.http) == sorted(triples)
