"""Asking Cortex which memories and proofs it holds, and how much of everything."""

import asyncio
import json
from collections.abc import Mapping
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

from cortex_supervisor.cortex.memories import Entry, snapshot_entry
from cortex_supervisor.cortex.numbers import as_cortex_prints
from cortex_supervisor.cortex.requests import exact_json
from cortex_supervisor.cortex.routes import PROOF_TYPES
from cortex_supervisor.upstream.connection import Cut
from cortex_supervisor.upstream.graph_requests import PATIENCE, count_triples
from cortex_supervisor.upstream.pool import Pool

MOST_PROOFS_LISTED = 1000


class Listed(NamedTuple):
    created_at: float
    id: str
    entry: Entry
    """A listing shows no embedding."""


class MemoryStats(NamedTuple):
    held: int
    capacity: int
    bytes: int


class ListedProof(NamedTuple):
    id: str
    created_at: float
    described: str


class Census(NamedTuple):
    triples: int
    memories: int
    proofs: int | None
    """None for a version that does not store them."""


async def list_memories(pool: Pool) -> list[Listed]:
    """Oldest first."""
    answer = await pool.ask("POST", "memory/recall", {}, timeout=PATIENCE)

    def read() -> list[Listed]:
        if not isinstance(entries := answer.json(), list):
            raise TypeError
        timed = [(int(each["created_at"]) / 1e6, each) for each in entries]
        listed = [
            Listed(
                at, each["id"], snapshot_entry(each | {"embedding": None, "importance": each["importance"] or 0}, at)
            )
            for at, each in timed
        ]
        return sorted(listed, key=lambda memory: memory.created_at)

    try:
        return await asyncio.to_thread(read)
    except (KeyError, TypeError, ValueError):
        raise Cut("its list of memories is not of the form that we know") from None


async def read_memory_stats(pool: Pool) -> MemoryStats:
    match (await pool.ask("GET", "memory/stats")).json():
        case {"stm_count": int(held), "stm_capacity": int(capacity), "total_memory_bytes": int(size)}:
            return MemoryStats(held, capacity, size)
    raise Cut("its statistics are not of the form that we know")


async def list_proofs(pool: Pool) -> tuple[list[ListedProof], bool]:
    """And whether that is all of them. Cortex has no paging, so past its limit they are asked for kind by kind."""
    if len(proofs := await _list_proofs(pool, "")) < MOST_PROOFS_LISTED:
        return proofs, True
    kinds = product(PROOF_TYPES, ("true", "false"))
    lists = [await _list_proofs(pool, f"&proof_type={kind}&verified={verified}") for kind, verified in kinds]
    return list(set(proofs).union(*lists)), all(len(each) < MOST_PROOFS_LISTED for each in lists)


async def _list_proofs(pool: Pool, filters: str) -> list[ListedProof]:
    try:
        proofs = (await pool.ask("GET", f"proofs?limit={MOST_PROOFS_LISTED}{filters}")).fields()["proofs"]
        return [
            ListedProof(each["id"], datetime.fromisoformat(each["created_at"]).timestamp(), describe_proof(each))
            for each in proofs
        ]
    except (KeyError, TypeError, ValueError):
        raise Cut("its list of proofs is not of the form that we know") from None


def describe_proof(proof: Mapping[str, Any]) -> str:
    """All that a request and a listing both say of it."""
    metadata = (
        {name: part for name, part in given.items() if part} if isinstance(given := proof.get("metadata"), dict) else {}
    )
    size = (
        len(exact_json(proof["proof_data"], as_cortex_prints).encode())
        if "proof_data" in proof
        else proof.get("size_bytes")
    )
    return json.dumps([proof.get("proof_type"), metadata, size], sort_keys=True)


async def has_proof(pool: Pool, proof_id: str) -> bool:
    return (await pool.ask("GET", f"proofs/{proof_id}", or_missing=True)).ok


async def proof_request(pool: Pool, proof_id: str) -> str | None:
    """The body that makes this proof again. Cortex shows the data only of one that is well formed."""
    match (await pool.ask("GET", f"proofs/{proof_id}", or_missing=True)).json():
        case {"proof_type": kind, "metadata": metadata, "replay": {"proof_json": str(data)}}:
            return f'{{"proof_type":{json.dumps(kind)},"metadata":{json.dumps(metadata)},"proof_data":{data}}}'
    return None


async def checkpoint_labels(pool: Pool) -> dict[str, object]:
    try:
        return {each["id"]: each["label"] for each in (await pool.ask("GET", "memory/checkpoints")).json()}
    except (KeyError, TypeError):
        raise Cut("its list of checkpoints is not of the form that we know") from None


async def take_census(pool: Pool, *, with_proofs: bool) -> Census:
    triples, memories = await count_triples(pool), (await read_memory_stats(pool)).held
    proofs = (await pool.ask("GET", "proofs/stats")).fields().get("total_proofs") if with_proofs else None
    if with_proofs and not isinstance(proofs, int):
        raise Cut("its statistics are not of the form that we know")
    return Census(triples, memories, proofs)


async def shortfall(pool: Pool, before: Census) -> str:
    """In words, what there is less of than before; empty if nothing."""
    counts = zip(Census._fields, await take_census(pool, with_proofs=before.proofs is not None), before, strict=True)
    return ", ".join(f"{now:,} {what} instead of {then:,}" for what, now, then in counts if (now or 0) < (then or 0))
