"""The status document in an owner's terms: is Cortex the cause, is any data at risk, and what is there to do."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from cortex_supervisor.archive.repairs import BEYOND_REPAIR
from cortex_supervisor.backup.differences import RESTORE
from cortex_supervisor.cortex.routes import Feature, Store
from cortex_supervisor.policy.recap import DAY
from cortex_supervisor.policy.standing import Standing, worst
from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.words import counted, duration

Level = Literal["good", "warn", "bad", "none"]
Document = Mapping[str, Any]


class Reply(NamedTuple):
    level: Level
    headline: str
    detail: str = ""
    """Commands stand between backticks."""


PUT_BACK = (
    "The archive has them, and puts them back once the supervisor runs Cortex itself. For that, leave the other "
    "Cortex stopped and cortex.autoStart on."
)
"""Ends the message of the only kind of loss that mends by itself."""

_MORE_ROOM = (
    "Make room for memories",
    "Raise the limits under supervisor.memories, then run `cortex-supervisor reload` and `restart`. Or forget some.",
)
ADVICE = {
    "data_displaced": ("Put the data folder back", "Or run `cortex-supervisor stop`, and start the daemon again."),
    "data_missing": (
        "Restore the data, or accept its loss",
        "Put the folder back, or run `cortex-supervisor restore FILE` or `cortex-supervisor accept-loss`.",
    ),
    "journal_unwritable": ("Free disk space", "Make room for the data folder, or mend its permissions."),
    "cortex_failed": (
        "Mend Cortex, then restart it",
        "Read `cortex-supervisor logs` and `cortex-supervisor doctor`, then run `cortex-supervisor restart`.",
    ),
    "cortex_absent": ("Provide a Cortex", "`cortex-supervisor doctor` says what is missing or in the way."),
    "cortex_unhealthy": ("Read Cortex's log", "`cortex-supervisor logs` shows what it says."),
    "journal_full": (
        "Make room in the journal",
        "Bring Cortex back, use `cortex-supervisor queue drop`, or raise the limits under supervisor.journal.",
    ),
    "journal_damaged": ("Look at the damaged journal", "Save what you need from it, then remove its folder."),
    "snapshot_damaged": ("Look at the damaged snapshot", "Save what you need from it, then remove its folder."),
    "spare_port": (
        "Stop the other Cortex",
        "The supervisor then takes over. If Mayros runs it, run `cortex-supervisor setup mayros`.",
    ),
    "writes_rejected": (
        "Decide on the rejected writes",
        "See `cortex-supervisor queue list`, then `queue retry` or `queue drop` them.",
    ),
    "client_refused": ("Look at the refused client", "Its writes are too large, or of a shape that Cortex refuses."),
    "check_pending": ("Wait for the first check", "If it lasts, see `cortex-supervisor logs`."),
    "check_failing": ("Look at the failing check", "Mend what it watches. It passes again by itself."),
    "flush_failing": ("Find why Cortex cannot save", "See `cortex-supervisor logs`, and the disk's free space."),
    "archive_unwritable": ("Free disk space", "Make room for the data folder, or mend its permissions."),
    "memory_full": _MORE_ROOM,
    "memory_nearly_full": _MORE_ROOM,
    "backup_failing": ("Mend the backups", "Check supervisor.backup.folder: its disk, permissions and free space."),
    "backup_overdue": ("Mend the backups", "They need a filled archive, and a supervisor.backup.folder that answers."),
    "breaker_open": ("Wait, or read the log", "It is tried again by itself. `cortex-supervisor logs` says why."),
}
"""For the reasons that may need a person, the most pressing first."""

_RISKS = {
    "data_displaced": Reply("bad", "Yes", "The daemon's files have been moved or deleted, and new writes are refused."),
    "data_missing": Reply("bad", "Yes, it is missing", "The data folder no longer holds what it did."),
    "journal_damaged": Reply(
        "bad", "Some may be lost", "A damaged journal may have held writes that the archive lacks."
    ),
    "snapshot_damaged": Reply("bad", "Some may be lost", "Only memories written through the proxy were put back."),
    "journal_unwritable": Reply("bad", "New writes are refused", "Clients get an error. Accepted writes are kept."),
    "journal_full": Reply("bad", "New writes are refused", "Clients get an error. Accepted writes are kept."),
    "memory_full": Reply("warn", "Memories are being evicted", "Only the archive holds those, until Cortex has room."),
    "spare_port": Reply("warn", "Writes are unprotected", "Clients reach another Cortex directly, with no journal."),
    "writes_rejected": Reply("warn", "Some writes were rejected", "They are kept on disk, but are not in Cortex."),
    "client_refused": Reply("warn", "One client's writes are refused", "It gets an error for each. None is stored."),
}

_REFUSING = {"journal_full", "journal_unwritable", "data_displaced"}
_WORKING = Reply("good", "No", "Cortex is running and answering.")
_NOTHING = Reply("good", "Nothing", "If an agent is quiet, look elsewhere.")
_PAST_CAUSES = {
    "repair": "It had lost data, which was put back from the archive.",
    "loss": "It may have lost writes.",
    "outage": "But clients went through an outage.",
    "requests": "But some requests were slow, fell back or failed.",
}
"""By kind of note, the gravest first."""

_FALLBACKS = {
    Feature.GRAPH: ("empty", "queued"),
    Feature.MEMORY: ("empty", "queued"),
    Feature.EVENTS: ("empty", "queued"),
    Feature.P2P: ("empty", "skipped"),
    Feature.OTHER: ("an error", "an error"),
}


def advise(status: Document, now: float) -> dict[str, Reply]:
    recent = [incident for incident in reversed(status["incidents"]) if now - incident["at"] < DAY]
    notes = {note["kind"]: note for note in reversed(status["lastDay"]["notes"])}
    cause, data, action = _cause(status), _present_risk(status), _action(status)
    pasts = [kind for kind in _PAST_CAUSES if kind in notes]
    if cause.level == "good" and pasts:
        past = next((kind for kind in pasts if notes[kind]["level"] != "none"), pasts[0])
        level: Level = "none" if notes[past]["level"] == "none" else "warn"
        cause = Reply(level, "Not now", f"{cause.detail} {_PAST_CAUSES[past]} See the last day, below.")
        if action is _NOTHING:
            action = Reply("good", "Nothing", "An agent that went wrong at that time can simply try again.")
    remedy = None
    if loss := _open_loss(recent):
        harm = Reply("bad", "Some may be lost", loss["message"])
        remedy = Reply("warn", "Get the writes back", "Follow the steps under “Is any data at risk?”.")
    elif lost := next((each for each in recent if each["kind"] == "repair" and BEYOND_REPAIR in each["message"]), None):
        harm = Reply("bad", "Some was lost", lost["message"])
        remedy = Reply("warn", "Store it again", "`cortex-supervisor logs` has more.")
    elif deletion := notes.get("deletion"):
        harm = Reply("warn", "Much was deleted", f"{deletion['message']} The archive still has it.")
        remedy = Reply("warn", "Undo it, unless it was meant", "The way back is under the last day, below.")
    else:
        harm = _backups(status, now)
    # A standing risk comes before a past one, unless that is graver.
    data = data if data and (data.level == "bad" or harm.level != "bad") else harm
    return {"cause": cause, "data": data, "action": remedy if remedy and action.level == "good" else action}


def service(status: Document, feature: Feature, *, backlog: bool) -> dict[str, str]:
    """What a client of this feature gets now. `backlog` is whether earlier writes of its queue still wait."""
    reads, writes = _FALLBACKS[feature]
    journalled = writes == "queued"
    if journalled:
        standing = status["archive"]["answers"][Store.MEMORIES if feature is Feature.MEMORY else Store.TRIPLES]
        reads = {Standing.SURE: "from the archive", Standing.UNSURE: "from the archive, stale"}.get(standing, reads)
    if journalled and status["stopping"]:
        writes = "an error"
    phase, breaker = Phase(status["cortex"]["state"]), status["breakers"][feature]
    if phase is not Phase.RUNNING:
        form = "held, then {}" if phase.returning else "{}"
    elif "cortex_silent" in _codes(status):
        form = "{}"
    elif breaker != "closed":
        form = "{}" if breaker == "open" else "on trial, or {}"
    else:
        form = "live, after the queue" if backlog else "live"
    refused = journalled and not _codes(status).isdisjoint(_REFUSING)
    return {"reads": form.format(reads), "writes": "refused" if refused else form.format(writes)}


def _codes(status: Document) -> set[str]:
    return {reason["code"] for reason in status["reasons"]}


def _open_loss(latest_first: Sequence[Document]) -> Document | None:
    """One that neither our own Cortex nor a restore has made good."""
    is_put_back = False
    for incident in latest_first:
        kind, message = incident["kind"], incident["message"]
        if kind == "restore" and message.startswith(f"{RESTORE} made "):  # An undo or an import has another name.
            break
        if kind == "loss" and incident["level"] != "bad":
            is_put_back = True
        elif kind == "loss" and not (is_put_back and message.endswith(PUT_BACK)):
            return incident
    return None


def _cause(status: Document) -> Reply:
    codes, phase = _codes(status), Phase(status["cortex"]["state"])
    reads = {
        Standing.SURE: "Reads come from the archive.",
        Standing.UNSURE: "Reads come from the archive, but may be stale. Protected names are refused.",
        Standing.NONE: "Reads come back empty, so agents recall nothing.",
    }[worst(status["archive"]["answers"].values())]
    if phase is not Phase.RUNNING:
        if phase.returning and "cortex_failed" not in codes:
            return Reply("warn", "Yes, for now", f"Cortex is not ready. {reads}")
        return Reply("bad", "Yes", f"Cortex is not running. {reads}")
    if "cortex_unhealthy" in codes:
        return Reply("bad", "Yes", "Cortex says that it is unhealthy.")
    if "cortex_silent" in codes:
        return Reply("bad", "Yes", f"Cortex answers nothing. {reads}")
    if "breaker_open" in codes:
        tripped = [feature for feature, state in status["breakers"].items() if state != "closed"]
        return Reply("warn", "In part", f"Cortex keeps failing these requests: {', '.join(tripped)}.")
    if "data_missing" in codes:
        return Reply("bad", "Yes", "Cortex answers, but without the data that it had.")
    if "archive_repairing" in codes:
        return Reply("warn", "Yes, for now", "Cortex lost data, which is being put back from the archive.")
    if "cortex_degraded" in codes:
        return Reply("warn", "Possibly", "Cortex answers, but says that it is degraded.")
    if codes & _REFUSING:
        return Reply("warn", "No, it is the journal", "Cortex answers reads, but the journal takes no writes.")
    if "writes_pending" in codes:
        return Reply("warn", "Possibly", "Cortex is catching up on queued writes, so reads may lag.")
    if "spare_port" in codes:
        return Reply("warn", "Unknown", "Clients reach that Cortex directly, so their requests are not seen here.")
    if "check_failing" in codes:
        return Reply("good", "No", "Cortex is running, but a check on something else fails.")
    return _WORKING


def _present_risk(status: Document) -> Reply | None:
    codes, cortex = _codes(status), status["cortex"]
    if risk := next((reply for code, reply in _RISKS.items() if code in codes), None):
        return risk
    if cortex["state"] == Phase.RUNNING and not cortex["owned"]:
        return Reply("warn", "Only if Cortex crashes", "Somebody else runs it, so what it has not saved is not resent.")
    if status["archive"]["state"] == "filling":
        return Reply("warn", "Until it is copied", "New writes are on disk. The archive does not have older data yet.")
    return None


def _backups(status: Document, now: float) -> Reply:
    """When nothing is wrong in the data folder, what remains is the loss of that folder."""
    backup, pending, codes = status["backup"], status["journal"]["pending"], _codes(status)
    kept = f"Safe on disk until Cortex takes them: {counted(pending, 'write')}."
    kept = kept if pending else "Every acknowledged write is on disk."
    if backup is None:
        return Reply("warn", "If the disk fails", f"{kept} Scheduled backups are off, and no other is known.")
    last = f"There is no backup in {backup['folder']}"
    if backup["lastAt"]:
        last = f"The last good backup is {duration(now - backup['lastAt'])} old, in {backup['folder']}"
        if backup["sharesDisk"]:
            last += ", on the same disk as the data"
        elif not backup["error"]:  # A folder that cannot be seen is on no known disk.
            last += ", on another file system"
    if not codes.isdisjoint(("backup_failing", "backup_overdue")):
        return Reply("warn", "Backups are not being made", f"{kept} {last}.")
    if not backup["lastAt"]:
        if not any(status["archive"][store] for store in Store):
            return Reply("good", "No", "Nothing is stored, so there is no backup yet.")
        return Reply("warn", "There is no backup yet", f"{kept} The first backup will go to {backup['folder']}.")
    if backup["sharesDisk"]:
        return Reply("none", "Only if this disk fails", f"{kept} {last}.")
    return Reply("good", "No", f"{kept} {last}.")


def _action(status: Document) -> Reply:
    severities = {reason["code"]: reason["severity"] for reason in reversed(status["reasons"])}
    if pressing := [code for code in ADVICE if code in severities]:
        grave = [code for code in pressing if severities[code] == "unhealthy"]
        return Reply("bad" if grave else "warn", *ADVICE[(grave or pressing)[0]])
    if status["stopping"]:
        return Reply("warn", "Start it again if you need it", "The supervisor was asked to stop.")
    if severities:
        return Reply("good", "Wait", "This should pass by itself. If it lasts, see `cortex-supervisor logs`.")
    return _NOTHING
