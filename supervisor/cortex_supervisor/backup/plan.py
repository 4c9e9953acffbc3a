"""A restore or import, worked out in full before anything changes: a file of requests, in the order that they go."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from heapq import merge
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.backup.differences import FOR_EVER, Cut, Difference, Life, between, undoing
from cortex_supervisor.backup.records import Keyed, Records
from cortex_supervisor.backup.stored import Stored
from cortex_supervisor.cortex.routes import API, Store
from cortex_supervisor.files import sync
from cortex_supervisor.journal.file import PAGE_BYTES

FILE_NAME = "plan.sqlite"
EXAMPLES = 5

_VERSION = 2
"""Version 1 lacks the last columns of both tables, and has its triples in batches."""
_TABLES = f"""
    PRAGMA journal_mode = OFF;
    PRAGMA user_version = {_VERSION};
    CREATE TABLE heading (number, client, total, as_of);
    CREATE TABLE steps (done INTEGER PRIMARY KEY, method, target, body, id, created_at, earlier_ids);
    CREATE TEMP TABLE changes (store, method, target, body, id, created_at, earlier_ids);
    BEGIN;
"""
_PATHS = {"triples": f"{API}/triples", "memories": f"{API}/memory", "proofs": f"{API}/proofs"}
_CREATES = {"memory": f"{API}/memory/remember", "checkpoint": f"{API}/memory/checkpoint"}


class Heading(NamedTuple):
    number: int
    """It follows that of the last plan or purge, so one that was made before another ran is known to be stale."""
    client: str
    total: int
    as_of: int = FOR_EVER
    """The last change that the plan knows of."""


class Step(NamedTuple):
    done: int
    """How many changes have been made, with this one's."""
    method: str
    target: str
    body: bytes
    id: str
    """The entry that it deletes, or the id that the one it makes used to have."""
    created_at: float = 0.0
    """The first date of the entry that it makes, if that is known."""
    earlier_ids: str = ""


@dataclass
class Tally:
    counts: dict[str, int] = field(default_factory=lambda: {store.value: 0 for store in Store})
    examples: list[Stored] = field(default_factory=list)

    def take(self, entry: Stored) -> None:
        self.counts[entry.store] += 1
        if len(self.examples) < EXAMPLES:
            self.examples.append(entry)


@dataclass
class Summary:
    add: Tally = field(default_factory=Tally)
    delete: Tally = field(default_factory=Tally)
    protected: int = 0
    not_restorable: int = 0
    irreversible: int = 0
    """Deletes that no later restore can undo."""

    @property
    def total(self) -> int:
        return sum(self.add.counts.values()) + sum(self.delete.counts.values())

    def document(self) -> dict[str, object]:
        limits = {"notRestorable": self.not_restorable, "irreversible": self.irreversible}
        return {"add": self.add.counts, "delete": self.delete.counts, "protected": self.protected, **limits}


def by_key(lives: Iterable[tuple[str, Life]], decide: Callable[[list[Life]], Difference]) -> Iterator[Difference]:
    return (decide([life for _, life in group]) for _, group in groupby(lives, itemgetter(0)))


def without(client: str, cut: Cut, archive: Records, until: int = FOR_EVER) -> Iterator[Difference]:
    """Undoes what one client did from the cut to the change `until`."""
    return by_key(archive.changed_by(client, cut, until), partial(undoing, cut=cut, client=client, until=until))


def towards(wanted: Keyed, archive: Records) -> Iterator[Difference]:
    held = ((key, True, entry) for key, entry in archive.as_of())
    both = merge(held, ((key, False, entry) for key, entry in wanted), key=itemgetter(0))
    for _, group in groupby(both, itemgetter(0)):
        sides: tuple[list[Stored], list[Stored]] = [], []
        for _, is_held, entry in group:
            sides[is_held].append(entry)
        yield between(held=sides[True], wanted=sides[False])


def adding(wanted: Keyed, archive: Records) -> Iterator[Difference]:
    """A live entry stands for a wanted one that says the same, and for one with its id, as a listing shows it."""
    for add, twins in towards(wanted, archive):
        missing = [entry for entry in add if entry.store == "triples" or not archive.is_taken(entry.id)]
        yield Difference(missing[len(twins) :])


def write(
    path: Path,
    number: int,
    client: str,
    differences: Iterable[Difference],
    archive: Records,
    protected: Collection[str],
) -> Summary:
    summary = Summary()
    with closing(sqlite3.connect(path, isolation_level=None)) as plan:
        plan.executescript(_TABLES)
        changes = _changes(differences, archive, protected, summary)
        plan.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", changes)
        # Two entries cannot answer to one old id.
        keeping = "method = 'POST' AND store != 'triples'"
        plan.execute(
            f"""UPDATE changes SET id = '', earlier_ids = ''
            WHERE {keeping} AND rowid NOT IN (SELECT min(rowid) FROM changes WHERE {keeping} GROUP BY id)"""
        )
        # Deletes go first, since they make room for memories.
        plan.execute(
            """INSERT INTO steps SELECT NULL, method, target, body, id, created_at, earlier_ids FROM changes
            ORDER BY method, store DESC, created_at, rowid"""
        )
        plan.execute("INSERT INTO heading VALUES (?, ?, ?, ?)", (number, client, summary.total, archive.last_change))
        plan.execute("COMMIT")
    sync(path)
    return summary


def read_heading(path: Path) -> Heading:
    with closing(_open(path)) as plan:
        sql = "SELECT heading.* FROM heading, pragma_user_version WHERE user_version <= ?"
        if (row := plan.execute(sql, [_VERSION]).fetchone()) is None:
            raise sqlite3.DatabaseError("a newer release wrote it")
        return Heading(*row)


def read_steps(path: Path, done: int, most_requests: int) -> list[Step]:
    """The next few, of about the size of one request in all. New triples count as one request, as they go together."""
    steps, size, requests = list[Step](), 0, 0
    with closing(_open(path)) as plan:
        for step in (Step(*row) for row in plan.execute("SELECT * FROM steps WHERE done > ? ORDER BY done", [done])):
            size, requests = size + len(step.body) + 1, requests + (step.target != _PATHS["triples"])
            if steps and (size > PAGE_BYTES or requests > most_requests):
                break
            steps.append(step)
    if not steps:
        raise sqlite3.DatabaseError("it is cut short")
    return steps


def read_outline(path: Path, done: int, most: int) -> list[tuple[str, str, str]]:
    """The method, target and id of the next steps."""
    with closing(_open(path)) as plan:
        sql = "SELECT method, target, id FROM steps WHERE done > ? ORDER BY done LIMIT ?"
        return plan.execute(sql, [done, most]).fetchall()


def _open(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1&mode=ro", uri=True)


def _changes(
    differences: Iterable[Difference], archive: Records, protected: Collection[str], summary: Summary
) -> Iterator[tuple[object, ...]]:
    for add, delete in differences:
        for entry in delete:
            summary.delete.take(entry)
            summary.protected += entry.is_protected(protected)
            summary.irreversible += entry.body() is None
            yield entry.store, "DELETE", f"{_PATHS[entry.store]}/{entry.id}", b"", entry.id, 0.0, ""
        for entry in add:
            if (body := entry.body()) is None:
                summary.not_restorable += 1
                continue
            summary.add.take(entry)
            summary.protected += entry.is_protected(protected)
            if (kind := entry.kind) == "triple":
                yield entry.store, "POST", _PATHS["triples"], body, entry.id, entry.created_at, ""
                continue
            ids = [each for each in entry.ids if not archive.is_taken(each, entry)] or [""]
            target = _CREATES.get(kind, _PATHS[entry.store])
            yield entry.store, "POST", target, body, ids[0], entry.created_at, ",".join(ids[1:])
