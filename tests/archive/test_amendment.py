"""The snapshot that Cortex is given to start from."""

import json

import pytest

from cortex_supervisor.archive.snapshot import Amendment, within
from cortex_supervisor.cortex.memories import size_of, snapshot_entry
from cortex_supervisor.cortex.snapshot import ENTRIES, Snapshot
from cortex_supervisor.settings.models import Memories

LIMITS = Memories()


def entry(name, at=1.0, **given):
    plain = {"entry_type": "note", "data": name, "tags": [], "importance": 0.5, "embedding": None}
    return snapshot_entry(plain | given, at)


def snapshot_of(*names, **given):
    empty = Snapshot.empty()
    return empty.with_document(empty.document | {"stm_entries": [{"id": n, **entry(n, **given)} for n in names]})


def amendment(*live, ended=(), **given):
    def read(names):
        return {name: json.dumps(entry(name, **given)) for name in names}

    return Amendment(LIMITS, set(live), read, ended, held=())


def test_it_gains_our_limits_and_what_is_missing_loses_what_came_back_and_keeps_strangers():
    amend = amendment("kept", "lost", ended={"forgotten"})
    amended = amend(snapshot_of("kept", "forgotten", "stranger"))
    assert amended.ids == amend.given == {"kept", "lost", "stranger"}
    assert (amend.put_back, amend.came_back, [each["id"] for each in amend.strangers]) == ({"lost"}, 1, ["stranger"])
    limits = amended.document["config"]["stm"]
    assert (limits["max_entries"], limits["max_memory_bytes"]) == (LIMITS.max_entries, LIMITS.max_bytes)
    assert amend(amended) is amended


def test_with_no_snapshot_one_is_made_with_the_files_that_cortex_needs_to_load_it():
    made = amendment("a")(None)
    assert (made.ids, made.files["embedder.id"]) == ({"a"}, b"hash-lexical-64")


@pytest.mark.parametrize(
    "snapshot",
    [
        Snapshot({ENTRIES: b'{"entries": []}'}),
        Snapshot({ENTRIES: json.dumps(Snapshot.empty().document | {"format": 2}).encode()}),
        snapshot_of("overflowed", importance=1e39),
    ],
)
def test_a_snapshot_of_a_form_that_we_do_not_know_is_left_alone(snapshot):
    amend = amendment("a")
    assert (amend(snapshot), amend.given) == (None, None)


def test_only_what_is_missing_is_read_and_if_that_fails_the_snapshot_is_left_alone():
    asked = []
    amend = Amendment(LIMITS, {"kept", "lost"}, asked.append, ended=(), held=())
    assert (amend(snapshot_of("kept")), amend.given, asked) == (None, None, [{"lost"}])


@pytest.mark.parametrize("given", [{}, {"embedding": [0] * 900}, {"tags": ["\u20ac" * 900]}])
def test_the_limit_on_bytes_holds_to_the_byte(given):
    def ids_within(max_bytes):
        amend = amendment("a", "b", **given)
        amend.limits = LIMITS.model_copy(update={"max_bytes": max_bytes})
        return amend(snapshot_of("a", **given)).ids

    both = 2 * size_of(entry("a", **given))
    assert (ids_within(both), ids_within(both - 1)) == ({"a", "b"}, {"a"})


def test_a_memory_that_would_cost_all_the_others_is_left_out():
    assert amendment("overflowed", importance=1e39)(snapshot_of("kept")).ids == {"kept"}


def test_evicted_memories_return_only_once_all_fit_and_a_lower_limit_keeps_the_newest():
    entries = {name: entry(name, at) for at, name in enumerate("abcd")}

    def chosen(**limits):
        return "".join(sorted(within(LIMITS.model_copy(update=limits), entries, held="abc")))

    assert [chosen(max_entries=most) for most in (4, 3, 2)] == ["abcd", "abc", "bc"]
    assert chosen(max_bytes=2 * size_of(entries["a"]) - 1) == "c"


def test_a_mark_changes_nothing_else():
    marked = snapshot_of("a").with_mark(123)
    assert (marked.mark, marked.with_mark(0)) == (123, snapshot_of("a"))
