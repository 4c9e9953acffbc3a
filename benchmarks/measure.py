"""What a measure is: contenders that take turns, and targets for their figures."""

import operator
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

OURS = "cortex-supervisor"
HAPROXY = "HAProxy"

RATE = "requests/s"
THROTTLED = "429s"
FALLBACKS = "fallbacks"
FAILED = "failed"
LOST = "writes lost"
MEMORY = "memory, MiB"
GROWTH = "above idle, MiB"
_FAULTS = {THROTTLED, FALLBACKS, FAILED, LOST}

Figures = dict[str, float]
"""Of one contender in one round, by column heading."""
Table = Mapping[str, Figures]
"""By contender."""

_RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


def summarise(rounds: Mapping[str, Sequence[Figures]]) -> Table:
    """The median of each figure. A count of faults takes its worst round, which a median would hide."""
    return {
        name: {key: (max if key in _FAULTS else statistics.median)([each[key] for each in runs]) for key in runs[0]}
        for name, runs in rounds.items()
    }


class Target(NamedTuple):
    what: str
    value: Callable[[Table], float]
    relation: Literal["at least", "at most", "under"]
    bound: float
    unit: str = ""

    def is_met(self, table: Table) -> bool:
        return bool(_RELATIONS[self.relation](self.value(table), self.bound))


def figure(name: str, *keys: str) -> Callable[[Table], float]:
    return lambda table: sum(table[name][key] for key in keys)


def ratio(key: str, peer: str, name: str = OURS) -> Callable[[Table], float]:
    return lambda table: table[name][key] / table[peer][key]


class Measure(NamedTuple):
    name: str
    title: str
    contenders: Sequence[str]
    run: Callable[[str, bool], Figures]
    """One round of the named contender, on processes of its own. With True, a tiny one."""
    peers: Sequence[str]
    targets: Sequence[Target] = ()
    rounds: int | None = None
    """For the slow ones and the noisy ones, unless --rounds is given."""
