"""Our own requests about the graph and its history."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from cortex_supervisor.cortex.messages import BODY_LIMIT
from cortex_supervisor.cortex.triples import Triple, bare
from cortex_supervisor.upstream.connection import Cut, Failure
from cortex_supervisor.upstream.pool import Pool

Page = dict[str, Mapping[str, Any]]
"""Some triples as Cortex lists them, by id."""

PAGE_BYTES = 32 * 1024 * 1024
"""Each page costs Cortex a pass over the whole graph, so they are large."""
_PARSED_AT_ONCE = 1024 * 1024
PATIENCE = 120.0
_FIRST_PAGE, _MOST_IN_A_PAGE = 2000, 150_000
_AT_ONCE = 8
_WHOLE_HISTORY = 1_000_000


async def read_tips(pool: Pool, timeout: float | None = None) -> list[str]:
    """Empty for a version that keeps no history."""
    tips = (await pool.ask("GET", "dag/tips", timeout=timeout, or_missing=True)).fields().get("tips")
    return sorted(map(str, tips)) if isinstance(tips, list) else []


async def find_action(pool: Pool, action: str) -> Mapping[str, Any] | None:
    answer = await pool.ask("GET", f"dag/action/{action}", or_missing=True)
    return answer.fields() if answer.ok else None


def time_of(action: Mapping[str, Any]) -> float:
    try:
        return datetime.fromisoformat(action["timestamp"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return 0.0


async def was_deleted(pool: Pool, triple_id: str, since: float) -> bool:
    """Cortex applies the limit before it sorts, and its history leaves out the creates of a triple with a node."""
    path = f"dag/history?triple_id={triple_id}&limit={_WHOLE_HISTORY}"
    match (await pool.ask("GET", path, timeout=PATIENCE, or_missing=True)).json():
        case [{"payload_type": "triple:delete"} as latest, *_]:
            return time_of(latest) > since
    return False


async def has_triple(pool: Pool, triple_id: str) -> bool:
    return (await pool.ask("GET", f"triples/{triple_id}", or_missing=True)).ok


async def delete_triple(pool: Pool, triple_id: str) -> bool:
    return (await pool.ask("DELETE", f"triples/{triple_id}", timeout=PATIENCE, or_missing=True)).ok


async def select(ids: Iterable[str], ask: Callable[[str], Awaitable[bool]]) -> set[str]:
    """The ids for which Cortex says yes, asked a few at a time."""
    remaining, chosen, failures = iter(ids), set[str](), list[Failure]()

    async def work() -> None:
        try:
            chosen.update([each for each in remaining if not failures and await ask(each)])
        except Failure as failure:
            failures.append(failure)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    if failures:
        raise failures[0]
    return chosen


async def count_triples(pool: Pool) -> int:
    match (await pool.ask("GET", "stats", timeout=PATIENCE)).json():
        case {"graph": {"triple_count": int(count)}}:
            return count
    raise Cut("its statistics are not of the form that we know")


async def list_triples(pool: Pool) -> AsyncIterator[Page]:
    """Every triple that is there throughout, at least once.

    The listing is sorted by id and paged by offset, so a delete shifts later pages. Each page must therefore begin at
    or before the last id of the one before.
    """
    offset, size, overlap, last = 0, _FIRST_PAGE, 16, ""
    while True:
        start = max(0, offset - overlap)
        limit = size + offset - start
        body = (await pool.ask("GET", f"triples?limit={limit}&offset={start}", timeout=PATIENCE)).body
        parts, listed, page_bytes = _in_parts(body), 0, len(body)
        del body
        part = await asyncio.to_thread(next, parts, Page())
        if start and min(part, default="~") > last:
            overlap *= 8
            continue
        while part:
            yield part
            listed, last = listed + len(part), max(part)
            part = await asyncio.to_thread(next, parts, Page())
        if listed < limit:
            return
        offset, size = start + listed, max(1, min(_MOST_IN_A_PAGE, PAGE_BYTES * listed // page_bytes))


def _in_parts(body: bytes) -> Iterator[Page]:
    """A triple takes ten times as much memory once it is parsed. A cut that is not between two does not parse."""
    opening, at, cut = b"", 0, 0
    while cut >= 0:
        cut = body.find(b'},{"id":"', max(cut + 1, at + _PARSED_AT_ONCE))
        try:
            document = json.loads(opening + (body[at:] if cut < 0 else body[at : cut + 1] + b"]}"))
            part = {each["id"]: each for each in document["triples"]}
        except (ValueError, RecursionError, KeyError, TypeError):
            if cut < 0:
                raise Cut("its list of triples is not of the form that we know") from None
        else:
            opening, at = b'{"triples":[', cut + 2
            yield part


def as_stored(listed: Mapping[str, Any]) -> tuple[Triple, float]:
    """The triple, and when it was made."""
    value = listed["object"]
    if isinstance(value, dict) and isinstance(value.get("node"), str):
        value = {"node": bare(value["node"])}
    created_at = datetime.fromisoformat(listed["created_at"]).timestamp() if listed.get("created_at") else time.time()
    return Triple(bare(listed["subject"]), bare(listed["predicate"]), value), created_at


async def create_triples(pool: Pool, rows: Sequence[bytes]) -> None:
    """In as few batches as fit, since each costs Cortex two passes over the graph."""
    batches, room = list[list[bytes]](), 0
    for row in rows:
        if len(row) >= room:
            batches.append([])
            room = BODY_LIMIT - len(b'{"triples":[]}')
        batches[-1].append(row)
        room -= len(row) + 1
    for batch in batches:
        path, body = ("triples/batch", b'{"triples":[%b]}' % b",".join(batch)) if batch[1:] else ("triples", batch[0])
        await pool.ask("POST", path, body, timeout=PATIENCE)
