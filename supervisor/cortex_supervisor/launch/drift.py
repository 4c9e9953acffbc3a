"""How a running daemon differs from one that would be started now, and whether Mayros might get round it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cortex_supervisor import __version__
from cortex_supervisor.client import Daemon, Status, layout_of
from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.files import read_record
from cortex_supervisor.settings.locate import fingerprint
from cortex_supervisor.settings.mayros import DEFAULT_PORT, SIDECAR_PLUGIN, MayrosConfig, PluginBlocks, plugin_blocks

UPGRADE = "Run `cortex-supervisor restart --daemon` to change over."
MAYROS_SPAWNS = "Mayros starts a Cortex of its own when it finds none healthy, and the supervisor cannot guard that."
SET_UP_MAYROS = "Run `cortex-supervisor setup mayros`."

_BACKUPS = "supervisor.backup.folder"
# With no closing brace and no comment since the plugin's name, the key is in force and is that plugin's.
_PLAINLY_OFF = re.compile(rf"""{SIDECAR_PLUGIN}["']\s*:\s*\{{(?:(?!//|/\*)[^}}])*?\bautoStart["']?\s*:\s*false""")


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
    # The default follows each process's environment, and no reload would bring the two together.
    if all(str(each.get(_BACKUPS)).endswith("/cortex-supervisor/backups") for each in (wanted, running)):
        keys = [key for key in keys if key != _BACKUPS]
    if not keys:
        return None
    command = "restart --daemon" if any(key in AT_DAEMON_START for key in keys) else "reload"
    advice = advice or f"To apply these, run `cortex-supervisor {command}`."
    return f"The daemon runs with other settings: {', '.join(keys)}. {advice}"


def mayros_spawns_on(mayros: PluginBlocks) -> object:
    """The port on which Mayros may start a Cortex, or None. Its plugin is on without an entry."""
    block = mayros.blocks.get(SIDECAR_PLUGIN, {})
    if mayros.file is None or SIDECAR_PLUGIN in mayros.disabled or block.get("autoStart") is False:
        return None
    return block.get("port", DEFAULT_PORT)


def mayros_notes(config: Path | None) -> list[str]:
    """For a running daemon. Nothing is concluded from a file that cannot be read: `doctor` reports that."""
    if _PLAINLY_OFF.search(MayrosConfig(os.environ).text):
        return []  # Parsing JSON5 takes longer than the rest of `ensure`.
    mayros = plugin_blocks()
    if (port := mayros_spawns_on(mayros)) is None or (mayros.notes and SIDECAR_PLUGIN not in mayros.blocks):
        return []
    # Not its URL's port, which is the spare one while Mayros's Cortex runs.
    settings = (read_record(layout_of(config).contact) or {}).get("settings", {})
    return [f"{MAYROS_SPAWNS} {SET_UP_MAYROS}"] if port == settings.get("cortex.port") else []
