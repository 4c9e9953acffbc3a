"""`update`: fetches a candidate binary here, where progress can be shown, and hands it to the daemon."""

import filecmp
from functools import partial
from pathlib import Path
from typing import Any

import click

from cortex_supervisor.cli.common import config_option, ending_on_sigterm, examples, json_option, perform
from cortex_supervisor.cli.terminal import Progress, report, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.words import mebibytes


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
    from cortex_supervisor.backup.scratch import scratch
    from cortex_supervisor.settings.load import load
    from cortex_supervisor.update import fetch

    settings = load(config).settings
    layout, limits = Layout(settings.cortex.data_dir), settings.supervisor.update
    try:
        with ending_on_sigterm(), scratch(layout) as folder:
            candidate = folder / "aingle-cortex"
            with Progress("Fetching") as shown:
                progress = partial(_show_download, shown)
                options: dict[str, Any] = {"sha256": sha256, "max_bytes": limits.max_bytes, "progress": progress}
                if source is None:
                    fetch.fetch_latest(limits.release_url, candidate, **options)
                else:
                    fetch.fetch(source, candidate, **options)
            with Progress("Installing and verifying"):
                unchanged = latest and _already_installed(candidate, layout, settings.cortex.binary_path)
                answer = unchanged or _install(config, candidate)
    except OSError as error:
        raise SupervisorError(f"cannot update Cortex: {error}") from None
    report(answer, answer["message"], as_json=as_json)


def _show_download(progress: Progress, done: int, total: int | None) -> None:
    progress.show(done, total)
    if done == total:
        say(f"Downloaded {mebibytes(done)}.", err=True)


def _already_installed(candidate: Path, layout: Layout, configured: Path | None) -> dict[str, Any] | None:
    """Installing it again would restart Cortex for nothing, and push out the rollback copy of the version before."""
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


def _install(config: Path | None, candidate: Path) -> Any:
    try:
        return perform(config, "POST update", {"candidate": str(candidate)})
    except SupervisorError as error:
        # The user has never seen our copy, which is gone by the time that they read this.
        raise type(error)(str(error).replace(str(candidate), "the new binary")) from None
