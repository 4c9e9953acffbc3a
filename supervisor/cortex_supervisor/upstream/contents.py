"""Asking Cortex what it holds."""

from datetime import datetime
from typing import NamedTuple

from cortex_supervisor.upstream.connection import Cut
from cortex_supervisor.upstream.pool import Pool


class Listed(NamedTuple):
    created_at: int
    id: str
    entry_type: str
    data: object


class ListedProof(NamedTuple):
    id: str
    created_at: float


class Census(NamedTuple):
    triples: int
    memories: int
    proofs: int | None
    """None for a version that does not store them."""


async def list_memories(pool: Pool) -> list[Listed]:
    """Oldest first."""
    entries = (await pool.ask("POST", "memory/recall", {})).json()
    try:
        if isinstance(entries, list):
            listed = [Listed(int(each["created_at"]), each["id"], each["entry_type"], each["data"]) for each in entries]
            return sorted(listed, key=lambda memory: memory.created_at)
    except (KeyError, TypeError, ValueError):
        pass
    raise Cut("its list of memories is not of the form that we know")


async def list_proofs(pool: Pool) -> list[ListedProof]:
    """Cortex lists no more than 1,000."""
    try:
        proofs = (await pool.ask("GET", "proofs?limit=1000")).fields()["proofs"]
        return [ListedProof(each["id"], datetime.fromisoformat(each["created_at"]).timestamp()) for each in proofs]
    except (KeyError, TypeError, ValueError):
        raise Cut("its list of proofs is not of the form that we know") from None


async def find_proof(pool: Pool, proof_id: str) -> bool:
    return (await pool.ask("GET", f"proofs/{proof_id}", or_missing=True)).ok


async def take_census(pool: Pool, *, with_proofs: bool) -> Census:
    stats = (await pool.ask("GET", "stats")).json()
    proofs = (await pool.ask("GET", "proofs/stats")).fields() if with_proofs else {}
    memories = await list_memories(pool)
    try:
        return Census(
            int(stats["graph"]["triple_count"]), len(memories), int(proofs["total_proofs"]) if with_proofs else None
        )
    except (KeyError, TypeError, ValueError):
        raise Cut("its statistics are not of the form that we know") from None


async def shortfall(pool: Pool, before: Census) -> str:
    """In words, what there is less of than before; empty if nothing."""
    counts = zip(Census._fields, await take_census(pool, with_proofs=before.proofs is not None), before, strict=True)
    return ", ".join(f"{now:,} {what} instead of {then:,}" for what, now, then in counts if (now or 0) < (then or 0))
