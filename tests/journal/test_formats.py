"""A journal that an earlier release wrote still keeps its promises."""

import contextlib
import sqlite3
from pathlib import Path

from tests.support import api
from tests.support.recovery import forget, proof_count, proof_status

# The ids that the dump's clients were given.
RESENT_MEMORY = "2c024022c85e18355d5347e31c01cf676086c043fe82a6081c09577e1741569f"
QUEUED_MEMORY = "bd2ae31800456a47df209cda0df54b39165041fb6b8e74ca0fb10cf209ec3ba8"
RESENT_PROOF = "52f863fa-2f8f-4291-b2de-08480ddaee1a"


def test_a_journal_of_format_1_is_delivered_and_its_ids_work(make_daemon):
    daemon = make_daemon()
    daemon.layout.create()
    with contextlib.closing(sqlite3.connect(daemon.layout.journal)) as journal:
        journal.executescript(Path(__file__).with_name("journal-format-1.sql").read_text())
    http = daemon.start().http
    daemon.wait_until_delivered()

    assert api.stored_triples(http) == ["batched", "delivered", "queued"]
    assert api.stored_events(http) == ["event"]
    assert api.stored_memories(http) == ["queued", "resent"]
    assert (proof_status(http, RESENT_PROOF), proof_count(http)) == (200, 2)  # The other is a checkpoint.
    (rejected,) = daemon.control("GET", "queue").json["writes"]
    assert (rejected["state"], "test:refused" in rejected["body"]) == ("rejected", True)

    forget(http, RESENT_MEMORY)
    forget(http, QUEUED_MEMORY)
    assert api.stored_memories(http) == []
