"""Every measure, in the order of the report."""

from benchmarks.measures import backlog, commands, crashes, footprint, latency, limits, store, throughput

MEASURES = {
    measure.name: measure
    for module in (throughput, latency, crashes, backlog, footprint, commands, store, limits)
    for measure in module.MEASURES
}
