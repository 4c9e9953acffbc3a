"""`update`: fetches a candidate binary here, where progress can be shown, and hands it to the daemon."""

import fcntl
import filecmp
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import config_option, examples, json_option, scratch_folder
from cortex_supervisor.cli.terminal import report, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.account import create_as_owner
from cortex_supervisor.words import mebibytes

_BYTES_PER_LINE = 8 * 1024 * 1024
_SCRATCH = "fetch-"


@click.command(
    epilog=examples(
        "update --latest",
        "update ./aingle-cortex",
        "update https://example.com/aingle-cortex.tar.gz --sha256 HEX",
    )
)
@config_option
@click.argument("source", required=False, type=click.Path(readable=False))
@click.option("--latest", is_flag=True, help="Take the latest release from GitHub, unless it is installed.")
@click.option("--sha256", metavar="HEX", help="The checksum that SOURCE must have. A URL needs one.")
@json_option
def update(config: Path | None, source: str | None, latest: bool, sha256: str | None, as_json: bool) -> None:
    """Install the Cortex binary, or replace it safely.

    SOURCE is a binary, a .tar.gz or .zip archive, or a URL. If the new Cortex does not come up with all the data,
    the old binary and data are put back and the exit code is 1. Works with or without a daemon.
    """
    if latest == (source is not None):
        raise click.UsageError("give either SOURCE or --latest")
    from cortex_supervisor.settings.load import load
    from cortex_supervisor.update import fetch

    settings = load(config).settings
    layout, limits = Layout(settings.cortex.data_dir), settings.supervisor.update
    try:
        create_as_owner(layout)
        with _download_folder(layout) as folder:
            candidate = folder / "aingle-cortex"
            with _progress() as progress:
                options: dict[str, Any] = {"sha256": sha256, "max_bytes": limits.max_bytes, "progress": progress}
                if source is None:
                    fetch.fetch_latest(limits.release_url, candidate, **options)
                else:
                    fetch.fetch(source, candidate, **options)
            unchanged = latest and _already_installed(candidate, layout, settings.cortex.binary_path)
            answer = unchanged or _install(config, layout, candidate)
    except OSError as error:
        raise SupervisorError(f"cannot update Cortex: {error}") from None
    report(answer, answer["message"], as_json=as_json)


@contextmanager
def _download_folder(layout: Layout) -> Iterator[Path]:
    """Also removes those that killed commands left. Each live one holds a shared lock, which dies with it."""
    lock = os.open(layout.ours, os.O_RDONLY)
    try:
        with suppress(OSError):  # Another is under way, so the next one will clean up.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for left in layout.ours.glob(f"{_SCRATCH}*"):
                shutil.rmtree(left, ignore_errors=True)
        with suppress(OSError):  # Where a folder cannot be locked, nobody cleans up either.
            fcntl.flock(lock, fcntl.LOCK_SH)
        with scratch_folder(_SCRATCH, layout.ours) as folder:
            yield folder
    finally:
        os.close(lock)


def _already_installed(candidate: Path, layout: Layout, configured: Path | None) -> dict[str, Any] | None:
    """Installing it again would restart Cortex for nothing, and push out the backup of the version before."""
    from cortex_supervisor.cortex import binary

    installed = binary.locate(configured)
    if installed is None or not layout.proven_binary.exists() or layout.update_plan.exists():
        return None
    if not all(filecmp.cmp(candidate, each, shallow=False) for each in (installed, layout.proven_binary)):
        return None
    if (version := binary.read_version(installed)) is None:
        return None
    message = f"Cortex {version} is the latest release, and is already installed."
    return {"message": message, "from": str(version), "to": str(version)}


def _install(config: Path | None, layout: Layout, candidate: Path) -> Any:
    say("Installing and verifying...", err=True)
    try:
        if daemon := client.find(layout):
            return daemon.post("update", {"candidate": str(candidate)})
        from cortex_supervisor import offline

        return offline.update(config, candidate)
    except SupervisorError as error:
        # The user has never seen our copy, which is gone by the time that they read this.
        raise type(error)(str(error).replace(str(candidate), "the new binary")) from None


class _Progress:
    """On stderr: one line that is redrawn on a terminal, and a line now and then elsewhere."""

    def __init__(self) -> None:
        self.redraws = sys.stderr.isatty()
        self.shown: int | None = None

    def __call__(self, done: int, total: int | None) -> None:
        if self.redraws or self.shown is None or done == total or done - self.shown >= _BYTES_PER_LINE:
            self.shown = done
            text = f"Downloaded {mebibytes(done)}" + (f" of {mebibytes(total)} ({done / total:.0%})" if total else "")
            click.echo(f"\r{text}" if self.redraws else text, nl=not self.redraws, err=True)


@contextmanager
def _progress() -> Iterator[_Progress]:
    progress = _Progress()
    try:
        yield progress
    finally:
        if progress.redraws and progress.shown is not None:
            click.echo(err=True)
