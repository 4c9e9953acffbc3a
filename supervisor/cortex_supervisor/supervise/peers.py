"""Cortex drops a peer that is given by name, without a word, so names are resolved before each spawn."""

import asyncio
import socket

import structlog

from cortex_supervisor.settings.current import Current

log = structlog.get_logger()

LOOK_UP_SECONDS = 2.0


async def resolve_peers(current: Current) -> None:
    """A name that cannot be resolved now keeps the address that it last had."""

    async def resolve(peer: str) -> None:
        host, _, port = peer.rpartition(":")
        try:
            async with asyncio.timeout(LOOK_UP_SECONDS):
                # Cortex's gossip socket is IPv4.
                found = await asyncio.get_running_loop().getaddrinfo(host, None, family=socket.AF_INET)
        except (OSError, UnicodeError) as error:
            log.warning("cannot resolve a peer; `restart` tries again", peer=peer, error=str(error) or "no answer")
        else:
            current.peer_addresses[peer] = f"{found[0][4][0]}:{port}"

    if (p2p := current.settings.cortex.p2p).enabled:
        await asyncio.gather(*(resolve(peer) for peer in p2p.manual_peers if not peer.startswith("[")))
