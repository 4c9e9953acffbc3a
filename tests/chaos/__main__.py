import itertools
import secrets
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import click
import pytest

from tests.chaos import report
from tests.chaos.model import Wrong
from tests.chaos.run import Run
from tests.chaos.storage import OnFailingStorage
from tests.chaos.targets import Bare

_MOST_SHOWN = 3


@click.command()
@click.option("--faults", type=click.IntRange(1), default=60, show_default=True, help="Stop after this many faults.")
@click.option("--seconds", type=click.IntRange(1), default=900, show_default=True, help="Start no fault after this.")
@click.option("--seed", type=int, help="Fixes the order of faults and seeds the clients; timing still varies.")
@click.option("--impatient", is_flag=True, help="Short timeouts and no backoff, instead of the default settings.")
@click.option("--bare", is_flag=True, help="No supervisor: Cortex is simply started again.")
@click.option("--expect-loss", is_flag=True, help="With --bare: succeed only if acknowledged writes were lost.")
@click.option("--keep", is_flag=True, help="Keep the folder even if nothing is found.")
def main(faults, seconds, seed, impatient, bare, expect_loss, keep):
    """Strike Cortex and its supervisor under load. Exit 1 unless what was acknowledged is what is stored."""
    if expect_loss and not bare:
        raise click.UsageError("--expect-loss needs --bare")
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="cortex-chaos-"))
    try:
        target = Bare(folder) if bare else OnFailingStorage(folder, impatient)
    except pytest.skip.Exception as missing:
        shutil.rmtree(folder)
        raise click.ClickException(missing.msg) from None
    print(f"seed {seed}: up to {faults} faults in {seconds} s, in {folder}", flush=True)
    run = Run(target, seed)
    try:
        run.carry_out(faults, seconds)
    except (Exception, KeyboardInterrupt):
        target.problems.append(f"the run did not finish:\n{traceback.format_exc()}")
    finally:
        target.close()
    if not any(write.acknowledged for write in run.model.writes):
        target.problems.append("no write was acknowledged, so nothing was tested")
    if expect_loss and not run.model.count(Wrong.LOST):
        target.problems.append("a loss was expected, and none was found")
    print("", *report.figures(run), sep="\n")
    if len(run.strikes) < faults:
        print(f"Only {len(run.strikes)} of {faults} faults were struck.")
    (folder / "timeline.txt").write_text("\n".join([*report.timeline(run.model.writes, run.strikes), ""]))
    if target.problems or (run.model.findings and not expect_loss):
        _explain_failure(run, folder)
        sys.exit(1)
    if not keep:
        shutil.rmtree(folder)


def _explain_failure(run, folder):
    findings = ["\n".join(report.explain(run, finding)) for finding in run.model.findings]
    (folder / "findings.txt").write_text("\n\n".join([*run.target.problems, *findings, ""]))
    for text in itertools.chain(run.target.problems[:_MOST_SHOWN], findings[:_MOST_SHOWN]):
        print(f"\n{text}")
    print(f"\nFAILED with seed {run.seed}. The data, logs, findings.txt and timeline.txt are kept in {folder}")


if __name__ == "__main__":
    main()
