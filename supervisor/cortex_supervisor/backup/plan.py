"""A restore or import, worked out in full before anything changes: a file of requests, in the order that they go."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from heapq import merge
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.backup.differences import Difference, Life, between
from cortex_supervisor.backup.records import Keyed, Records
from cortex_supervisor.backup.stored import CHECKPOINT, Stored
from cortex_supervisor.cortex.messages import BODY_LIMIT
from cortex_supervisor.cortex.routes import API, Store
from cortex_supervisor.files import sync

FILE_NAME = "plan.sqlite"
EXAMPLES = 5

_VERSION = 1
_TABLES = f"""
    PRAGMA journal_mode = OFF;
    PRAGMA user_version = {_VERSION};
    CREATE TABLE heading (number INTEGER, client TEXT, total INTEGER);
    CREATE TABLE steps (done INTEGER PRIMARY KEY, method TEXT, target TEXT, body BLOB, id TEXT);
    CREATE TEMP TABLE changes (adds INTEGER, store TEXT, began REAL, target TEXT, body BLOB, id TEXT);
    CREATE UNIQUE INDEX temp.kept_ids ON changes (id) WHERE adds AND id != '';
    BEGIN;
"""
_PATHS = {Store.TRIPLES: f"{API}/triples", Store.MEMORIES: f"{API}/memory", Store.PROOFS: f"{API}/proofs"}
_BATCH = b'{"triples":[%b]}'


class Heading(NamedTuple):
    number: int
    """It follows that of the last plan, so one that was made before another ran is known to be stale."""
    client: str
    total: int


class Step(NamedTuple):
    done: int
    """How many changes have been made, with this one's."""
    method: str
    target: str
    body: bytes
    id: str
    """The memory or proof that it deletes, or the id that the one it makes used to have."""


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


def by_key(lives: Iterable[tuple[str, Life]], decide: Callable[[list[Life]], Difference]) -> Iterator[Difference]:
    return (decide([life for _, life in group]) for _, group in groupby(lives, itemgetter(0)))


def towards(wanted: Keyed, archive: Records) -> Iterator[Difference]:
    held = ((key, True, entry) for key, entry in archive.as_of())
    both = merge(held, ((key, False, entry) for key, entry in wanted), key=itemgetter(0))
    for _, group in groupby(both, itemgetter(0)):
        sides: tuple[list[Stored], list[Stored]] = [], []
        for _, is_held, entry in group:
            sides[is_held].append(entry)
        yield between(held=sides[True], wanted=sides[False])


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
        # Two entries cannot both answer to one old id.
        insert = "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        for row in _changes(differences, archive, protected, summary):
            if not plan.execute(insert, row).rowcount:
                plan.execute(insert, (*row[:-1], ""))
        # Deletes go first, since they make room for memories.
        rows = plan.execute("SELECT adds, target, body, id FROM changes ORDER BY adds, store DESC, began")
        plan.executemany("INSERT INTO steps VALUES (?, ?, ?, ?, ?)", _steps(rows))
        plan.execute("INSERT INTO heading VALUES (?, ?, ?)", Heading(number, client, summary.total))
        plan.execute("COMMIT")
    sync(path)
    return summary


def read_heading(path: Path) -> Heading:
    with closing(_open(path)) as plan:
        sql = "SELECT heading.* FROM heading, pragma_user_version WHERE user_version = ?"
        if (row := plan.execute(sql, [_VERSION]).fetchone()) is None:
            raise sqlite3.DatabaseError("another release wrote it")
        return Heading(*row)


def read_steps(path: Path, done: int, most: int) -> list[Step]:
    """The next few, of about the size of one request in all."""
    steps, size = list[Step](), 0
    with closing(_open(path)) as plan:
        for row in plan.execute("SELECT * FROM steps WHERE done > ? ORDER BY done LIMIT ?", [done, most]):
            if (size := size + len(row[3])) > BODY_LIMIT and steps:
                break
            steps.append(Step(*row))
    if not steps:
        raise sqlite3.DatabaseError("it is cut short")
    return steps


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
            entry_id = "" if entry.store == Store.TRIPLES else entry.id
            yield False, entry.store, entry.created_at, f"{_PATHS[Store(entry.store)]}/{entry.id}", b"", entry_id
        for entry in add:
            if (body := entry.body()) is None:
                summary.not_restorable += 1
                continue
            summary.add.take(entry)
            summary.protected += entry.is_protected(protected)
            old_id = "" if entry.store == Store.TRIPLES or archive.is_taken(entry.id) else entry.id
            yield True, entry.store, entry.created_at, _target_to_add(entry), body, old_id


def _target_to_add(entry: Stored) -> str:
    if entry.store == Store.MEMORIES:
        return f"{API}/memory/remember"
    is_checkpoint = entry.store == Store.PROOFS and entry.subject == CHECKPOINT
    return f"{API}/memory/checkpoint" if is_checkpoint else _PATHS[Store(entry.store)]


def _steps(rows: Iterable[tuple[bool, str, bytes, str]]) -> Iterator[Step]:
    done = 0
    for (adds, target), run in groupby(rows, itemgetter(0, 1)):
        if target == _PATHS[Store.TRIPLES]:
            for batch in _batches(body for _, _, body, _ in run):
                done += len(batch)
                if batch[1:]:
                    yield Step(done, "POST", f"{target}/batch", _BATCH % b",".join(batch), "")
                else:
                    yield Step(done, "POST", target, batch[0], "")
        else:
            for _, _, body, entry_id in run:
                done += 1
                yield Step(done, "POST" if adds else "DELETE", target, body, entry_id)


def _batches(bodies: Iterable[bytes]) -> Iterator[list[bytes]]:
    """As few as fit, since each costs Cortex two passes over the graph."""
    batch, size = list[bytes](), len(_BATCH)
    for body in bodies:
        if batch and size + len(body) > BODY_LIMIT:
            yield batch
            batch, size = [], len(_BATCH)
        batch.append(body)
        size += len(body) + 1
    yield batch
