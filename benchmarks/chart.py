"""The headline figures as one SVG of bar charts."""

from collections.abc import Iterator, Mapping
from html import escape

from benchmarks.measure import LOST, MEMORY, OURS, RATE, Table, summarise
from benchmarks.measures.crashes import SILENCE
from benchmarks.results import Result
from benchmarks.tables import number

_PANELS = [
    ("nginx-reads", RATE, "Reads a second, nginx as the upstream", "more"),
    ("crashes", LOST, "Acknowledged writes lost in three crashes", "fewer"),
    ("cortex-reads", RATE, "Reads a second on Cortex", "more"),
    ("crashes", SILENCE, "Longest silence in a crash, ms", "less"),
    ("cortex-creates", RATE, "Creates a second on Cortex (only ours are synced)", "more"),
    ("idle", MEMORY, "Idle memory, MiB", "less"),
]
_MARGIN, _WIDTH, _HEIGHT, _LABEL, _BAR, _ROW = 24, 430, 132, 156, 196, 24
# It has a background of its own, since a page's theme need not be the one that the browser prefers.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .hint { font-size: 12px; fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } .ours { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .hint { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 } .peer { fill: #6e7681 }
}
"""


def draw(results: Mapping[str, Result]) -> str:
    panels = [panel for panel in _PANELS if panel[0] in results]
    width, height = 2 * _WIDTH + _MARGIN, (len(panels) + 1) // 2 * _HEIGHT + _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<title>{OURS} against its peers</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6"/>',
    ]
    for index, (name, key, title, better) in enumerate(panels):
        parts += [
            f'<g transform="translate({_MARGIN + index % 2 * _WIDTH} {_MARGIN + index // 2 * _HEIGHT})">',
            f'<text class="title" y="10">{escape(title)}</text>',
            f'<text class="hint" y="27">{better} is better</text>',
            *_bars(summarise(results[name]["rounds"]), key),
            "</g>",
        ]
    return "\n".join([*parts, "</svg>\n"])


def _bars(table: Table, key: str) -> Iterator[str]:
    longest = max(figures[key] for figures in table.values()) or 1
    for row, (name, figures) in enumerate(table.items()):
        top, length = 38 + row * _ROW, max(1.0, _BAR * figures[key] / longest)
        kind = "ours" if name == OURS else "peer"
        yield f'<text y="{top + 13}">{escape(name)}</text>'
        yield f'<rect class="{kind}" x="{_LABEL}" y="{top}" width="{length:.1f}" height="17" rx="2"/>'
        yield f'<text x="{_LABEL + length + 6:.1f}" y="{top + 13}">{number(figures[key])}</text>'
