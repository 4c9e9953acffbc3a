import json
import sqlite3
from contextlib import closing

import pytest

from cortex_supervisor import sqlite
from cortex_supervisor.cortex.snapshot import Snapshot
from cortex_supervisor.journal.file import FORMATS

_ROW = "INSERT INTO writes VALUES (NULL, 'triples', 'triple', 'POST', '/', x'', x'', 0, '', NULL, ?, NULL)"


@pytest.fixture
def layout(patient):
    patient.layout.create()
    return patient.layout


def journal_with(layout, *states):
    database, _ = sqlite.open_file(layout.journal, FORMATS, layout.set_aside)
    database.executemany(_ROW, [[state] for state in states])
    return database


def test_a_snapshot_that_is_cut_short_is_a_fault_whose_mend_depends_on_the_copies(patient, layout):
    whole = json.dumps({"stm_entries": [{"id": "a"}], "ltm_entries": []}).encode()
    layout.snapshot.write_bytes(whole)
    assert patient.examine() == {}
    layout.snapshot.write_bytes(whole[:20])
    assert "from a backup" in patient.has_only("fault", "snapshot_unreadable")
    Snapshot({layout.snapshot.name: whole}).write_copy(layout.snapshot_copy)
    assert "good copy" in patient.has_only("fault", "snapshot_unreadable")
    layout.snapshot.unlink()
    assert "good copy" in patient.has_only("warning", "snapshot_missing")
    layout.snapshot.write_text("{}")
    assert "whole" in patient.has_only("warning", "snapshot_unfamiliar")


@pytest.mark.parametrize(("name", "code"), [("snapshot-lost.1", "snapshot_damaged"), ("journal.1", "journal_damaged")])
def test_what_was_set_aside_as_lost_is_a_fault(patient, layout, name, code):
    (layout.set_aside / name).mkdir(parents=True)
    assert name in patient.has_only("fault", code)


def test_waiting_writes_are_counted_with_no_file_made_beside_the_journal(patient, layout):
    journal_with(layout, "pending", "pending", "delivered").close()
    assert "2 writes" in patient.has_only("warning", "writes_pending")


def test_a_rejected_write_is_found_even_if_it_is_only_in_the_write_ahead_log(patient, layout):
    with closing(journal_with(layout, "rejected")):
        assert "queue list" in patient.has_only("fault", "writes_rejected")


@pytest.mark.parametrize("limit", [{"maxWrites": 1}, {"maxBytes": 1}])
def test_a_full_journal_is_a_fault(patient, layout, limit):
    journal_with(layout, "pending").close()
    patient.daemon.configure(supervisor={"journal": limit})
    assert patient.examine()["journal_full"].level == "fault"


@pytest.mark.parametrize(("suffix", "place"), [("", 0), ("", 8192), ("-wal", 0)])
def test_a_damaged_journal_is_a_fault_and_stays_where_it_is(patient, layout, suffix, place):
    journal_with(layout, "pending").close()
    damaged = layout.journal.with_name(layout.journal.name + suffix)
    damaged.touch()
    with damaged.open("r+b") as file:
        file.seek(place)
        file.write(b"\xff" * 4096)
    assert str(damaged) in patient.has_only("fault", "journal_corrupt")


def test_a_journal_from_a_newer_release_is_a_fault(patient, layout):
    with closing(journal_with(layout)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "format 99" in patient.has_only("fault", "journal_newer")


def test_a_journal_that_cannot_be_opened_is_a_fault(patient, layout):
    layout.journal.mkdir()
    assert str(layout.journal) in patient.has_only("fault", "journal_unreadable")


def test_a_journal_that_changes_while_it_is_read_is_not_called_damaged(patient, layout, monkeypatch):
    journal_with(layout).close()

    def torn(database):
        with closing(sqlite3.connect(layout.journal, isolation_level=None)) as writer:
            writer.execute("INSERT INTO trial VALUES (zeroblob(100000))")
        return True

    monkeypatch.setattr(sqlite, "is_damaged", torn)
    assert list(patient.examine()) == ["journal_busy"]
