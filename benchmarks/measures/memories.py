"""What grows with the number of memories. A Cortex with no supervisor holds 500 at most."""

import os
import signal
import statistics
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks import BenchError
from benchmarks.client import Client, ask
from benchmarks.daemon import started
from benchmarks.measure import Figures, Measure, Target, figure, ratio
from benchmarks.processes import peak_mib, scratch, timed, wait_for
from cortex_supervisor.cortex.memories import snapshot_entry
from cortex_supervisor.cortex.snapshot import Snapshot

_FEW, _MANY = "500 memories", "50,000 memories"
_REMEMBER, _RECOVERY = "one `remember`, ms", "recovery from a kill, s"
_FROZEN = "with Cortex frozen, ms"
_MEMORY = "/api/v1/memory"
_MORE = 200


def _memory(number: int) -> dict[str, object]:
    data = {"text": f"Fact {number}: the user takes their tea with milk, and no sugar, unless it is late in the day."}
    return {"entry_type": "note", "data": data, "tags": ["tea"], "importance": 0.7, "embedding": None}


def seed(data: Path, memories: Iterable[Mapping[str, object]]) -> None:
    """Makes `data` a data folder with these."""
    entries = [{"id": os.urandom(32).hex(), **snapshot_entry(each, time.time())} for each in memories]
    empty = Snapshot.empty()
    data.mkdir()
    for name, content in empty.with_document((empty.document or {}) | {"stm_entries": entries}).files.items():
        (data / name).write_bytes(content)


def _memories(name: str, quick: bool) -> Figures:
    count = (500 if name == _FEW else 50_000) // (100 if quick else 1)
    with scratch() as home:
        seed(home / "data", map(_memory, range(count)))
        with started(home, "cortex") as ours, Client(ours.port) as client:
            ours.wait_for_archive()
            remember = statistics.median(client.real(f"{_MEMORY}/remember", _memory(n)).ms for n in range(_MORE))
            recall = {"text": "fact 7", "limit": 5}
            from_cortex = client.real(f"{_MEMORY}/recall", recall).ms

            def recover(pid: int = ours.cortex_pid()) -> None:
                os.kill(pid, signal.SIGKILL)
                wait_for(lambda: ours.status()["cortex"]["pid"] != pid, "the death to be seen")
                client.wait_for_cortex(f"{_MEMORY}/stats")

            recovery = timed(recover)
            if (held := ask(ours.port, f"{_MEMORY}/stats")["stm_count"]) != count + _MORE:
                raise BenchError(f"Cortex holds {held:,} of {count + _MORE:,} memories")
            os.kill(ours.cortex_pid(), signal.SIGSTOP)
            if (from_archive := client.send(f"{_MEMORY}/recall", recall)).fallback != "archive":
                raise BenchError(f"the archive did not answer a recall: {from_archive}")
            return {
                _REMEMBER: remember,
                _RECOVERY: recovery,
                "a recall, ms": from_cortex,
                _FROZEN: from_archive.ms,
                "daemon's peak, MiB": peak_mib(ours.pid),
            }


MEASURES = [
    Measure(
        "memories",
        "By memories stored",
        [_FEW, _MANY],
        _memories,
        ["cortex"],
        [
            Target(
                "One `remember` at 50,000 memories, against 500", ratio(_REMEMBER, _FEW, _MANY), "at most", 1.5, "times"
            ),
            Target("Recovery from a kill at 50,000 memories", figure(_MANY, _RECOVERY), "under", 3, "s"),
            Target("A recall among them while Cortex is frozen", figure(_MANY, _FROZEN), "under", 500, "ms"),
        ],
    )
]
