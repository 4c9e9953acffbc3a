"""How a running daemon differs from one that would be started now."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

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
    running = _settings_of(daemon)
    # The daemon was found through the data folder, so another path is another name for it.
    keys = [key for key, value in wanted.items() if running.get(key, value) != value and key != "cortex.dataDir"]
    if not keys:
        return None
    command = "restart --daemon" if any(key in AT_DAEMON_START for key in keys) else "reload"
    advice = advice or f"To apply these, run `cortex-supervisor {command}`."
    return f"The daemon runs with other settings: {', '.join(keys)}. {advice}"


def _settings_of(daemon: Daemon) -> Mapping[str, object]:
    if isinstance(recorded := daemon.contact.get("settings"), dict):
        return recorded
    # Version 0.1.0 records none.
    is_on_spare_port = any(reason["code"] == "spare_port" for reason in daemon.status["reasons"])
    return {} if is_on_spare_port else {"cortex.port": urlsplit(daemon.url).port}
