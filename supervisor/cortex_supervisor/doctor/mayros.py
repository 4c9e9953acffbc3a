"""Whether Mayros is set to use the supervisor."""

from collections.abc import Iterator
from pathlib import Path

from cortex_supervisor.doctor.findings import Finding, Installation, fault, ok, warning
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.launch.drift import MAYROS_SPAWNS, SET_UP_MAYROS
from cortex_supervisor.settings.hosts import is_loopback
from cortex_supervisor.settings.layers import find_file
from cortex_supervisor.settings.load import load
from cortex_supervisor.settings.mayros import DEFAULT_HOST, DEFAULT_PORT, SIDECAR_PLUGIN, PluginBlocks, plugin_blocks
from cortex_supervisor.settings.models import Cortex


def examine(installation: Installation) -> list[Finding]:
    mayros = plugin_blocks()
    if mayros.file is None:
        return [ok("It has no configuration file here.")]
    settings = installation.settings
    if profile := _other_profile_in_use(mayros, settings.cortex):
        return [ok(f"It uses another profile, {profile}.")]
    return list(_problems(mayros, settings.cortex)) or [ok(f"{mayros.file} sends it to the supervisor.")]


def _other_profile_in_use(mayros: PluginBlocks, ours: Cortex) -> Path | None:
    """The default settings file, if that is another profile's and Mayros is sent to its port."""
    port = mayros.blocks.get(SIDECAR_PLUGIN, {}).get("port", DEFAULT_PORT)
    try:
        if port == ours.port or (file := find_file(None, {})) is None:
            return None
        theirs = load(file).settings.cortex
    except SupervisorError:
        return None
    return file if theirs.port == port and theirs.data_dir != ours.data_dir else None


def _problems(mayros: PluginBlocks, ours: Cortex) -> Iterator[Finding]:
    for note in mayros.notes:
        yield warning("mayros_unreadable", f"{note}.", "Mend that, and run doctor again.")
    # A plugin with no block may not use Cortex at all.
    blocks = {plugin: block for plugin, block in mayros.blocks.items() if block or plugin == SIDECAR_PLUGIN}
    if not mayros.notes and SIDECAR_PLUGIN not in mayros.disabled:
        blocks.setdefault(SIDECAR_PLUGIN, {})  # It is on without an entry.

    def setting(plugin: str, key: str, value: object) -> str:
        return f"In {mayros.file}, set plugins.entries.{plugin}.config.cortex.{key} to {value}."

    if SIDECAR_PLUGIN in blocks and blocks[SIDECAR_PLUGIN].get("autoStart") is not False:
        yield fault("mayros_spawns", MAYROS_SPAWNS, SET_UP_MAYROS)
    for plugin, block in blocks.items():
        host, port = str(block.get("host", DEFAULT_HOST)), block.get("port", DEFAULT_PORT)
        if port != ours.port:
            message = f"Its plugin {plugin} uses port {port}, but the supervisor serves on {ours.port}."
            yield fault("mayros_port", message, setting(plugin, "port", ours.port))
        if not (host == ours.host or ours.host in ("0.0.0.0", "::") or (is_loopback(host) and is_loopback(ours.host))):
            message = f"Its plugin {plugin} uses the host {host}, but the supervisor serves on {ours.host}."
            yield fault("mayros_host", message, setting(plugin, "host", ours.host))
    if ours.port != DEFAULT_PORT and blocks:
        message = f"Any plugin with no cortex block of its own uses port {DEFAULT_PORT}, not {ours.port}."
        yield warning("mayros_default_port", message, "Give the port to every plugin that uses Cortex.")
