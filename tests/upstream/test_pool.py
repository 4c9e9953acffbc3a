"""The pool and an attempt, against a server that sends the bytes that it is told to."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import lookup
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.upstream.attempt import Outcome, attempt
from cortex_supervisor.upstream.connection import TimedOut
from cortex_supervisor.upstream.pool import Pool
from cortex_supervisor.waiting import Hold

REQUEST = Request("GET", "/", b"host: localhost\r\n")


def reply(body, status=200):
    return b"HTTP/1.1 %d OK\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


@pytest.fixture
async def peer(tmp_path):
    """Each request gets the next of `replies`, as soon as there is one."""
    state = SimpleNamespace(replies=asyncio.Queue(), asked=asyncio.Event(), handlers=[])

    async def serve(reader, writer):
        state.handlers.append(asyncio.current_task())
        try:
            while await reader.read(4096):
                state.asked.set()
                writer.write(await state.replies.get())
        except (ConnectionError, asyncio.CancelledError):
            pass
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        settings = Settings.layered([{"supervisor": {"limits": {"answerBytes": 100}}}])
        state.pool = Pool(Current(settings, tmp_path), *server.sockets[0].getsockname())
        yield state
        state.pool.close()
        for handler in state.handlers:
            handler.cancel()
        await asyncio.gather(*state.handlers)


async def ask(peer, raw):
    peer.replies.put_nowait(raw)
    return (await peer.pool.send(REQUEST, 20, None)).body


async def test_a_connection_is_used_again(peer):
    assert [await ask(peer, reply(body)) for body in (b"one", b"two")] == [b"one", b"two"]
    assert len(peer.handlers) == 1


@pytest.mark.parametrize("more", [reply(b"stray"), reply(b"stray")[:-3], b"HTTP/1.1 2", b"junk"])
async def test_bytes_that_follow_an_answer_never_reach_the_next_request(peer, more):
    assert [await ask(peer, raw) for raw in (reply(b"one") + more, reply(b"two"))] == [b"one", b"two"]
    assert len(peer.handlers) == 2


async def test_a_transport_that_is_closing_is_not_used(peer):
    await ask(peer, reply(b"one"))
    (connection,) = peer.pool._connections
    connection._transport.close()
    assert await ask(peer, reply(b"two")) == b"two"


async def test_a_write_whose_sender_is_cancelled_stays_in_flight(peer):
    late = []
    sending = asyncio.create_task(peer.pool.send(REQUEST, 20, None, on_late=late.append))
    await peer.asked.wait()
    sending.cancel()
    await asyncio.wait([sending])
    assert (len(late), peer.pool.attempts_under_way) == (1, 1)
    peer.replies.put_nowait(reply(b"at last"))
    assert (await late[0]).body == b"at last"


async def test_the_end_of_a_late_write_wakes_whoever_waits_for_quiet(peer):
    with pytest.raises(TimedOut):
        await peer.pool.send(REQUEST, 0.05, None, on_late=lambda late: None)
    assert peer.pool.attempts_under_way == 1
    peer.replies.put_nowait(reply(b""))
    await asyncio.wait_for(peer.pool.watch.until(lambda: not peer.pool.attempts_under_way), 20)


@pytest.mark.parametrize(
    ("raw", "outcome", "status", "counted"),
    [
        (reply(b"", 404), Outcome.ANSWERED, 404, "answered"),
        (reply(b"", 500), Outcome.FAULT, 500, "fault"),
        (reply(b"x" * 101, 201), Outcome.TOO_LARGE, 201, "answered"),
        (b"junk", Outcome.CONNECTION, None, "connection"),
    ],
)
async def test_an_attempt_names_and_counts_its_outcome(peer, raw, outcome, status, counted):
    counts = Counter()
    peer.replies.put_nowait(raw)
    result = await attempt(peer.pool, lookup("GET", "/"), peer.pool.send(REQUEST, 20, Hold(1)), counts)
    assert (result.outcome, result.answer and result.answer.status, counts) == (outcome, status, {counted: 1})


@pytest.mark.parametrize(("fault", "died"), [(None, False), ("it was killed", True)])
async def test_a_planned_stop_is_no_death(peer, fault, died):
    trying = asyncio.create_task(attempt(peer.pool, lookup("GET", "/"), peer.pool.send(REQUEST, 20, None), Counter()))
    await peer.asked.wait()
    peer.pool.close(fault)
    assert ((await trying).outcome, (await trying).died) == (Outcome.CUT_OFF, died)
