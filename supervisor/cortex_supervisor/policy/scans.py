"""How many requests that read the whole graph Cortex is given at once."""

import math

SECONDS_PER_TRIPLE = 1e-6
_SECONDS_IN_FLIGHT = 0.05
"""So that a cheap request or a probe waits behind this much work, or behind one scan."""
_NEGLIGIBLE = 0.002


def is_dear(scan_cost: float) -> bool:
    return scan_cost > _NEGLIGIBLE


def at_once(scan_cost: float) -> float:
    return max(1, _SECONDS_IN_FLIGHT // scan_cost) if is_dear(scan_cost) else math.inf
