"""How a running daemon differs from one that would be started now."""

from collections.abc import Iterator
from pathlib import Path

from cortex_supervisor import __version__
from cortex_supervisor.client import Daemon, Status
from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.locate import fingerprint

UPGRADE = "Run `cortex-supervisor restart --daemon` to change over."


def notes(daemon: Daemon, config: Path | None) -> Iterator[str]:
    if daemon.displacement:
        yield daemon.displacement
    if versions := other_version(daemon.status):
        yield f"{versions} {UPGRADE}"
    if settings := other_settings(daemon, config):
        yield settings


def other_version(status: Status) -> str | None:
    if status["version"] == __version__:
        return None
    return f"The daemon runs version {status['version']}, and version {__version__} is installed."


def other_settings(daemon: Daemon, config: Path | None, *, advice: str | None = None) -> str | None:
    try:
        # Loading takes several times as long as the rest of `ensure`.
        if daemon.contact.get("fingerprint", "") == fingerprint(config):
            return None
        from cortex_supervisor.settings.changes import AT_DAEMON_START
        from cortex_supervisor.settings.load import load, shown

        wanted = shown(load(config).settings)
    except ConfigurationError as error:
        return f"The daemon runs with other settings, and these are wrong: {error}"
    running = daemon.contact["settings"]
    # The daemon was found through the data folder, so another path is another name for it.
    keys = [key for key, value in wanted.items() if running.get(key, value) != value and key != "cortex.dataDir"]
    if not keys:
        return None
    command = "restart --daemon" if any(key in AT_DAEMON_START for key in keys) else "reload"
    advice = advice or f"To apply these, run `cortex-supervisor {command}`."
    return f"The daemon runs with other settings: {', '.join(keys)}. {advice}"
