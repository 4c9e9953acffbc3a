"""What the dashboard's memory view asks of the daemon, in a large store."""

import json
import subprocess

from benchmarks import BenchError
from benchmarks.bystander import bystander
from benchmarks.client import READ, Client
from benchmarks.daemon import started
from benchmarks.measure import Figures, Measure, Target, figure
from benchmarks.measures.search import fill
from benchmarks.processes import environment, resident_mib, scratch, wait_for
from benchmarks.prose import Prose

_LARGE = "300,000 triples and 50,000 memories"
_LIST, _BYSTANDER = "slowest list, ms", "bystander's slowest, ms"
_PATH = "/_supervisor/memory"
_LISTS = (
    "entries",
    "entries?kind=memory",
    "entries?namespace=seed:",
    "entries?client=benchmark",
    "subject?name=agent:topic:7",
    "history?subject=agent:topic:7",
    "run?client=benchmark&first=1&last=999999",
)


def _view(_: str, quick: bool) -> Figures:
    prose, scale = Prose(seed=1), 100 if quick else 1
    with scratch() as home:
        fill(home, prose, 300_000 // scale, [prose.memory() for _ in range(50_000 // scale)])
        with started(home, "cortex") as ours:
            with Client(ours.port) as client:
                client.wait_for_cortex(READ)
                wait_for(lambda: json.loads(client.real("/_supervisor/search?q=x").body)["complete"], "the index", 600)
            address = subprocess.check_output([*ours.command("dashboard"), "--print"], env=environment(home), text=True)
            with Client(ours.port, 600, key=address.strip().partition("#key=")[2]) as page:
                with bystander(ours.port) as waits:
                    slowest = max(page.real(f"{_PATH}/{route}").ms for route in _LISTS)
                    counts, runs = (page.real(f"{_PATH}/{route}").ms for route in ("counts", "runs"))
                    preview = page.real(f"{_PATH}/preview/undo", {"preview": "all", "client": "benchmark", "first": 1})
                if (total := json.loads(preview.body)["total"]) < 300_000 // scale:
                    raise BenchError(f"the preview has only {total} changes")
            return {
                _LIST: slowest,
                "counts, ms": counts,
                "recent changes, ms": runs,
                "preview of undoing every triple, s": preview.ms / 1000,
                "bystander's 99th percentile, ms": waits.p99,
                _BYSTANDER: waits.slowest,
                "daemon, MiB": resident_mib(ours.pid),
            }


MEASURES = [
    Measure(
        "memory-view",
        "The memory view, while another client reads",
        [_LARGE],
        _view,
        ["cortex"],
        [
            Target("The memory view's slowest list, at 350,000 entries", figure(_LARGE, _LIST), "under", 500, "ms"),
            Target("Another client's slowest read while it is used", figure(_LARGE, _BYSTANDER), "under", 500, "ms"),
        ],
        rounds=1,
    )
]
