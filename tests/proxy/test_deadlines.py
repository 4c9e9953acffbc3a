import http.client
import json
import socket
import sys
from contextlib import suppress

import psutil
import pytest

from cortex_supervisor.proxy import connection, server
from tests.support.api import FALLBACK, TRIPLES, stored_triples, triple
from tests.support.net import wait_until


def is_connected_to(client):
    """Whether the daemon, which is this process, still has its end open."""
    return any(each.raddr == client.getsockname() for each in psutil.Process().net_connections("tcp"))


def test_a_client_that_never_reads_its_answers_is_dropped(start_here, monkeypatch):
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.2)
    daemon = start_here()
    size, requests = 900_000, 32  # Together, far more than the kernel buffers.
    daemon.fault({"path": "/large", "status": 200, "body": "x" * size})

    with socket.create_connection(("127.0.0.1", daemon.port), timeout=30) as client:
        client.sendall(b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n" * requests)
        assert client.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: not is_connected_to(client), what="the client to be dropped")
        received = 0
        with suppress(ConnectionError):
            while chunk := client.recv(size):
                received += len(chunk)

    assert received < size * requests
    assert daemon.http.get(TRIPLES).status == 200


@pytest.mark.parametrize("rest", [b"Content-Length: 9\r\n\r\n{", b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"])
def test_a_body_that_never_completes_gets_408_and_is_not_queued(start_here, monkeypatch, rest):
    monkeypatch.setattr(connection, "BODY_SECONDS", 0.1)
    daemon = start_here(False)

    with socket.create_connection(("127.0.0.1", daemon.port), timeout=30) as client:
        client.sendall(f"POST {TRIPLES} HTTP/1.1\r\nHost: localhost\r\n".encode() + rest)
        with http.client.HTTPResponse(client) as answer:
            answer.begin()
            assert (answer.status, answer.headers["Connection"]) == (408, "close")
            assert json.load(answer)["code"] == "BODY_TIMEOUT"

    assert daemon.status()["journal"]["pending"] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has more than one loopback address")
def test_a_client_on_another_host_keeps_to_one_lane_and_gets_the_429(start_here, monkeypatch):
    daemon = start_here(supervisor={"holdMs": 0})
    daemon.wait_until_delivered()

    with monkeypatch.context() as patch:
        patch.setattr(server, "is_loopback", lambda address: False)
        for created in range(400):
            if (answer := daemon.http.post(TRIPLES, triple(created))).status != 201:
                break

    assert (answer.status, answer.json["code"], answer.headers[FALLBACK]) == (429, "RATE_LIMIT_EXCEEDED", None)
    assert created >= 90
    assert len({request["source"] for request in daemon.received(TRIPLES, "POST")}) == 1
    assert daemon.status()["journal"]["pending"] == 0
    assert daemon.http.post(TRIPLES, triple("local")).status == 201
    assert stored_triples(daemon.http) == sorted(["local", *map(str, range(created))])
