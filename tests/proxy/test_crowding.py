"""One client must not take the others down."""

import socket
from contextlib import ExitStack

import psutil
import pytest

from tests.proxy.wire import head, send
from tests.support import api
from tests.support.api import STRICT, TRIPLES, triple
from tests.support.archive import wait_until_archived
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.outage import BATCH, NO_ARCHIVE_READS, kind, queued, take_away

MIB = 1024**2


@pytest.mark.slow
def test_scans_take_turns_while_cheap_requests_pass_and_queued_batches_go_as_one(make_daemon, clients):
    never_probed = {"holdMs": 100, "health": {"intervalMs": 600_000}}  # So the graph's size is all it can go by.
    daemon = make_daemon(
        cortex={"resilience": {"timeoutMs": 60_000}}, supervisor=never_probed | NO_ARCHIVE_READS
    ).start()
    daemon.wait_until_delivered()
    for tag in range(3):
        rows = [triple(f"{tag}-{number}") for number in range(10_000)]
        assert daemon.http.post(BATCH, {"triples": rows}).status < 300
        daemon.wait_until_delivered()
    wait_until_archived(daemon)
    daemon.fault({"path": f"{TRIPLES}?limit=1", "gate": "scan"}, {"path": BATCH, "gate": "batch"})
    scanning = clients.submit(daemon.http.get, f"{TRIPLES}?limit=1")
    wait_until(lambda: any(each["target"].endswith("?limit=1") for each in daemon.received(TRIPLES, "GET")))

    for scan in (daemon.http.get(TRIPLES), daemon.http.post("/api/v1/query", {"subject": None})):
        assert (kind(scan), scan.json["code"]) == ((503, "unavailable"), "TOO_MANY_REQUESTS")
    assert daemon.http.get(f"{TRIPLES}?subject=test:0-0", headers=STRICT).json["total"] == 1
    assert kind(daemon.http.post(TRIPLES, triple("single"))) == (201, None)

    before = len(daemon.received(BATCH))
    for name in range(10):
        queued(daemon.http.post(BATCH, {"triples": [triple(f"[{name}]")]}))
    daemon.open_gate("scan"), daemon.open_gate("batch")
    assert kind(scanning.result()) == (200, None)
    daemon.wait_until_delivered()
    assert len(daemon.received(BATCH)) - before == 2  # The first was under way when the others came.
    assert {f"[{name}]" for name in range(10)} <= set(api.stored_triples(daemon.http))
    assert daemon.incidents("breaker") == []


@pytest.mark.slow
@pytest.mark.parametrize("source", ["Cortex", "the archive"])
def test_slow_readers_of_large_answers_take_bounded_memory_and_give_it_back(make_daemon, source):
    daemon = make_daemon(
        real_cortex(), cortex={"resilience": {"timeoutMs": 60_000}}, supervisor={"holdMs": 100}
    ).start()
    daemon.wait_until_delivered()
    for tag in range(45):
        rows = [{"subject": f"{tag}", "predicate": "large", "object": f"{row}" * 90_000} for row in range(10)]
        assert daemon.http.post(BATCH, {"triples": rows}).status < 300
    wait_until_archived(daemon)
    if source == "the archive":
        daemon.configure()
        daemon.control("POST", "reload")
        take_away(daemon)
    process = psutil.Process(daemon.process.pid)
    before = process.memory_info().rss

    with ExitStack() as stack:
        readers = [
            stack.enter_context(send(daemon, head(f"GET {TRIPLES}?predicate=large&limit=999"))) for _ in range(16)
        ]
        for reader in readers:
            reader.settimeout(60)
        statuses = [reader.recv(12, socket.MSG_PEEK)[-3:] for reader in readers]
        assert b"200" in statuses and set(statuses) <= {b"200", b"503"}
        assert process.memory_info().rss < 300 * MIB
        assert daemon.http.get(f"{TRIPLES}?subject=0").json["total"] == 10
        assert daemon.http.post(TRIPLES, triple("x" * 20_000)).status < 300

    wait_until(lambda: process.memory_info().rss < before + 20 * MIB, what="the memory to be given back")
    assert len(daemon.http.get(f"{TRIPLES}?predicate=large&limit=999").json["triples"]) == 450
    assert daemon.incidents("breaker") == []
