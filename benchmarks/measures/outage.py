"""Reading while Cortex is away, and how long it is away."""

import os
import shutil
import time

from benchmarks import BenchError, load, managers, upstreams
from benchmarks.bystander import bystander, has_the_triple
from benchmarks.client import READ, Client, store_triples
from benchmarks.daemon import archived, daemon, started
from benchmarks.managers import PM2
from benchmarks.measure import FAILED, OURS, RATE, Figures, Measure, Table, Target, figure, ratio
from benchmarks.processes import has_ended, scratch, timed, wait_for

_STORES = {"1,000 triples": (1000, 0), "300,000 triples": (300_000, 0), "200,000 triples just written": (1000, 200_000)}
"""How many triples Cortex starts with, and how many more it is given just before the kill."""
_KILLED = {f"{name}, {store}": (name, *counts) for store, counts in _STORES.items() for name in (OURS, PM2)}
_SLOWEST = "slowest right answer, ms"
_ARCHIVE, _CORTEX = "from the archive", "through Cortex"
_WHOLE, _EMPTY, _ALONE = "the daemon, 300,000 triples", "the daemon, no triples", "Cortex alone, 300,000 triples"
_FIRST_ANSWER = "until Cortex's first answer, s"


def _killed(label: str, quick: bool) -> Figures:
    name, stored, written = _KILLED[label]
    scale = 100 if quick else 1
    with managers.stack(name, stored=stored // scale) as stack, Client(stack.port) as client:
        client.wait_for_cortex(READ)
        cortex = stack.cortex()
        store_triples(stack.port, "new", written // scale)
        with bystander(stack.port) as waits:
            time.sleep(0.05)
            cortex.kill()
            away = timed(lambda: wait_for(lambda: has_ended(cortex), "Cortex to end") and client.wait_for_cortex(READ))
            time.sleep(0.5)
    return {_SLOWEST: waits.slowest, "Cortex was away, ms": 1000 * away}


def _reads(name: str, quick: bool) -> Figures:
    with daemon("none" if name == _ARCHIVE else "cortex", upstreams.SMALL_STORE) as ours, Client(ours.port) as client:
        if not has_the_triple(client.send(READ)):
            raise BenchError(f"a read {name} does not find its triple")
        tally = load.for_seconds(ours.port, "read", 1 if quick else 5, real=name == _CORTEX)
    return {RATE: (tally.fallbacks if name == _ARCHIVE else tally.real) / tally.seconds, FAILED: tally.failed}


def _start(name: str, quick: bool) -> Figures:
    with scratch() as home:
        shutil.copytree(archived(0 if name == _EMPTY else 3000 if quick else 300_000), home / "data")
        os.sync()
        began = time.monotonic()
        with (
            upstreams.cortex_on(home / "data") if name == _ALONE else started(home, "cortex") as server,
            Client(server.port) as client,
        ):
            client.wait_for_cortex(READ)
            return {_FIRST_ANSWER: time.monotonic() - began}


def _added_to_a_start(table: Table) -> float:
    whole, empty, alone = (table[name][_FIRST_ANSWER] for name in (_WHOLE, _EMPTY, _ALONE))
    return 100 * (whole / (empty + alone) - 1)


MEASURES = [
    Measure(
        "killed",
        "A reader, while Cortex is killed",
        list(_KILLED),
        _killed,
        ["cortex", "haproxy", "pm2"],
        [
            Target(
                f"Slowest right answer while Cortex is killed, with {store}",
                figure(f"{OURS}, {store}", _SLOWEST),
                "under",
                300,
                "ms",
            )
            for store in _STORES
        ],
    ),
    Measure(
        "archive-reads",
        "Reads from the archive, 32 connections",
        [_ARCHIVE, _CORTEX],
        _reads,
        ["cortex", "wrk"],
        [
            Target(
                "Reads a second from the archive, against through Cortex",
                ratio(RATE, _CORTEX, _ARCHIVE),
                "at least",
                1,
                "times",
            )
        ],
    ),
    Measure(
        "start",
        "A start after a clean stop",
        [_WHOLE, _EMPTY, _ALONE],
        _start,
        ["cortex"],
        [Target("What the archive adds to a start at 300,000 triples", _added_to_a_start, "under", 10, "%")],
        rounds=9,  # It is a small difference between times that vary by seconds.
    ),
]
