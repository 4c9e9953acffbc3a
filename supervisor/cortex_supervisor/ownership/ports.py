"""Finding out who holds a port."""

import asyncio
from contextlib import suppress
from enum import Enum

import psutil

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.callers import FORBIDDEN_CODE, listens_for_another
from cortex_supervisor.ownership.children import Claim, is_supervised, on_other_data
from cortex_supervisor.ownership.processes import name_of
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Cortex
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.pool import Pool, accepts

_USUAL_PORT = Cortex().port


class Occupant(Enum):
    NOBODY = "nobody"
    CORTEX = "a Cortex"
    CHILD = "the Cortex of another cortex-supervisor"
    OTHER_DATA = "a Cortex with another data folder"
    OTHER_ACCOUNT = "a process of an account that is not in supervisor.accounts"
    SUPERVISOR = "another cortex-supervisor"
    STRANGER = "a server that is not Cortex"
    SILENT = "a process that does not answer"


def reachable(host: str) -> str:
    """An address on which something that listens on `host` can be reached from here."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


async def occupant(current: Current, host: str, port: int) -> Occupant:
    """Only reads are sent, since it may be anybody."""
    host = reachable(host)
    if not await accepts(host, port):
        return Occupant.NOBODY
    health = current.settings.supervisor.health
    pool = Pool(current, host, port)
    try:
        # Cortex has no such route, whereas a server that agrees to everything has.
        ours = await pool.send(pool.anonymous_request("GET", "/_supervisor/status"), health.timeout_ms / 1000, None)
        if ours.fields().get("code") == FORBIDDEN_CODE or (ours.ok and {"cortex", "breakers"} <= ours.fields().keys()):
            return Occupant.SUPERVISOR
        if ours.status not in (404, 429):
            return Occupant.STRANGER
        answer = await pool.send(pool.anonymous_request("GET", health.path), health.timeout_ms / 1000, None)
    except Failure:
        return Occupant.SILENT if await accepts(host, port) else Occupant.NOBODY
    finally:
        pool.close()
    return Occupant.CORTEX if _sounds_like_cortex(answer) else Occupant.STRANGER


async def occupant_for(layout: Layout, claim: Claim, current: Current, host: str, port: int) -> Occupant:
    """As `occupant`, but CORTEX is one that a supervisor of this folder may use."""
    supervisor = current.settings.supervisor
    # Anybody can take a port that is free, and would be sent all that our clients store.
    is_unasked = current.may_move_upstream and port == supervisor.upstream_port
    if is_unasked and listens_for_another("127.0.0.1", port, supervisor.accounts):
        return Occupant.OTHER_ACCOUNT
    found = await occupant(current, host, port)
    if found is not Occupant.CORTEX:
        return found
    if port == current.settings.cortex.port and listens_for_another(reachable(host), port, supervisor.accounts):
        return Occupant.OTHER_ACCOUNT
    others = await asyncio.to_thread(on_other_data, layout, port)
    if claim.is_anothers(port) or any(map(is_supervised, others)):
        return Occupant.CHILD
    # A second profile has not asked for the default port: whatever runs there is the first one's.
    if others and is_unasked and current.settings.cortex.port != _USUAL_PORT:
        return Occupant.OTHER_DATA
    return found


def _sounds_like_cortex(health: Answer) -> bool:
    fields = health.fields()
    if health.status == 429:
        return fields.get("code") == "RATE_LIMIT_EXCEEDED"
    return "status" in fields and ("components" in fields or b"x-ratelimit-limit" in health.headers.lower())


def describe_holder(found: Occupant, port: int) -> str:
    """Names the process too, where the system lets us see it."""
    with suppress(psutil.Error):
        for connection in psutil.net_connections("tcp"):
            listens = connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port
            if listens and connection.pid:
                return f"port {port} is held by {found.value}: {name_of(connection.pid)}"
    return f"port {port} is held by {found.value}"
