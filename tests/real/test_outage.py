"""Outages, with the real Cortex."""

import http.client
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.supervise.provider import Provider
from tests.support.api import (
    EVENTS,
    HEALTH,
    REMEMBER,
    TRIPLES,
    events,
    memory,
    stored_events,
    stored_memories,
    stored_triples,
    triple,
)
from tests.support.binaries import real_cortex
from tests.support.net import free_port
from tests.support.outage import FORGET, kind, queued, wait_for_verdict

WRITERS = 8


def healthcheck(daemon, wait):
    result = daemon.run("healthcheck", "--wait", str(wait), "--json")
    return result.returncode, json.loads(result.stdout)["status"]


def queue_all(daemon, path, documents):
    """Each document as a request of its own, over a few connections. Returns the receipts, in order."""

    def write(share):
        with closing(http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=60)) as connection:
            receipts = []
            for document in share:
                connection.request("POST", path, json.dumps(document).encode(), {"Content-Type": "application/json"})
                answer = connection.getresponse()
                assert answer.status == 202
                receipts.append(json.load(answer))
            return receipts

    size = -(-len(documents) // WRITERS)
    with ThreadPoolExecutor(WRITERS) as pool:
        shares = pool.map(write, (documents[at : at + size] for at in range(0, len(documents), size)))
        return [receipt for share in shares for receipt in share]


def test_a_cold_start_with_the_provider_down_is_degraded_serves_and_clears_by_itself(make_daemon):
    port = free_port()
    check = {"name": "embeddings", "url": f"http://127.0.0.1:{port}/"}
    daemon = make_daemon(real_cortex(), supervisor={"checks": [check]}, quick=False).spawn()
    assert healthcheck(daemon, 60) == (0, "degraded")
    assert wait_for_verdict(daemon, "degraded", "check_failing")["check_failing"].startswith("embeddings: ")

    assert kind(daemon.http.post(TRIPLES, triple("a"))) == (201, None)
    assert kind(daemon.http.post(REMEMBER, memory("m"))) == (201, None)
    assert (stored_triples(daemon.http), stored_memories(daemon.http)) == (["a"], ["m"])
    health = daemon.http.get(HEALTH)
    assert (kind(health), health.json["status"]) == ((200, None), "healthy")

    with Provider(port):
        wait_for_verdict(daemon, "healthy")
    assert daemon.status()["cortex"]["restarts"] == 0


def test_a_failing_critical_check_or_a_used_up_restart_budget_fails_the_healthcheck(make_daemon):
    check = {"name": "embeddings", "tcp": f"127.0.0.1:{free_port()}", "critical": True}
    daemon = make_daemon(real_cortex(), supervisor={"checks": [check], "restart": {"maxAttempts": 1}}).start()
    wait_for_verdict(daemon, "unhealthy", "check_failing")
    assert healthcheck(daemon, 0.3) == (1, "unhealthy")

    daemon.configure(supervisor={"checks": []})
    daemon.control("POST", "reload")
    wait_for_verdict(daemon, "healthy")
    os.kill(daemon.signal_child()["cortex"]["pid"], signal.SIGKILL)
    wait_for_verdict(daemon, "unhealthy", "cortex_failed")
    assert healthcheck(daemon, 0.3) == (1, "unhealthy")
    assert kind(daemon.http.get(TRIPLES)) == (200, "archive")
    queued(daemon.http.post(TRIPLES, triple("a")))


@pytest.mark.slow
def test_a_long_outage_and_a_killed_daemon_leave_exactly_the_right_data(make_daemon):
    binary = real_cortex()
    daemon = make_daemon(False).start("absent")
    client = daemon.http
    names = [f"{number:05}" for number in range(10_000)]
    triples = queue_all(daemon, TRIPLES, [triple(name) for name in names])
    memories = queue_all(daemon, REMEMBER, [memory(name) for name in names[:100]])
    queue_all(daemon, EVENTS, [events(name) for name in names[:1000]])
    for receipt in triples[::100]:
        queued(client.delete(f"{TRIPLES}/{receipt['id']}"))
    for receipt in memories[::10]:
        queued(client.delete(f"{FORGET}/{receipt['id']}"))
    queued(client.post(TRIPLES, triple(names[0])))
    waiting = daemon.status()["journal"]["pending"]
    assert waiting == 11_211

    daemon.kill()
    daemon.install(binary)
    daemon.start()
    started = time.monotonic()
    status = daemon.wait_until_delivered(timeout=100)
    print(f"\ndelivered {waiting:,} writes in {time.monotonic() - started:.2f} s")

    assert status["journal"]["rejected"] == 0
    cortex = daemon.upstream
    assert stored_triples(cortex) == sorted(set(names) - set(names[100::100]))
    assert stored_memories(cortex) == sorted(set(names[:100]) - set(names[:100:10]))
    assert stored_events(cortex) == names[:1000]
    assert kind(client.get(f"{TRIPLES}/{triples[1]['id']}")) == (200, None)
    assert kind(client.delete(f"{FORGET}/{memories[1]['id']}")) == (204, None)
    assert names[1] not in stored_memories(cortex)
