"""`cortex-supervisor mcp` beside MCP's reference memory server."""

import json
import random
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from benchmarks import BenchError, peers
from benchmarks.daemon import daemon
from benchmarks.mcp_client import McpClient
from benchmarks.measure import LOST, OURS, Figures, Measure, Target, figure, ratio
from benchmarks.processes import environment, scratch, timed, wait_for

_REFERENCE = "server-memory"
_SMALL, _LARGE = 1000, 50_000
_WRITES_EACH, _CALLS = 200, 30
_TOPICS = ("billing", "the staging database", "onboarding", "the release train", "search latency", "the tea budget")


def _entity(number: int) -> dict[str, Any]:
    observations = [
        f"Joined in {2000 + number % 25} and works on {_TOPICS[number % len(_TOPICS)]}",
        f"Owns the ticket T{number * 7919 % 1_000_003:07}",
        "Prefers short written updates to meetings",
    ]
    return {"name": f"Person {number:06}", "entityType": "person", "observations": observations}


def _memory_file(size: int) -> str:
    entities = [{"type": "entity", **_entity(number)} for number in range(size)]
    relations = [
        {"type": "relation", "from": each["name"], "to": entities[at // 10]["name"], "relationType": "reports_to"}
        for at, each in enumerate(entities)
    ]
    return "\n".join(map(json.dumps, [*entities, *relations]))


@contextmanager
def _memory(name: str, size: int) -> Iterator[Callable[[], McpClient]]:
    """Gives a way to start one more client, each with a server process of its own."""
    with scratch() as folder:
        file = folder / "memory.jsonl"
        file.write_text(_memory_file(size))
        if name == _REFERENCE:
            yield partial(McpClient, [peers.find(name)], environment(folder) | {"MEMORY_FILE_PATH": str(file)})
            return
        with daemon("cortex") as ours:
            ours.run("import", file, "--yes")
            yield partial(McpClient, ours.command("mcp"), environment(ours.home))


def _lost(name: str, writes: int) -> int:
    def write(client: McpClient, numbers: range) -> None:
        for number in numbers:
            client.call("create_entities", entities=[_entity(number)])

    with _memory(name, 0) as connect, connect() as one, connect() as other, ThreadPoolExecutor() as threads:
        list(threads.map(write, (one, other), (range(writes), range(writes, 2 * writes))))
        found = (one.call("open_nodes", names=[_entity(number)["name"]]) for number in range(2 * writes))
        return sum(result["entities"] != [_entity(number)] for number, result in enumerate(found))


def _times(name: str, size: int, label: int, calls: int) -> Figures:
    with _memory(name, size) as connect, connect() as client:

        def write(number: int) -> None:
            if not client.call("create_entities", entities=[_entity(size + number)])["entities"]:
                raise BenchError(f"{name} did not store an entity")

        def search(number: int) -> None:
            wanted = _entity(number)
            if client.call("search_nodes", query=wanted["observations"][1].split()[-1])["entities"] != [wanted]:
                raise BenchError(f"{name} did not find {wanted['name']} alone")

        def search_broadly(number: int) -> None:
            if not client.call("search_nodes", query=_TOPICS[number % len(_TOPICS)])["entities"]:
                raise BenchError(f"{name} found nobody for a topic")

        wait_for(lambda: "incomplete" not in client.call("search_nodes", query="nothing"), "the index", 600)
        numbers = random.Random(1).sample(range(size), calls)
        works = {"write": write, "search": search, "broad search": search_broadly}
        return {
            _heading(what, label): 1000 * statistics.median(timed(partial(work, number)) for number in numbers)
            for what, work in works.items()
        }


def _heading(what: str, size: int) -> str:
    return f"{what} at {size:,}, ms"


def _side_by_side(name: str, quick: bool) -> Figures:
    figures: Figures = {LOST: _lost(name, _WRITES_EACH // (10 if quick else 1))}
    for size in (_SMALL, _LARGE):
        figures |= _times(name, size // (100 if quick else 1), size, 3 if quick else _CALLS)
    return figures


MEASURES = [
    Measure(
        "mcp",
        "MCP memory, by entities stored",
        [OURS, _REFERENCE],
        _side_by_side,
        ["cortex", _REFERENCE],
        [
            Target(f"MCP writes lost, of {2 * _WRITES_EACH} from two clients", figure(OURS, LOST), "at most", 0),
            *(
                Target(
                    f"Speed of an MCP {what} at {_LARGE:,} entities, against the reference server",
                    ratio(_heading(what, _LARGE), OURS, _REFERENCE),
                    "at least",
                    10,
                    "times",
                )
                for what in ("write", "search")
            ),
        ],
        rounds=1,
    )
]
