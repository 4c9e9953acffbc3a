"""The archive's tables, in memory."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortex_supervisor.archive.changes import Change, ending
from cortex_supervisor.archive.database import FORMATS, Database, count_live
from cortex_supervisor.cortex.routes import Store

TRIPLES, MEMORIES = Store.TRIPLES, Store.MEMORIES


def new_database():
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript("".join(FORMATS))
    return Database(connection)


@pytest.fixture
def database():
    with closing((database := new_database()).connection):
        yield database


def begin(name, at=1.0, store=TRIPLES, client="agent", content='"content"'):
    return Change(store, name, '"s"', '"p"', content, at, client)


def end(name, at=2.0, store=TRIPLES):
    return ending(store, name, at, "cleaner")


def present(database):
    return sorted(database.column("SELECT id FROM present"))


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), max_size=12), st.integers(0, 12))
def test_the_contents_follow_the_changes_whether_they_are_pending_applied_or_applied_twice(steps, saved):
    changes = [(begin if creates else end)(name, at) for at, (name, creates) in enumerate(steps)]
    expected = sorted(name for name, creates in dict(steps).items() if creates)
    with closing((database := new_database()).connection):
        database.apply(changes[:saved])
        database.stage([(seq, *change) for seq, change in enumerate(changes[saved:])])
        assert present(database) == expected
        database.apply_all_staged()
        assert (present(database), database.staged_seqs()) == (expected, [])
        database.apply(changes[saved:])  # As after a kill between the archive's commit and the journal's.
        assert present(database) == expected
        assert database.counts[TRIPLES] == count_live(database.connection)[TRIPLES] == len(expected)


def test_each_life_of_a_triple_is_a_row_with_its_times_and_clients(database):
    database.apply([begin("a", 1), begin("a", 2), end("a", 3), end("a", 4), begin("a", 5, client="other")])
    rows = database.connection.execute("SELECT began, began_by, ended, ended_by FROM entries ORDER BY n").fetchall()
    assert rows == [(1, "agent", 3, "cleaner"), (5, "other", None, None)]


def test_a_withdrawn_write_leaves_no_trace(database):
    database.apply([begin("kept")])
    database.stage([(1, *end("kept")), (2, *begin("refused"))])
    assert present(database) == ["refused"]
    database.unstage([1, 2])
    assert (present(database), database.ended_ids(TRIPLES)) == (["kept"], set())


def test_a_forgotten_memory_cannot_come_back_even_if_the_archive_never_held_it(database):
    database.apply([end("old", store=MEMORIES), begin("old", store=MEMORIES, client=None)])
    assert (present(database), database.ended_ids(MEMORIES)) == ([], {"old"})


def test_a_clients_request_replaces_what_a_listing_showed(database):
    database.apply([begin("m", store=MEMORIES, client=None, content='"listed"')])
    database.apply([begin("m", store=MEMORIES, content='"with its embedding"')])
    database.apply([begin("m", store=MEMORIES, client=None, content='"listed again"')])
    assert [each.content for each in database.entries(MEMORIES, ["m"])] == ['"with its embedding"']


@pytest.mark.parametrize("found_first", [False, True])
def test_an_entry_that_is_named_anew_is_held_once_and_its_old_id_stays_away(database, found_first):
    database.apply([begin(name, store=MEMORIES) for name in ["old", "new"][: 1 + found_first]])
    database.rename(MEMORIES, ["old"], "new", 2.0)
    assert (present(database), database.ended_ids(MEMORIES), database.counts[MEMORIES]) == (["new"], {"old"}, 1)


def test_only_rows_that_ended_long_ago_expire(database):
    database.apply([begin("live"), begin("old"), begin("recent"), end("old", 10), end("recent", 30)])
    assert not database.expire(before=20)
    assert database.column("SELECT id FROM entries") == ["live", "recent"]


def test_a_comparison_passes_over_what_clients_write_meanwhile(database):
    database.apply([begin(name) for name in ("both", "lost", "being deleted", "deleted meanwhile")])
    database.begin_comparison()
    database.stage([(1, *end("being deleted")), (2, *begin("being made"))])
    database.apply([begin("made meanwhile"), end("deleted meanwhile")])
    assert database.take_listed(["both", "stranger", "being made", "deleted meanwhile"]) == {"stranger"}
    assert database.unlisted(after="", most=10) == ["lost"]


def test_a_transaction_that_fails_leaves_the_counts_and_facts_as_they_were(database):
    with pytest.raises(sqlite3.OperationalError), database.transaction():
        database.apply([begin("a")])
        database.note({"batch": 1})
        raise sqlite3.OperationalError("database or disk is full")
    assert (database.counts[TRIPLES], database.facts, present(database)) == (0, {}, [])
