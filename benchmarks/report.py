"""Puts the results in the documentation."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks import BenchError, chart, tables
from benchmarks.results import Result


def write(results: Mapping[str, Result], page: Path) -> None:
    """Rewrites what stands between the page's markers, and draws the chart beside it."""
    if not results:
        raise BenchError("there are no results to report: run `make bench` first")
    picture = page.with_suffix(".svg")
    parts = {
        "targets": f"![Throughput, crashes and memory against the peers]({picture.name})\n\n{tables.targets(results)}",
        "details": tables.details(results),
        "hardware": tables.hardware(results),
    }
    text = page.read_text()
    for name, content in parts.items():
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        before, _, rest = text.partition(opening)
        _, found, after = rest.partition(closing)
        if not found:
            raise BenchError(f"{page} lacks the markers {opening} and {closing}")
        text = f"{before}{opening}\n{content}\n{closing}{after}"
    page.write_text(text)
    picture.write_text(chart.draw(results))
