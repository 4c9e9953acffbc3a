from contextlib import ExitStack

import pytest

from tests.proxy.wire import arrivals, chunked, exchange, head, read, send, wait_for_arrivals
from tests.support.api import TRIPLES
from tests.support.net import wait_until

MIB = 1024 * 1024


@pytest.mark.parametrize("expectation", [[], ["Expect: 100-continue"]])
def test_a_body_above_one_mib_gets_413_before_it_is_sent(daemon, name, expectation):
    with send(daemon, head(f"POST {TRIPLES}?{name}", f"Content-Length: {MIB + 1}", *expectation)) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert arrivals(daemon, name) == []


def test_one_mib_passes_and_a_byte_more_does_not_whatever_the_framing(daemon, name):
    too_large = [
        daemon.http.post(f"/{name}", body=bytes(MIB + 1)),
        exchange(daemon, head(f"POST /{name}", "Transfer-Encoding: chunked") + chunked(bytes(MIB), b"x")),
    ]
    assert [(answer.status, answer.json["code"]) for answer in too_large] == [(413, "PAYLOAD_TOO_LARGE")] * 2
    assert daemon.http.post(f"/{name}", body=bytes(MIB)).status == 404
    assert [len(each["body"]) for each in arrivals(daemon, name)] == [MIB]
    daemon.restart()  # Or every later look at the stand-in's requests would carry that body.


def test_a_client_that_expects_100_continue_is_told_to_go_on(daemon, name):
    with send(daemon, head(f"POST /{name}", "Content-Length: 4", "Expect: 100-continue")) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"body")
        assert read(connection).status == 404
    assert [each["body"] for each in arrivals(daemon, name)] == [b"body"]


def test_a_client_of_http_1_0_is_never_told_to_go_on(daemon, name):
    request = head(f"POST /{name}", "Content-Length: 4", "Expect: 100-continue").replace(b"HTTP/1.1", b"HTTP/1.0")
    with send(daemon, request) as connection:
        assert daemon.http.get("/health").status == 200  # By now the daemon has read that head.
        connection.sendall(b"body")
        assert connection.recv(12) == b"HTTP/1.1 404"


@pytest.mark.parametrize(
    "headers",
    [
        pytest.param([f"X-{number}: 1" for number in range(101)], id="too many"),
        pytest.param(["X-Long: " + "x" * 17_000], id="one too long"),
        pytest.param([f"X-{number}: {'x' * 14_000}" for number in range(5)], id="too long together"),
        pytest.param(["Content-Length: 1", "Transfer-Encoding: chunked"], id="two framings"),
    ],
)
def test_headers_past_a_limit_are_refused(daemon, name, headers):
    assert exchange(daemon, head(f"GET /{name}", *headers)).status in (400, 431)
    assert arrivals(daemon, name) == []


def test_half_a_body_is_never_forwarded(daemon, name):
    send(daemon, head(f"POST /{name}", "Content-Length: 10") + b"half").close()
    assert daemon.http.get(TRIPLES).status == 200
    assert arrivals(daemon, name) == []


def test_an_answer_past_the_limit_becomes_502_and_is_not_asked_for_again(daemon, name):
    daemon.tune(limits={"answerBytes": 50_000})
    daemon.fault(
        {"path": "/fits", "status": 200, "body": "x" * 50_000},
        {"path": "/body", "status": 200, "body": "x" * 50_001},
        {"path": "/head", "status": 200, "headers": {"X-Long": "x" * 70_000}},
    )
    assert len(daemon.http.get("/fits").body) == 50_000
    answers = [daemon.http.get(f"/{part}/{name}") for part in ("body", "head")]
    assert [(answer.status, answer.json["code"]) for answer in answers] == [(502, "ANSWER_TOO_LARGE")] * 2
    assert len(arrivals(daemon, name)) == 2


def test_a_connection_past_the_limit_gets_503_until_another_closes(daemon):
    daemon.tune(limits={"connections": 8})
    with ExitStack() as open_ones:

        def connect():
            return read(open_ones.enter_context(send(daemon, head("GET /health"))))

        for _ in range(8):  # The reload's own connection may count for a moment longer.
            wait_until(lambda: connect().status == 200)
        refused = connect()
        assert (refused.status, refused.json["code"]) == (503, "TOO_MANY_CONNECTIONS")
        assert refused.headers["Date"]
    wait_until(lambda: daemon.http.get("/health").status == 200)


@pytest.mark.parametrize(("limits", "size"), [({"heldRequests": 2}, 1), ({"heldBytes": MIB}, 400_000)])
def test_a_request_past_what_may_be_held_gets_503_while_status_still_answers(daemon, name, clients, limits, size):
    def post():
        return daemon.http.post(f"/held/{name}", body=bytes(size))

    daemon.tune(limits=limits)
    daemon.fault({"path": "/held", "gate": "held", "status": 200})
    held = [clients.submit(post) for _ in range(2)]
    wait_for_arrivals(daemon, name, 2)
    refused, status = post(), daemon.status()
    daemon.open_gate("held")
    assert (refused.status, refused.json["code"], refused.headers["Retry-After"]) == (503, "TOO_MANY_REQUESTS", "1")
    assert status["cortex"]["state"] == "running"
    assert [each.result().status for each in held] + [post().status] == [200] * 3


def test_a_small_chunked_body_is_held_at_its_real_size(daemon, name):
    daemon.tune(limits={"heldBytes": MIB})
    daemon.fault({"path": "/held", "gate": "held", "status": 200})
    with send(daemon, head(f"POST /held/{name}", "Transfer-Encoding: chunked") + chunked(b"small")) as connection:
        wait_for_arrivals(daemon, name)
        another = daemon.http.post("/another", body=b"small")
        daemon.open_gate("held")
        assert (read(connection).status, another.status) == (200, 404)
