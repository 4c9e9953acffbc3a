"""Load from wrk."""

import itertools
import json
import signal
import subprocess
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks import BenchError, peers
from benchmarks.client import READ
from benchmarks.measure import FAILED, FALLBACKS, RATE, THROTTLED, Figures

Kind = Literal["read", "create", "mixed"]
CONNECTIONS = 32
_SCRIPT = Path(__file__).with_suffix(".lua")
_LONGEST_COUNTED_RUN = 600
_runs = itertools.count()


class Tally(NamedTuple):
    seconds: float
    real: int
    """2xx answers that came from the upstream."""
    fallbacks: int
    throttled: int
    failed: int
    p99_ms: float

    @property
    def rate(self) -> float:
        return self.real / self.seconds

    @property
    def figures(self) -> Figures:
        return {RATE: self.rate, THROTTLED: self.throttled, FALLBACKS: self.fallbacks, FAILED: self.failed}


def for_seconds(port: int, kind: Kind, seconds: int, connections: int = CONNECTIONS, *, real: bool = True) -> Tally:
    """After a warm-up of up to a second that is not counted."""
    if seconds > 1:
        _wrk(port, kind, connections, 1, 0)
    tally = _wrk(port, kind, connections, seconds, 0)
    if real and not tally.real:
        raise BenchError(f"no answer came from the upstream: {tally}")
    return tally


def for_count(port: int, kind: Kind, count: int) -> Tally:
    """Requests in flight at the last answer are abandoned, so the server may see a few more than `count`."""
    tally = _wrk(port, kind, CONNECTIONS, _LONGEST_COUNTED_RUN, count)
    if tally.real + tally.fallbacks + tally.throttled + tally.failed < count:
        raise BenchError(f"{count:,} requests were not answered within {_LONGEST_COUNTED_RUN} s")
    return tally


def _wrk(port: int, kind: Kind, connections: int, seconds: int, count: int) -> Tally:
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"--script={_SCRIPT}"]
    arguments = [f"http://127.0.0.1:{port}{READ}", "--", kind, f"load{next(_runs)}", str(count)]
    with subprocess.Popen([peers.find("wrk"), *options, *arguments], stdout=subprocess.PIPE, text=True) as wrk:
        line = ""
        try:
            for line in wrk.stdout or ():
                if line == "enough\n":
                    wrk.send_signal(signal.SIGINT)  # Or it would sleep out its duration.
        except BaseException:
            wrk.kill()
            raise
    if wrk.returncode or not line.startswith("{"):
        raise BenchError(f"wrk exited with {wrk.returncode}: {line}")
    return Tally(**json.loads(line))
