"""What a client may put on one connection."""

import asyncio
import io
import random
import socket
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.proxy import connection
from tests.proxy.wire import arrivals, chunked, exchange, head, read, send


class Unclosed(io.BytesIO):
    def close(self):
        pass


def all_answers(client):
    """Until the daemon closes the connection."""
    with client.makefile("rb") as stream:
        received = Unclosed(stream.read())
    answers, same_stream = [], SimpleNamespace(makefile=lambda mode: received)
    while received.tell() < len(received.getvalue()):
        answers.append(read(same_stream))
    return answers


@pytest.mark.parametrize("longest_piece", [3, 100, 10**6])
def test_requests_sent_back_to_back_arrive_in_order_however_they_are_cut(daemon, name, longest_piece):
    bodies = [b"%d" % number * number for number in range(1, 41)]
    sized = [head(f"POST /{name}", f"Content-Length: {len(body)}") + body for body in bodies[:20]]
    in_chunks = [
        head(f"POST /{name}", "Transfer-Encoding: chunked") + chunked(body[:5], body[5:]) for body in bodies[20:]
    ]
    stream, cuts = (
        io.BytesIO(b"".join([*sized, *in_chunks, head("GET /health", "Connection: close")])),
        random.Random(1),
    )
    with send(daemon) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while piece := stream.read(cuts.randint(1, longest_piece)):
            client.sendall(piece)
        assert [each.status for each in all_answers(client)] == [404] * 40 + [200]
    assert [each["body"] for each in arrivals(daemon, name)] == bodies


def test_nonsense_ends_a_connection_after_the_requests_before_it_and_is_not_quoted(daemon, name):
    with send(
        daemon, head("GET /health") + head(f"GET /{name}", "Authorization \0secret") + head(f"GET /{name}")
    ) as client:
        first, second = all_answers(client)
    assert (first.status, second.status, second.json["code"]) == (200, 400, "INVALID_INPUT")
    assert b"secret" not in second.body
    assert arrivals(daemon, name) == []


@pytest.mark.parametrize(
    ("framing", "body"), [("Content-Length: 4", b"body"), ("Transfer-Encoding: chunked", chunked(b"body"))]
)
def test_an_offer_of_http_2_is_declined_and_the_body_is_kept(daemon, name, framing, body):
    offer = head(f"POST /{name}", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA", framing)
    with send(daemon, offer + body + head("GET /health", "Connection: close")) as client:
        assert [each.status for each in all_answers(client)] == [404, 200]
    [arrived] = arrivals(daemon, name)
    assert arrived["body"] == b"body"
    assert "h2c" not in str(arrived["headers"])


@pytest.mark.parametrize("line", ["CONNECT localhost:1", "CONNECT /", "OPTIONS *", "BREW /"])
def test_what_is_no_request_for_a_path_is_refused(daemon, line):
    with send(daemon, head(line)) as client:
        assert 400 <= read(client).status < 500


def test_a_whole_url_as_the_target_means_its_path(daemon, name):
    assert exchange(daemon, head(f"GET http://localhost:1/{name}?a=%2f")).status == 404
    assert [each["target"] for each in arrivals(daemon, name)] == [f"/{name}?a=%2f"]


def test_a_length_may_begin_with_any_number_of_zeros(daemon, name):
    assert exchange(daemon, head(f"POST /{name}", f"Content-Length: {4:05000}") + b"body").status == 404
    assert [each["body"] for each in arrivals(daemon, name)] == [b"body"]


def test_a_trailer_is_no_header(daemon, name):
    request = head(f"POST /{name}", "Transfer-Encoding: chunked") + b"1\r\nx\r\n0\r\nX-Late: 1\r\n\r\n"
    assert exchange(daemon, request).status == 404
    [arrived] = arrivals(daemon, name)
    assert arrived["body"] == b"x"
    assert "x-late" not in str(arrived["headers"]).lower()


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET / HTTP/1.1\r\nX-Long: ", head("POST /", "Transfer-Encoding: chunked") + b"0\r\nX-Late: "],
    ids=["target", "header", "trailer"],
)
def test_a_line_that_never_ends_is_refused_without_waiting_for_its_end(daemon, start):
    assert exchange(daemon, start + b"x" * 200_000).status == 431


@pytest.mark.parametrize("sent", [b"", b"GET /hea", head("GET /health")])
def test_a_connection_with_no_request_under_way_is_closed_in_time(start_here, monkeypatch, sent):
    daemon = start_here(False)
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.2)
    with send(daemon, sent) as client, suppress(ConnectionResetError):
        assert len(all_answers(client)) == sent.count(b"\r\n\r\n")


@pytest.mark.parametrize(
    ("line", "headers"), [("CONNECT", []), ("POST", ["Connection: Upgrade", "Upgrade:", "Upgrade: h2c"])]
)
def test_a_refused_change_of_protocol_does_not_reach_cortex_without_its_body(daemon, name, line, headers):
    assert exchange(daemon, head(f"{line} /{name}", *headers, "Content-Length: 4") + b"body").status == 400
    assert arrivals(daemon, name) == []


async def serve(handle, sent):
    """A connection whose client has sent all of this before any is read."""
    ours, client = socket.socketpair()
    client.sendall(sent)
    lost = asyncio.Event()
    made = connection.ClientConnection(handle, lambda _: lost.set())
    await asyncio.get_running_loop().connect_accepted_socket(lambda: made, ours)
    return made, client, lost


@pytest.mark.parametrize("size", [10, 50_000])
async def test_a_client_is_seen_to_leave_while_its_request_is_held(size):
    async def hold(made, incoming):
        await made.read_body(incoming, size)
        client.close()
        await lost.wait()

    made, client, lost = await serve(hold, head("POST /", f"Content-Length: {size}") + b"x" * size)
    await asyncio.wait_for(made.task, 20)


async def test_requests_sent_back_to_back_take_turns_with_other_clients():
    order = []

    async def answer(made, incoming):
        order.append(incoming.target)
        await made.send(Answer(204), incoming, incoming.keep_alive)

    def three(target):
        return head(f"GET {target}") * 2 + head(f"GET {target}", "Connection: close")

    served = await asyncio.gather(serve(answer, three("/a")), serve(answer, three("/b")))
    for made, client, _ in served:
        with client:
            await made.task
    assert sorted(order[:2]) == ["/a", "/b"]


async def test_a_stop_does_not_wait_for_an_idle_client_to_confirm_the_close():
    made, transport = connection.ClientConnection(None, None), Mock(**{"is_closing.return_value": False})
    made.connection_made(transport)
    await asyncio.sleep(0)
    transport.is_closing.return_value = True
    made.close_if_idle()
    await asyncio.wait_for(made.task, 20)
