import asyncio
import contextlib
import http.client
import json
import socket
from types import SimpleNamespace

import pytest

from cortex_supervisor.admin import events
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.proxy.connection import ClientConnection
from cortex_supervisor.supervise.phases import Event, Phases
from cortex_supervisor.waiting import cancel
from tests.support import api
from tests.support.net import wait_until


def subscribe(daemon, stack):
    connection = stack.enter_context(
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=30))
    )
    connection.request("GET", "/_supervisor/events")
    return stack.enter_context(connection.getresponse())


def next_event(stream):
    name, data, end = (stream.readline() for _ in range(3))
    assert (name, end) == (b"event: status\n", b"\n")
    return json.loads(data.removeprefix(b"data: "))


def test_a_bounded_number_of_subscribers_get_the_whole_state_until_the_daemon_stops(make_daemon):
    daemon = make_daemon(False).start("absent")
    assert daemon.http.post(api.TRIPLES, api.triple("waiting")).status == 202
    assert daemon.http.request("HEAD", "/_supervisor/events").headers["Content-Type"] == "text/event-stream"
    assert daemon.http.post("/_supervisor/events").status == 405

    with contextlib.ExitStack() as stack:
        streams = [subscribe(daemon, stack) for _ in range(events.MOST_SUBSCRIBERS)]
        event = next_event(streams[0])
        assert event.keys() > daemon.status().keys()
        assert event["traffic"]["requests"] == {"fallback": 1}
        assert event["features"]["graph"] == {"reads": "empty", "writes": "queued"}
        refused = daemon.http.get("/_supervisor/events")
        assert (refused.status, refused.json["code"]) == (503, "TOO_MANY_SUBSCRIBERS")

        streams.pop().close()
        wait_until(lambda: subscribe(daemon, stack).status == 200, what="the place that was left")

        daemon.stop()
        for stream in streams:
            assert stream.read()[-3:] in (b"", b"}\n\n")


@pytest.fixture
async def served(tmp_path):
    """One subscriber, which reads only when the test does."""
    phases = Phases(lambda: 0.0)
    state = SimpleNamespace(phases=phases, made=0, filler="")

    async def describe():
        state.made += 1
        return [phases.phase, state.filler]

    state.events = events.Events(phases, describe)

    async def stream(connection, incoming):
        await state.events.stream(connection.transport, Request(incoming.method, incoming.target))

    accepted = ClientConnection(stream, lambda lost: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        async with await asyncio.get_running_loop().create_server(lambda: accepted, sock=listener):
            state.reader, writer = await asyncio.open_connection(*listener.getsockname())
            state.subscribe = lambda: writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            yield state
            writer.close()
            await cancel(accepted.task)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def test_a_change_of_state_is_sent_without_waiting_for_the_beat(served, monkeypatch):
    monkeypatch.setattr(events, "BEAT_SECONDS", 3600)
    served.subscribe()
    await served.reader.readuntil(b'["starting"')
    served.phases.fire(Event.FAIL)
    await served.reader.readuntil(b'["failed"')
    assert served.made == 2


async def test_a_subscriber_that_does_not_read_costs_one_event_and_is_then_dropped(served, monkeypatch):
    monkeypatch.setattr(events, "BEAT_SECONDS", 0.001)
    monkeypatch.setattr(events, "STALL_SECONDS", 0.2)
    served.filler = "x" * 16_000_000
    served.subscribe()
    await until(lambda: served.made and not served.events.subscribers)
    assert served.made == 1


async def test_a_subscriber_that_does_not_read_does_not_hold_up_a_stop(served, monkeypatch):
    monkeypatch.setattr(events, "BEAT_SECONDS", 3600)
    served.filler = "x" * 16_000_000
    served.subscribe()
    await until(lambda: served.made)
    assert served.events.subscribers == 1
    served.phases.fire(Event.EXIT)
    served.phases.fire(Event.ENDED)
    await until(lambda: not served.events.subscribers)
