"""Finds what is wrong with an installation, and says how to mend it. Nothing here changes it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cortex_supervisor import client
from cortex_supervisor.admin.advice import ADVICE
from cortex_supervisor.doctor import backups, files, mayros, network, notifications, program, room, stores
from cortex_supervisor.doctor.findings import Finding, Installation, fault, ok, warning
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.launch import drift
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.load import load

_EXAMINATIONS: dict[str, Callable[[Installation], Iterable[Finding]]] = {
    "binary": program.examine,
    "ports": network.examine_ports,
    "lock": network.examine_lock,
    "database": network.examine_database,
    "folder": files.examine,
    "snapshot": stores.examine_snapshot,
    "journal": stores.examine_journal,
    "archive": stores.examine_archive,
    "backup": backups.examine,
    "room": room.examine,
    "mayros": mayros.examine,
    "lanes": network.examine_lanes,
}
_EXAMINED_ELSEWHERE = ("journal_full", "journal_damaged", "snapshot_damaged", "spare_port", "writes_rejected")
_MENDS = {
    "cortex_failed": "See the other findings and `cortex-supervisor logs`, then run `cortex-supervisor restart`.",
    "cortex_absent": "Mend what the findings below name. The daemon keeps looking, and needs no restart.",
    "writes_pending": "They go by themselves once Cortex runs. `cortex-supervisor queue list` shows them.",
}
_ASKED_FOR = "cortex.autoStart has no effect"
"""A note on Mayros's file. Its own examination asks for that very key."""


def examine(config: Path | None, *, notify: bool = False) -> dict[str, list[Finding]]:
    """The findings by topic. Wrong settings end it early, since they say where everything else is."""
    try:
        loaded = load(config)
    except SupervisorError as error:
        mend = "Correct that, and run doctor again for the other checks."
        return {"settings": [fault("settings_invalid", line, mend) for line in str(error).splitlines()]}
    settings = loaded.settings
    report = {"settings": [ok(f"{loaded.file} is valid." if loaded.file else "No settings file; none is needed.")]}
    mend = "Change that setting, unless it is as you want it."
    report["settings"] += [
        warning("settings_note", f"{note}.", mend) for note in loaded.notes if _ASKED_FOR not in note
    ]
    if unusable := network.unusable_host(settings.cortex.host):
        report["settings"].append(unusable)
        return report

    layout = Layout(settings.cortex.data_dir)
    # The ports come first: if systemd holds one, looking at it starts the daemon.
    occupants = network.find_occupants(loaded)
    status, report["daemon"] = _examine_daemon(layout, config)
    installation = Installation(settings, layout, occupants, status)
    examinations = _EXAMINATIONS | ({"notify": notifications.send_trial} if notify else {})
    return report | {topic: list(_guarded(each, installation)) for topic, each in examinations.items()}


def _examine_daemon(layout: Layout, config: Path | None) -> tuple[client.Status | None, list[Finding]]:
    try:
        daemon = client.find(layout)
    except client.TooOld as error:
        message, _, mend = str(error).partition(". ")
        return None, [fault("daemon_version", f"{message}.", mend)]
    except client.TimedOut as error:
        mend = "If it stays so, kill that process and start it again. Acknowledged writes are on disk."
        return None, [fault("daemon_silent", str(error), mend)]
    except SupervisorError as error:
        return None, [_unreadable(error)]
    if daemon is None:
        return None, [ok("None is running. `cortex-supervisor ensure` starts one.")]
    status = daemon.status
    findings = [ok(f"It runs as PID {status['pid']} at {status['url']}.")]
    # A daemon with flags records no fingerprint. It differs from the file on purpose, and `reload` keeps it so.
    if daemon.contact.get("fingerprint") is not None and (note := drift.other_settings(daemon, config)):
        message, _, mend = note.partition(". ")
        findings.append(warning("settings_not_in_force", f"{message}.", mend))
    for reason in status["reasons"]:
        if (code := reason["code"]) not in _EXAMINED_ELSEWHERE:
            mend = ADVICE[code][1] if code in ADVICE else "Wait. If it lasts, see `cortex-supervisor logs`."
            mend = _MENDS.get(code, mend)
            findings.append((fault if reason["severity"] == "unhealthy" else warning)(code, reason["message"], mend))
    return status, findings


def _guarded(examination: Callable[[Installation], Iterable[Finding]], installation: Installation) -> Iterator[Finding]:
    try:
        yield from examination(installation)
    except (OSError, SupervisorError) as error:
        yield _unreadable(error)


def _unreadable(error: Exception) -> Finding:
    said = f"cannot read {error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
    return fault("unreadable", str(said), "Mend that file, or run this as the user and release that wrote it.")
