"""What clients were told, and so what Cortex may hold. No I/O, and times are passed in."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    IN_DOUBT = "in doubt"
    REFUSED = "refused"


class Wrong(StrEnum):
    LOST = "lost"
    DOUBLED = "doubled"
    RESURRECTED = "resurrected"
    MISTOLD = "wrong in the history"
    UNACCEPTED = "stored though refused"


def outcome_of(status):
    """The proxy's 502 and 504 both say that the request was sent and that its fate is unknown."""
    if 200 <= status < 300:
        return Outcome.ACKNOWLEDGED
    return Outcome.IN_DOUBT if status in (502, 504) else Outcome.REFUSED


@dataclass(eq=False)
class Write:
    """One request. Until it is answered it is in doubt."""

    kind: str
    creates: bool
    sent: float
    ended: float = math.inf
    outcome: Outcome = Outcome.IN_DOUBT
    answer: str = ""

    @property
    def acknowledged(self):
        return self.outcome is Outcome.ACKNOWLEDGED


@dataclass(eq=False)
class Entry:
    """One triple, event, memory or proof. Twins are separate entries with the same name."""

    store: str
    name: str
    writes: list[Write] = field(default_factory=list)

    def may_be_present(self, start=math.inf, *, besides=None):
        """The truthful answers to "is it there?", for a question that was put at `start` and has been answered.

        A write stops counting once an acknowledged one that was sent after it had ended has ended too.
        """
        writes = [write for write in self.writes if write is not besides and write.outcome is not Outcome.REFUSED]
        settled = [write.sent for write in writes if write.acknowledged and write.ended < start]
        latest = max(settled, default=-math.inf)
        possible = {write.creates for write in writes if write.ended >= latest}
        return possible if settled else possible | {False}

    def has_surely_changed(self, creates, since):
        """Whether it was stored, or deleted, at least once, if it was first written after `since`."""
        stores = [write for write in self.writes if write.acknowledged and write.creates]
        if not stores or self.writes[0].sent < since:
            return False
        return creates or any(w.acknowledged and not w.creates and w.sent > stores[0].ended for w in self.writes)

    @property
    def was_deleted(self):
        return any(write.acknowledged and not write.creates for write in self.writes)


class Finding(NamedTuple):
    wrong: Wrong
    store: str
    name: str
    copies: int
    at: float
    seen: str


class Model:
    def __init__(self):
        self.writes = []
        self.entries = defaultdict(list)
        """By store and name."""
        self.lookups = Counter()
        """By who answered."""
        self.repeats = 0
        """Of keyed writes."""
        self._findings = {}

    @property
    def findings(self):
        """Each once, however often it was seen."""
        return list(self._findings.values())

    def count(self, wrong):
        return sum(finding.copies for finding in self.findings if finding.wrong is wrong)

    def entry(self, store, name):
        self.entries[store, name].append(entry := Entry(store, name))
        return entry

    def begin(self, kind, entries, *, creates, at):
        self.writes.append(write := Write(kind, creates, at))
        for entry in entries:
            entry.writes.append(write)
        return write

    def end(self, write, outcome, answer="", *, at):
        write.outcome, write.answer, write.ended = outcome, answer, at

    def observe(self, entry, write, *, present):
        """A duplicate's 500 or a delete's 404 can show a fault that a later write would hide."""
        if present not in entry.may_be_present(write.sent, besides=write):
            wrong = Wrong.LOST if not present else Wrong.RESURRECTED if entry.was_deleted else Wrong.UNACCEPTED
            self._find(wrong, entry.store, entry.name, 1, write.ended, f"a {write.kind} got {write.answer}")

    def check(self, listed, where, *, at):
        """`listed` has a store and name for each copy that Cortex holds, read with no write under way."""
        held = Counter(listed)
        for key in sorted(held.keys() | self.entries.keys()):
            entries = self.entries.get(key, ())
            possible = [entry.may_be_present() for entry in entries]
            least, most = sum(False not in each for each in possible), sum(True in each for each in possible)
            if least <= held[key] <= most:
                continue
            if held[key] < least:
                wrong = Wrong.LOST
            elif any(entry.was_deleted and True not in each for entry, each in zip(entries, possible, strict=True)):
                wrong = Wrong.RESURRECTED
            else:
                wrong = Wrong.DOUBLED if most else Wrong.UNACCEPTED
            seen = f"{where} listed {held[key]}, not {least if least == most else f'{least} to {most}'}"
            self._find(wrong, *key, max(least - held[key], held[key] - most), at, seen)

    def check_history(self, told, *, whole_since, at):
        """`told` has a store, a name and whether it was a store, for each line of `history`.

        The history may lack writes from before `whole_since`, when the archive was last filled again or purged.
        """
        lines = Counter(told)
        net = Counter({key: lines[*key, True] - lines[*key, False] for key in {line[:2] for line in lines}})
        self.check(net.elements(), "the history", at=at)
        for key, entries in self.entries.items():
            for creates in (True, False):
                writes = [write for entry in entries for write in entry.writes if write.creates is creates]
                most = sum(write.outcome is not Outcome.REFUSED for write in writes)
                least = sum(entry.has_surely_changed(creates, whole_since) for entry in entries)
                if not least <= (count := lines[*key, creates]) <= most:
                    seen = f"it was {'stored' if creates else 'deleted'} {count} times there, not {least} to {most}"
                    self._find(Wrong.MISTOLD, *key, 1, at, seen)

    def _find(self, wrong, store, name, copies, at, seen):
        self._findings.setdefault((wrong, store, name), Finding(wrong, store, name, copies, at, seen))
