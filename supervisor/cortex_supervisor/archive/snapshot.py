"""The snapshot that Cortex is to start from: its own, with our limits and the archive's memories."""

import json
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass, field

from cortex_supervisor.cortex.memories import Entry, most_size_of, size_of
from cortex_supervisor.cortex.snapshot import ENTRIES, Snapshot, is_loadable
from cortex_supervisor.settings.models import Memories


@dataclass
class Amendment:
    limits: Memories
    live: Set[str]
    """The ids of the archive's memories."""
    read: Callable[[Set[str]], Mapping[str, str] | None]
    """Gives some of them as JSON text, or None if it cannot. After a kill, few of them are needed."""
    ended: Collection[str]
    held: Collection[str]
    """What the last Cortex had not evicted, as far as we know."""
    first_dates: Mapping[str, int] = field(default_factory=dict)
    """Cortex dates a memory from the request, and only its snapshot can give it an earlier date."""
    was_replaced: bool = False
    """Cortex's own snapshot was of no use, so every memory counts as put back."""
    given: set[str] | None = None
    """The ids in the snapshot last made; None if it was left alone."""
    strangers: list[Entry] = field(default_factory=list)
    put_back: set[str] = field(default_factory=set)
    came_back: int = 0

    def __call__(self, snapshot: Snapshot | None) -> Snapshot | None:
        """None for one that is not of the form that we know."""
        self.given = None
        snapshot = snapshot or Snapshot.empty()
        if (document := snapshot.document) is None:
            return None
        found = {entry["id"]: entry for entry in document["stm_entries"]}
        long_term = {entry["id"] for entry in document["ltm_entries"]}
        kept = {each: entry for each, entry in found.items() if each not in self.ended}
        strangers = [entry for each, entry in kept.items() if each not in self.live]
        if (texts := self.read(self.live - kept.keys() - long_term)) is None:
            return None
        missing = {each: {"id": each, **json.loads(text)} for each, text in texts.items()}
        entries = kept | {each: entry for each, entry in missing.items() if is_loadable(entry)}
        # To look at every memory takes longer than Cortex takes to load them, and fail if it must.
        most_bytes = most_size_of(len(entries), len(snapshot.files[ENTRIES]) + len("".join(texts.values()).encode()))
        all_fit = len(entries) <= self.limits.max_entries and most_bytes <= self.limits.max_bytes
        if not all(map(is_loadable, strangers if all_fit else kept.values())):
            return None
        if not all_fit:
            entries = within(self.limits, entries, {*(self.held or kept), *(entry["id"] for entry in strangers)})
        self.given = entries.keys() | long_term
        self.strangers, self.put_back, self.came_back = strangers, entries.keys() - kept.keys(), len(found) - len(kept)
        if self.was_replaced:
            self.put_back, self.came_back = set(entries), 0
        misdated = [
            (entries[each], at)
            for each, at in self.first_dates.items()
            if each in entries and entries[each].get("metadata", {}).get("created_at", 0) > at
        ]
        entries |= {entry["id"]: entry | {"metadata": entry["metadata"] | {"created_at": at}} for entry, at in misdated}
        limits = {"max_entries": self.limits.max_entries, "max_memory_bytes": self.limits.max_bytes}
        if entries.keys() == found.keys() and not misdated and limits.items() <= document["config"]["stm"].items():
            return snapshot
        return snapshot.with_document(document | {"stm_entries": list(entries.values())}, **limits)


def within(limits: Memories, entries: dict[str, Entry], held: Collection[str]) -> dict[str, Entry]:
    """Evicted memories return only once there is room for all. Otherwise each would cost one that is held."""
    sizes = {each: size_of(entry) for each, entry in entries.items()}
    if len(entries) <= limits.max_entries and sum(sizes.values()) <= limits.max_bytes:
        return entries
    newest_first = sorted(entries.keys() & held, key=lambda each: -entries[each]["metadata"]["created_at"])
    chosen, room = {}, limits.max_bytes
    for each in newest_first[: limits.max_entries]:
        if sizes[each] <= room:
            chosen[each], room = entries[each], room - sizes[each]
    return chosen
