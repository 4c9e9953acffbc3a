"""The archive's tables, in memory."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortex_supervisor.archive.changes import Change, ending
from cortex_supervisor.archive.file import ArchiveFile, count_live
from cortex_supervisor.archive.formats import FORMATS
from cortex_supervisor.backup import records
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.journal.write import Unsaved

TRIPLES, MEMORIES = Store.TRIPLES, Store.MEMORIES
ALL_SAVED = Unsaved([], 10**9)


def new_file():
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript("".join(FORMATS))
    file = ArchiveFile(connection)
    file.note(filled=list(Store))
    return file


@pytest.fixture
def file():
    with closing((file := new_file()).connection):
        yield file


def store(name, at=1.0, kind=TRIPLES, client="agent", content='"content"'):
    return Change(kind, name, '"s"', '"p"', content, at, client)


def delete(name, at=2.0, kind=TRIPLES):
    return ending(kind, name, at, "cleaner")


def write(file, *changes):
    """Each as a write of its own, whose sequence number is its number."""
    first = file.last_number() + 1
    file.apply([(number, number, change) for number, change in enumerate(changes, first)])


def history(file, **filters):
    events = records.Records(file.connection).events(**filters)
    return [(each.change, each.action, each.entry.id) for each in events][::-1]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), max_size=12), st.sets(st.integers(1, 12)))
def test_contents_and_history_are_those_of_the_writes_that_were_not_withdrawn(steps, withdrawn):
    changes = [(number, number, (store if stores else delete)(name)) for number, (name, stores) in enumerate(steps, 1)]
    live, told = set(), []
    for number, (name, stores) in enumerate(steps, 1):
        if number not in withdrawn and stores != (name in live):
            live ^= {name}
            told.append((number, "stored" if stores else "deleted", name))
    with closing((file := new_file()).connection):
        file.apply(changes)
        file.apply(changes)
        file.withdraw(withdrawn)
        assert (file.ids(TRIPLES), count_live(file.connection)[TRIPLES]) == (live, len(live))
        assert history(file) == told


@settings(max_examples=100)
@given(st.lists(st.booleans(), min_size=1, max_size=5).flatmap(lambda each: st.permutations(list(enumerate(each, 1)))))
def test_the_order_of_delivery_decides_in_whatever_order_clients_were_answered(answered):
    with closing((file := new_file()).connection):
        file.apply([(n, seq, (store if stores else delete)("a")) for n, (seq, stores) in enumerate(answered, 1)])
        assert bool(file.ids(TRIPLES)) == max(answered)[1]


def test_each_client_that_stored_a_triple_is_kept_and_its_date_is_that_of_its_latest_life(file):
    write(file, store("a", 1), delete("a", 2), store("a", 3), store("a", 4, client="other"))
    assert file.column("SELECT client FROM changes WHERE stores ORDER BY number") == ["agent", "agent", "other"]
    assert [each.at for each in file.entries(TRIPLES, ["a"])] == [3]


def test_a_withdrawn_write_leaves_no_trace(file):
    write(file, store("kept"), delete("kept"), store("refused"))
    file.withdraw([2, 3])
    assert file.column("SELECT id FROM entries WHERE live") == file.column("SELECT id FROM entries") == ["kept"]


def test_cortex_is_not_expected_to_have_unsaved_writes(file):
    write(file, *(store(name, kind=MEMORIES) for name in ("kept", "going", "gone")), delete("gone", kind=MEMORIES))
    write(file, delete("going", kind=MEMORIES), store("coming", kind=MEMORIES), store("later", kind=MEMORIES))
    assert file.expected(MEMORIES, Unsaved([5, 6], 7)) == ({"kept", "going"}, {"gone"})


def test_a_forgotten_memory_is_known_even_if_the_archive_never_held_it(file):
    write(file, delete("old", kind=MEMORIES))
    assert (file.known_ids(MEMORIES, among=["old", "new"]), history(file)) == ({"old"}, [])


def test_a_clients_request_replaces_what_a_listing_showed(file):
    file.apply_found(1, [store("m", kind=MEMORIES, client=None, content='"listed"')])
    write(file, store("m", kind=MEMORIES, content='"with its embedding"'))
    assert [each.content for each in file.entries(MEMORIES, ["m"])] == ['"with its embedding"']


@pytest.mark.parametrize("found_first", [False, True])
def test_an_entry_that_is_named_anew_is_held_once_and_answers_to_every_id(file, found_first):
    write(file, *(store(name, kind=MEMORIES) for name in ["old", "new"][: 1 + found_first]))
    for names in (("old", "new"), ("old", "new"), ("new", "newest")):
        file.rename(*names)
    assert file.expected(MEMORIES, ALL_SAVED) == ({"newest"}, {"old", "new"})
    write(file, delete("old", kind=MEMORIES))
    assert count_live(file.connection)[MEMORIES] == 0


def test_a_memory_that_was_deleted_under_its_given_id_is_not_kept_alive_by_a_listing(file):
    write(file, store("given", kind=MEMORIES), delete("given", kind=MEMORIES))
    file.apply_found(3, [store("new", kind=MEMORIES, client=None)])
    file.rename("given", "new")
    assert file.expected(MEMORIES, ALL_SAVED) == (set(), {"given", "new"})


def test_a_sandbox_takes_the_triples_under_its_prefix_but_none_that_was_stored_after_it(file):
    subjects = {"in": '"box:1"', "odd": '"box:\xff\U0010ffff"', "out": '"boy"', "later": '"box:2"'}
    file.apply(
        [
            (n, 9 if name == "later" else n, store(name)._replace(subject=subjects[name]))
            for n, name in enumerate(subjects, 1)
        ]
    )
    file.clear(5, 5, "box", 1.0, "agent")
    assert file.ids(TRIPLES) == {"out", "later"}


def test_only_old_and_saved_deletes_and_a_clients_own_repeats_expire(file):
    names = "live", "old", "recent", "unsaved", "back"
    write(file, *map(store, names), store("live"), store("live", client="other"))
    write(file, delete("old"), delete("unsaved"), delete("back"), store("back"), delete("recent"))
    assert not file.expire(11, Unsaved([9], 100))
    assert file.column("SELECT number FROM changes ORDER BY 1") == [1, 3, 4, 7, 9, 11, 12]
    assert sorted(file.column("SELECT id FROM entries")) == ["back", "live", "recent", "unsaved"]
    assert records.Records(file.connection).begins.number == 11


def test_a_comparison_passes_over_what_clients_write_meanwhile(file):
    write(file, *map(store, ("both", "lost", "being deleted", "deleted meanwhile")))
    write(file, delete("being deleted"), store("being made"))
    file.begin_comparison(Unsaved([5, 6], 7))
    write(file, store("made meanwhile"), delete("deleted meanwhile"))
    assert file.take_listed(["both", "stranger", "being deleted", "deleted meanwhile"]) == {"stranger"}
    assert file.unlisted(after="", most=10) == ["lost"]


def test_a_transaction_that_fails_leaves_the_counts_and_facts_as_they_were(file):
    with pytest.raises(sqlite3.OperationalError), file.transaction():
        write(file, store("a"))
        file.note(position=1)
        raise sqlite3.OperationalError("database or disk is full")
    assert (file.counts[TRIPLES], file.facts.get("position"), file.ids(TRIPLES)) == (0, None, set())


def test_pages_of_the_history_join_up_inside_one_write(file, monkeypatch):
    file.apply([(1 + place // 700, 1 + place // 700, store(f"{place:04}", place // 700)) for place in range(1400)])
    assert [name for _, _, name in history(file)] == [f"{place:04}" for place in range(1400)]
    assert len(history(file, since=1)) == 700
