"""Results as Markdown, which serves the terminal as well."""

from collections.abc import Mapping, Sequence

from benchmarks.measure import OURS, summarise
from benchmarks.measures import MEASURES
from benchmarks.results import Result


def number(value: float) -> str:
    if abs(value) >= 100 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def targets(results: Mapping[str, Result]) -> str:
    rows = []
    for measure in (each for each in MEASURES.values() if each.name in results):
        table, version = summarise(results[measure.name]["rounds"]), results[measure.name]["versions"][OURS]
        for target in measure.targets:
            value = f"{number(target.value(table))} {target.unit}".strip()
            verdict = "met" if target.is_met(table) else "**missed**"
            rows.append([target.what, value, f"{target.relation} {target.bound:g}", verdict, version])
    return _table(["measure", "result", "target", "", "version"], rows, numeric=False) if rows else ""


def details(results: Mapping[str, Result]) -> str:
    sections = []
    for measure in (each for each in MEASURES.values() if each.name in results):
        rounds = results[measure.name]["rounds"]
        table = summarise(rounds)
        keys = list(dict.fromkeys(key for figures in table.values() for key in figures))
        rows = [[name, *(number(row[key]) if key in row else "" for key in keys)] for name, row in table.items()]
        count = min(map(len, rounds.values()))
        caption = f"`{measure.name}` on version {results[measure.name]['versions'][OURS]}, "
        caption += "one round." if count == 1 else f"{count} rounds."
        if results[measure.name]["quick"]:
            caption += " **A quick run: the sizes are tiny, and the figures mean nothing.**"
        sections.append(f"### {measure.title}\n\n{caption}\n\n{_table(['', *keys], rows, numeric=True)}")
    return "\n\n".join(sections)


def hardware(results: Mapping[str, Result]) -> str:
    machines = sorted({result["machine"] for result in results.values()})
    dates = sorted({result["date"] for result in results.values()})
    versions = sorted({" ".join(pair) for result in results.values() for pair in result["versions"].items()})
    return f"- Machine: {'; '.join(machines)}\n- Versions: {', '.join(versions)}\n- Measured: {', '.join(dates)}"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], *, numeric: bool) -> str:
    widths = [max(4, *map(len, column)) for column in zip(head, *rows, strict=True)]
    right = [numeric and index > 0 for index in range(len(head))]
    rule = ["-" * (width - 1) + (":" if is_right else "-") for width, is_right in zip(widths, right, strict=True)]

    def line(cells: Sequence[str]) -> str:
        columns = zip(cells, widths, right, strict=True)
        padded = [cell.rjust(width) if is_right else cell.ljust(width) for cell, width, is_right in columns]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [head, rule, *rows]))
