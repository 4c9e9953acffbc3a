"""Asking Cortex what it holds."""

from typing import NamedTuple

from cortex_supervisor.cortex.connection import Cut
from cortex_supervisor.cortex.link import Link


class Listed(NamedTuple):
    created_at: int
    id: str
    entry_type: str
    data: object


class Census(NamedTuple):
    triples: int
    memories: int
    proofs: int | None
    """None for a version that does not store them."""


async def list_memories(link: Link) -> list[Listed]:
    """Oldest first."""
    entries = (await link.ask("POST", "memory/recall", {})).json()
    try:
        if isinstance(entries, list):
            listed = [Listed(int(each["created_at"]), each["id"], each["entry_type"], each["data"]) for each in entries]
            return sorted(listed, key=lambda memory: memory.created_at)
    except (KeyError, TypeError, ValueError):
        pass
    raise Cut("its list of memories is not of the form that we know")


async def take_census(link: Link, *, with_proofs: bool) -> Census:
    stats = (await link.ask("GET", "stats")).json()
    proofs = (await link.ask("GET", "proofs/stats")).fields() if with_proofs else {}
    memories = await list_memories(link)
    try:
        return Census(
            int(stats["graph"]["triple_count"]), len(memories), int(proofs["total_proofs"]) if with_proofs else None
        )
    except (KeyError, TypeError, ValueError):
        raise Cut("its statistics are not of the form that we know") from None


async def shortfall(link: Link, before: Census) -> str:
    """In words, what there is less of than before; empty if nothing."""
    counts = zip(Census._fields, await take_census(link, with_proofs=before.proofs is not None), before, strict=True)
    return ", ".join(f"{now:,} {what} instead of {then:,}" for what, now, then in counts if (now or 0) < (then or 0))
