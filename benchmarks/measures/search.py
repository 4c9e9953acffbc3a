"""Search in a large store, and what its index costs those who write."""

import json
import statistics
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psutil

from benchmarks import BenchError, load, upstreams
from benchmarks.bystander import bystander
from benchmarks.client import TRIPLES, Client, triple
from benchmarks.daemon import started
from benchmarks.measure import OURS, RATE, Figures, Measure, Target, figure, ratio
from benchmarks.measures import memories
from benchmarks.processes import MIB, resident_mib, scratch, timed, wait_for
from benchmarks.prose import Prose

_LARGE, _WITHOUT = "300,000 triples and 50,000 memories", "with no index"
_WORDS, _QUESTION, _BYSTANDER = "1 to 3 words, ms", "a question, ms", "bystander's slowest, ms"
_BATCH, _QUERIES, _QUESTIONS = 5000, 150, 50
_WITHOUT_SEARCH = Path(__file__).parents[1] / "without_search.py"


def _target(words: str) -> str:
    return f"/_supervisor/search?{urlencode({'q': words})}"


def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def fill(home: Path, prose: Prose, triples: int, remembered: list[dict[str, Any]]) -> None:
    """Leaves an archive and no index, as an upgrade finds them."""
    memories.seed(home / "data", remembered)
    with started(home, "cortex", script=_WITHOUT_SEARCH) as ours, Client(ours.port) as client:
        ours.wait_for_archive()
        client.real(TRIPLES, triple("seed:1"))
        for first in range(0, triples, _BATCH):
            batch = [prose.triple(number) for number in range(first, min(triples, first + _BATCH))]
            client.real(f"{TRIPLES}/batch", {"triples": batch})
        wait_for(lambda: ours.status()["archive"]["triples"] > 0.99 * triples, "the archive to take the triples")
        wait_for(lambda: not ours.status()["journal"]["unsaved"], "Cortex to save the triples")


def _search(_: str, quick: bool) -> Figures:
    prose, scale = Prose(seed=1), 100 if quick else 1
    remembered = [prose.memory() for _ in range(50_000 // scale)]
    with scratch() as home:
        fill(home, prose, 300_000 // scale, remembered)
        with started(home, "cortex") as ours, Client(ours.port) as client:

            def is_built() -> bool:
                return bool(json.loads(client.real(_target("unheard")).body)["complete"])

            client.wait_for_cortex(f"{TRIPLES}?subject=seed:1")
            with bystander(ours.port) as waits:
                before, resident = _cpu_seconds(ours.pid), resident_mib(ours.pid)
                built = timed(lambda: wait_for(is_built, "the index", 600))
                busy = _cpu_seconds(ours.pid) - before
                words = [client.real(_target(" ".join(prose.words(1 + n % 3)))).ms for n in range(_QUERIES)]
                asked = [(each, client.real(_target(prose.question_about(each)))) for each in remembered[:_QUESTIONS]]
            first = sum(json.loads(reply.body)["results"][0].get("data") == each["data"] for each, reply in asked)
            if first < _QUESTIONS // 2:
                raise BenchError(f"only {first} of {_QUESTIONS} questions found their memory first")
            return {
                _WORDS: statistics.median(words),
                "their slowest, ms": max(words),
                _QUESTION: statistics.median(reply.ms for _, reply in asked),
                "answer first, %": 100 * first / _QUESTIONS,
                "building, s": built,
                "its CPU, s": busy,
                "bystander's 99th percentile, ms": waits.p99,
                _BYSTANDER: waits.slowest,
                "index, MiB": sum(file.stat().st_size for file in home.glob("data/supervisor/search.*")) / MIB,
                "daemon's growth, MiB": resident_mib(ours.pid) - resident,
            }


def _creates(name: str, quick: bool) -> Figures:
    with scratch() as home:
        upstreams.fill(home / "data", upstreams.SMALL_STORE)
        with started(home, "cortex", script=None if name == OURS else _WITHOUT_SEARCH) as ours:
            ours.wait_for_archive()
            before = _cpu_seconds(ours.pid)
            tally = load.for_count(ours.port, "create", 500 if quick else 30_000)
            return tally.figures | {"daemon's CPU for each, µs": 1e6 * (_cpu_seconds(ours.pid) - before) / tally.real}


MEASURES = [
    Measure(
        "search",
        "Search, while another client reads",
        [_LARGE],
        _search,
        ["cortex"],
        [
            Target("A search for one to three words, at 350,000 entries", figure(_LARGE, _WORDS), "under", 50, "ms"),
            Target("A search for a whole question", figure(_LARGE, _QUESTION), "under", 500, "ms"),
            Target("Another client's slowest read meanwhile", figure(_LARGE, _BYSTANDER), "under", 500, "ms"),
        ],
        rounds=1,
    ),
    Measure(
        "search-creates",
        "Triple creates with and without the search index, 32 connections",
        [OURS, _WITHOUT],
        _creates,
        ["cortex", "wrk"],
        [
            Target(
                "Creates a second, against those with no search index", ratio(RATE, _WITHOUT), "at least", 0.9, "times"
            )
        ],
        rounds=11,  # The difference is smaller than that between two rounds.
    ),
]
