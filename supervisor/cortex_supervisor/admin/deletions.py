"""Finds the last day's large deletions in the archive. Nothing is remembered, so an undo or a restore clears them."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from cortex_supervisor.archive import trace_expiry
from cortex_supervisor.archive.file import count_live
from cortex_supervisor.backup.differences import RESTORE
from cortex_supervisor.policy.deletions import Deletes, Deletion, large_deletions
from cortex_supervisor.policy.recap import DAY
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import in_thread

LOOK_SECONDS = 1.0
REFRESH_SECONDS = 600.0
_SHARE_OF_A_CORE = 0.02

# An update is a delete and then a create, so a triple whose subject and predicate got a later value is not gone.
# What a restore or the expiry of traces deletes, the owner has asked for.
# SQLite uses a partial index only if the query repeats its condition, here `repeats OR NOT stores`.
_DELETES = f"""
    WITH gone AS MATERIALIZED (
        SELECT number, at, client, store, subject, predicate, created_at
        FROM changes AS c INDEXED BY expiring_changes CROSS JOIN entries ON n = entry
        WHERE (repeats OR NOT stores) AND NOT stores AND NOT repeats AND at > ? AND NOT live AND content NOT NULL
        AND (client ISNULL OR (client || ':' NOT GLOB '{RESTORE}:*' AND client != '{trace_expiry.CLIENT}'))
        AND NOT EXISTS (SELECT 1 FROM changes WHERE entry = n AND number > c.number AND stores)
    ), latest AS MATERIALIZED (
        SELECT subject, predicate, max(created_at) AS at FROM (
            SELECT subject, predicate, created_at FROM entries INDEXED BY live_by_subject
            WHERE live AND store = 'triples' AND subject IN (SELECT subject FROM gone)
            UNION ALL SELECT subject, predicate, created_at FROM gone WHERE store = 'triples'
        ) GROUP BY subject, predicate
    ), minutes AS (
        SELECT json_array(min(number), max(gone.at), client, store, count(*)) AS row
        FROM gone LEFT JOIN latest USING (subject, predicate) WHERE NOT coalesce(latest.at > gone.at, 0)
        GROUP BY client, store, CAST(gone.at / 60 AS INTEGER)
    )
    SELECT json_group_array(json(row)) FROM minutes
"""


async def watch_deletions(report: Report) -> None:
    """Keeps `report.deletions` up to date, on a connection of its own so that the archive never waits."""
    feed, seen, refresh_at = report.supervisor.archive.feed, -1, 0.0
    while True:
        cost = 0.0
        is_due = feed.applied != seen or time.monotonic() >= refresh_at
        if is_due and not report.supervisor.folder.displacement():
            with suppress(sqlite3.Error):  # The archive reports its own troubles.
                position = feed.applied
                report.deletions, cost = await in_thread(find_deletions, report.layout.archive, time.time())
                seen, refresh_at = position, time.monotonic() + REFRESH_SECONDS
        await asyncio.sleep(max(LOOK_SECONDS, cost / _SHARE_OF_A_CORE))


def find_deletions(archive: Path, now: float) -> tuple[list[Deletion], float]:
    """With the CPU time that it took."""
    began = time.thread_time()
    with closing(sqlite3.connect(f"{archive.absolute().as_uri()}?mode=ro", timeout=0, uri=True)) as connection:
        connection.execute("BEGIN")
        rows = json.loads(connection.execute(_DELETES, [now - DAY]).fetchone()[0])
        deletions = large_deletions(map(Deletes._make, rows), count_live(connection))
    return deletions, time.thread_time() - began
