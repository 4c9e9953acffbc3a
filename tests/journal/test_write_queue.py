"""The journal's classes on a real file, with no daemon and no Cortex."""

import asyncio
import json
from contextlib import asynccontextmanager

from structlog.testing import capture_logs

from cortex_supervisor.cortex.messages import JSON_HEADER, Request
from cortex_supervisor.cortex.routes import lookup
from cortex_supervisor.folder import FolderWatcher
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.supervise.phases import View
from cortex_supervisor.upstream.breakers import Breakers
from cortex_supervisor.waiting import cancel
from tests.support import api


@asynccontextmanager
async def opened(folder):
    layout, current, view = Layout(folder), Current(Settings(), folder), View(lambda: 0.0)
    layout.create()
    incidents = Incidents(layout.incidents)
    breakers = Breakers(current.settings.cortex.resilience, incidents, view.watch)
    journal = Journal(layout, FolderWatcher(layout), current, view, breakers, incidents)
    running = asyncio.create_task(journal.file.run())
    try:
        yield journal
    finally:
        await cancel(running)
        journal.file.close()


async def enqueue(journal, name):
    return await enqueue_body(journal, api.TRIPLES, api.triple(name))


async def enqueue_body(journal, path, document):
    operation = journal.begin(lookup("POST", path), Request("POST", path, JSON_HEADER, json.dumps(document).encode()))
    assert (await operation.enqueue(0)).status == 202
    operation.close()
    return journal.triples.ledger.queue[-1]


async def test_an_id_is_never_given_again_though_the_journal_was_empty_at_a_restart(tmp_path):
    given = []
    for _ in range(3):
        async with opened(tmp_path) as journal:
            given += [await enqueue(journal, name) for name in "ab"]
            journal.triples.drop(given[-2:])
    assert given == [1, 2, 3, 4, 5, 6]


async def test_a_queued_write_that_has_no_row_is_dropped_with_a_log_line(tmp_path):
    async with opened(tmp_path) as journal:
        seq = await enqueue(journal, "a")
        journal.file.remove([seq])
        with capture_logs() as entries:
            assert await journal.triples.load([seq]) == []
        assert ([entry["writes"] for entry in entries], journal.pending) == ([[seq]], 0)
