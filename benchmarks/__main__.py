"""The command line, and the rounds."""

import platform
import resource
import signal
import subprocess
import sys
from http.client import HTTPException
from pathlib import Path

import click
import psutil

from benchmarks import BenchError, peers, report, results, tables
from benchmarks.measure import OURS, Figures, Measure
from benchmarks.measures import MEASURES
from cortex_supervisor import __version__

_ROOT = Path(__file__).parents[1]
_RESULTS = _ROOT / "benchmarks" / "results.json"
_ROUNDS = 3
_FILE = click.Path(dir_okay=False, path_type=Path)


def _chosen(_context: click.Context, _option: click.Parameter, names: str | None) -> list[Measure]:
    try:
        return [MEASURES[name.strip()] for name in (MEASURES if names is None else names.split(","))]
    except KeyError as error:
        raise click.BadParameter(f"there is no measure {error}. Choose from {', '.join(MEASURES)}.") from None


@click.command(epilog=f"Measures: {', '.join(MEASURES)}.")
@click.option("--only", metavar="NAME,...", callback=_chosen, help="Take only these measures.")
@click.option(
    "--rounds",
    type=click.IntRange(1, 100),
    help=f"Default: {_ROUNDS}, fewer for slow measures and more for noisy ones.",
)
@click.option("--quick", is_flag=True, help="Tiny sizes, to check the harness. Saved only with --results.")
@click.option("--results", "path", type=_FILE, help="The results file. Default: benchmarks/results.json.")
@click.option("--report", "reporting", is_flag=True, help="Measure nothing; put the saved results in the page.")
@click.option("--page", type=_FILE, default=_ROOT / "docs" / "performance.md", help="Default: docs/performance.md.")
def main(only: list[Measure], rounds: int | None, quick: bool, path: Path | None, reporting: bool, page: Path) -> None:
    """Measures the supervisor against its peers. Exits with 1 if a measure could not be taken."""
    try:
        saved = results.load(path or _RESULTS)
        if reporting:
            report.write(saved, page)
        else:
            _take_all(only, rounds, quick, path or (None if quick else _RESULTS))
    except (BenchError, OSError) as error:
        raise click.ClickException(str(error)) from None


def _take_all(measures: list[Measure], rounds: int | None, quick: bool, path: Path | None) -> None:
    if sys.platform != "linux":
        raise BenchError("the benchmark needs Linux, for its loopback addresses")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what was started is ended.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    versions = {name: peers.version(name) for name in sorted({name for each in measures for name in each.peers})}
    if (busy := psutil.cpu_percent(1)) > 10:
        print(f"The machine is already {busy:.0f} % busy, which will distort the figures.", file=sys.stderr)

    taken, broken = {}, []
    for measure in measures:
        try:
            figures = _take(measure, rounds or (1 if quick else measure.rounds or _ROUNDS), quick)
        except (BenchError, OSError, HTTPException, subprocess.SubprocessError, psutil.Error) as error:
            print(f"{measure.name} could not be taken: {error}", file=sys.stderr)
            broken.append(measure.name)
            continue
        used = {OURS: __version__, "Python": platform.python_version()} | {
            name: versions[name] for name in measure.peers
        }
        taken[measure.name] = results.result(figures, used, quick)
        if path:
            results.merge(path, measure.name, taken[measure.name])
    print(f"\n{tables.details(taken)}\n\n{tables.targets(taken)}")
    if broken:
        raise BenchError(f"no result for {', '.join(broken)}")


def _take(measure: Measure, rounds: int, quick: bool) -> dict[str, list[Figures]]:
    """Each round begins with another contender, so that a drift in the machine's speed favours none."""
    names = list(measure.contenders)
    figures: dict[str, list[Figures]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            latest = {key: round(value, 4) for key, value in measure.run(name, quick).items()}
            figures[name].append(latest)
            said = "; ".join(f"{key}: {tables.number(value)}" for key, value in latest.items())
            print(f"{measure.name} {turn + 1}/{rounds}, {name}: {said}", flush=True)
    return figures


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
