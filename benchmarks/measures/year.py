"""What a month and a year of one Mayros user leave behind. The days pass as fast as the daemon takes them."""

import json
import os
import random
import signal
import statistics
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks import BenchError
from benchmarks.client import TRIPLES, Client
from benchmarks.daemon import Daemon, started
from benchmarks.measure import Figures, Measure, Target, figure
from benchmarks.processes import resident_mib, scratch, timed, wait_for

_DAYS = {"30 days, 9,000 traces": 30, "134 days, 40,200 traces": 134, "365 days, 109,500 traces": 365}
_LISTING = "ten traces, ms"
_API = "/api/v1"
_RULES = f"{TRIPLES}?predicate=mayros:rule:scope&limit=100"
_RECALL = {"text": "deploy", "limit": 5}
_WORDS = (
    "build",
    "test",
    "deploy",
    "review",
    "cache",
    "index",
    "staging",
    "branch",
    "release",
    "error",
    "user",
    "file",
)


class _User:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._chance = random.Random(1)
        self._facts: list[tuple[str, str]] = []
        self._memories: list[str] = []

    def live(self, day: int) -> None:
        """Thirty turns of ten traces, a memory and its fact. Each looks up rules and recalls; some update or forget."""
        client, pick = self._client, self._chance.randrange
        self._state(f"mayros:rule:{day % 40}", "mayros:rule:scope")
        for turn in range(30):
            client.real(_RULES)
            client.real(f"{_API}/memory/recall", _RECALL)
            client.real(f"{_API}/events", {"events": [self._trace(day, turn) for _ in range(10)]})
            memory = {"entry_type": "fact", "data": {"text": self._text(20)}, "tags": ["mayros"], "importance": 0.7}
            self._memories.append(json.loads(client.real(f"{_API}/memory/remember", memory).body)["id"])
            self._facts.append(self._state(f"mayros:memory:{day}-{turn}", "mayros:memory:text"))
            if turn % 3 == 2:
                subject, triple_id = self._facts.pop(pick(len(self._facts)))
                self._delete(f"{TRIPLES}/{triple_id}")
                self._facts.append(self._state(subject, "mayros:memory:text"))
            if turn % 10 == 9:
                self._delete(f"{_API}/memory/{self._memories.pop(pick(len(self._memories)))}")

    def _state(self, subject: str, predicate: str) -> tuple[str, str]:
        reply = self._client.real(TRIPLES, {"subject": subject, "predicate": predicate, "object": self._text(20)})
        return subject, json.loads(reply.body)["id"]

    def _delete(self, target: str) -> None:
        if not (reply := self._client.send(target, method="DELETE", strict=True)).is_real:
            raise BenchError(f"a delete got {reply}")

    def _trace(self, day: int, turn: int) -> dict[str, object]:
        at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day, minutes=turn)
        return {
            "subject": f"mayros:event:{self._chance.getrandbits(128):032x}",
            "type": self._chance.choice(["tool_call", "llm_call", "decision"]),
            "agentId": "main",
            "timestamp": at.isoformat(),
            "session": f"day-{day}",
            "durationMs": self._chance.randrange(2000),
            "fields": {"toolName": self._text(1), "input": self._text(15), "output": self._text(60)},
        }

    def _text(self, words: int) -> str:
        return " ".join(self._chance.choices(_WORDS, k=words))


def _mib_in(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 2**20


def _recover(ours: Daemon, client: Client) -> None:
    os.kill(pid := ours.cortex_pid(), signal.SIGKILL)
    wait_for(lambda: ours.status()["cortex"]["pid"] != pid, "the death to be seen")
    client.wait_for_cortex(_RULES)


def _after(name: str, quick: bool) -> Figures:
    with scratch() as home:
        with started(home, "cortex") as ours, Client(ours.port) as client:
            client.wait_for_cortex(_RULES)
            user = _User(client)
            for day in range(1 if quick else _DAYS[name]):
                user.live(day)
            ours.run("backup", home / "backup")
            ours.run("stop")
        figures = {
            "data folder, MiB": _mib_in(home / "data"),
            "a backup, MiB": (home / "backup").stat().st_size / 2**20,
        }
        with started(home, "cortex") as ours, Client(ours.port) as client:
            figures["start, s"] = timed(lambda: client.wait_for_cortex(_RULES))
            for heading, target, document in (
                ("rules, ms", _RULES, None),
                ("a recall, ms", f"{_API}/memory/recall", _RECALL),
                (_LISTING, f"{_API}/events?limit=10", None),
                ("a search, ms", "/_supervisor/search?q=staging+deploy", None),
            ):
                replies = [client.send(target, document) for _ in range(9)]
                if not all(reply.is_real and len(reply.body) > 100 for reply in replies):
                    raise BenchError(f"{target} got {replies}")
                figures[heading] = statistics.median(reply.ms for reply in replies)
            figures |= {"daemon, MiB": resident_mib(ours.pid), "Cortex, MiB": resident_mib(ours.cortex_pid())}
            return figures | {"recovery from a kill, s": timed(lambda: _recover(ours, client))}


MEASURES = [
    Measure(
        "year",
        "A year of one Mayros user",
        list(_DAYS),
        _after,
        ["cortex"],
        [Target("Listing ten of 40,000 traces", figure("134 days, 40,200 traces", _LISTING), "under", 100, "ms")],
        rounds=1,
    )
]
