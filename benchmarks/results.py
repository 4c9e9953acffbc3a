"""The results file: every round of each measure's latest run, with what it ran on."""

import datetime
import json
import platform
import re
from pathlib import Path
from typing import TypedDict

import psutil

from benchmarks import BenchError
from benchmarks.measure import Figures

FORMAT = 1


class Result(TypedDict):
    date: str
    machine: str
    versions: dict[str, str]
    quick: bool
    rounds: dict[str, list[Figures]]


def result(rounds: dict[str, list[Figures]], versions: dict[str, str], quick: bool) -> Result:
    return Result(date=str(datetime.date.today()), machine=_machine(), versions=versions, quick=quick, rounds=rounds)


def load(path: Path) -> dict[str, Result]:
    if not path.exists():
        return {}
    try:
        document = json.loads(path.read_text())
    except ValueError as error:
        raise BenchError(f"{path} is not JSON ({error}): restore it or remove it") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise BenchError(f"{path} is not a results file of format {FORMAT}: remove it and measure again")
    return dict(document["measures"])


def merge(path: Path, name: str, latest: Result) -> None:
    measures = load(path) | {name: latest}
    path.write_text(json.dumps({"format": FORMAT, "measures": measures}, indent=1) + "\n")


def _machine() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cores = len(psutil.Process().cpu_affinity())
    memory = psutil.virtual_memory().total / 2**30
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    kernel = platform.release().split("-")[0]
    return f"{cores} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, {system}, Linux {kernel}"
