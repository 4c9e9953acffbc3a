"""Every measure, in the order of the report."""

from benchmarks.measures import (
    backlog,
    bulk,
    commands,
    crashes,
    crowding,
    footprint,
    latency,
    limits,
    mcp,
    memories,
    memory_view,
    outage,
    search,
    store,
    throughput,
    upkeep,
    year,
)

_MODULES = (
    outage,
    crashes,
    throughput,
    latency,
    memories,
    mcp,
    upkeep,
    year,
    backlog,
    bulk,
    footprint,
    commands,
    search,
    memory_view,
    store,
    crowding,
    limits,
)
MEASURES = {measure.name: measure for module in _MODULES for measure in module.MEASURES}
