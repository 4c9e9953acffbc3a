"""What search reads from the archive. Everything here blocks, and runs on the archive's thread."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from cortex_supervisor.archive.file import BLOCK, ArchiveFile
from cortex_supervisor.archive.traces import IS_TRACE
from cortex_supervisor.backup.differences import RESTORE
from cortex_supervisor.backup.records import ENTRY
from cortex_supervisor.backup.stored import Stored
from cortex_supervisor.search.query import BadQuery
from cortex_supervisor.sqlite import ANY_OF, listing
from cortex_supervisor.words import mebibytes

STAMP_LENGTH = 16
"""An entry's stamp is this much of the end of its id. It shows when a row's number has passed to another entry."""

LARGEST_PAGE = 32 * 1024**2

_BATCH_BYTES = 256 * 1024
_SIZE = "length(subject) + coalesce(length(predicate), 0) + length(content)"
# The first of some rows, up to `_BATCH_BYTES`. It is recursive so as to stop there: `length` reads the whole entry.
_FIRST_BATCH = f"""WITH RECURSIVE batch (n, taken, bytes) AS (
        SELECT NULL, 0, 0 UNION ALL
        SELECT e.n, taken + 1, bytes + coalesce({_SIZE}, 0) FROM batch CROSS JOIN entries AS e
        ON e.n = json_extract(?, '$[' || taken || ']') WHERE bytes < {_BATCH_BYTES}
    ) SELECT n FROM batch WHERE taken"""

_IS_SEARCHED = f"live AND store != 'proofs' AND NOT ({IS_TRACE})"
_ITS_STORES = "FROM changes WHERE entry = n AND stores AND NOT repeats"
# Who stored an entry: a restore only if the history has nobody else. The 0 carries "no client" through coalesce.
STORED_BY = f"""nullif(coalesce(
    (SELECT coalesce(client, 0) {_ITS_STORES}
        AND (client ISNULL OR (client != '{RESTORE}' AND client NOT GLOB '{RESTORE}:*')) ORDER BY number DESC),
    (SELECT client {_ITS_STORES} ORDER BY number DESC)), 0)"""

Stamps = Mapping[int, str]
"""By the number of the entry's row in the archive."""


class Difference(NamedTuple):
    """What the index must do to agree with one block of the archive."""

    remove: list[int]
    add: dict[int, Stored]
    is_all: bool
    """False if the block has more to add than one batch may hold."""


def rows_of(block: int) -> tuple[int, int]:
    return block * BLOCK, (block + 1) * BLOCK - 1


def compare(block: int, indexed: Stamps, file: ArchiveFile) -> Difference:
    sql = f"SELECT n, substr(id, -{STAMP_LENGTH}) FROM entries WHERE n BETWEEN ? AND ? AND {_IS_SEARCHED}"
    stamps = dict(file.pairs(sql, *rows_of(block)))
    remove = [n for n, stamp in indexed.items() if stamps.get(n) != stamp]
    if not (missing := [n for n, stamp in stamps.items() if indexed.get(n) != stamp]):
        return Difference(remove, {}, is_all=True)
    batch = file.column(_FIRST_BATCH, listing(missing))
    sql = f"""SELECT json_group_array(json_array(n, store, id, subject, predicate, content))
        FROM entries WHERE n IN {ANY_OF}"""
    rows = json.loads(file.connection.execute(sql, [listing(batch)]).fetchone()[0])
    added = {n: Stored(*parts) for n, *parts in rows}
    return Difference(remove, added, is_all=len(batch) == len(missing))


def look_up(found: Stamps, file: ArchiveFile) -> dict[int, tuple[Stored, str | None]]:
    """Those that are still there, each with the client that stored it."""
    sql = f"SELECT n, {STORED_BY}, {ENTRY} FROM entries AS e WHERE n IN {ANY_OF} AND {_IS_SEARCHED}"
    if file.column(f"SELECT total({_SIZE}) FROM entries WHERE n IN {ANY_OF}", listing(found))[0] > LARGEST_PAGE:
        raise BadQuery(f"those results come to more than {mebibytes(LARGEST_PAGE)}. Ask for fewer, with a lower limit.")
    entries = {n: (Stored(*parts), client) for n, client, *parts in file.connection.execute(sql, [listing(found)])}
    return {n: each for n, each in entries.items() if any(name.endswith(found[n]) for name in each[0].ids)}
