"""What a restore decides, for every short history of one triple or one set of twins."""

import itertools

import pytest

from cortex_supervisor.backup.differences import (
    FOR_EVER,
    RESTORE,
    Cut,
    Life,
    Logged,
    going_back,
    undoer_of,
    undoing,
    was_live,
)
from cortex_supervisor.backup.stored import Stored

UNDOER = undoer_of("bad")


class History:
    def __init__(self, store):
        self.store = store
        self.lives = {}
        self.now = 0

    @property
    def live(self):
        return [life.entry for life in self.lives.values() if life.is_live]

    def change(self, client, name, stores):
        self.now += 1
        life = self.lives.setdefault(name, Life(Stored(self.store, name, "", None, ""), []))
        life.changes.append(Logged(self.now, stores, self.now, client))

    def add(self, client):
        self.change(client, "same" if self.store == "triples" else f"twin-{self.now}", True)

    def delete(self, client, entry):
        self.change(client, entry.id, False)

    def play(self, moves):
        """A move is a client, and None to add or else the place of the entry to delete."""
        for client, place in moves:
            if place is None:
                self.add(client)
            elif self.live:
                self.delete(client, self.live[place])
        return self

    def restore(self, since, client=None, until=FOR_EVER):
        lives, cut = [life for life in self.lives.values() if life.changes[-1].number > since], Cut(since + 1)
        found = undoing(lives, cut, client, until) if client else going_back(lives, cut)
        name = undoer_of(client) if client else RESTORE
        for entry in found.delete:
            self.delete(name, entry)
        for entry in found.add:
            self.change(name, entry.id, True)
        return len(found.add) - len(found.delete)


def histories(store, clients):
    moves = list(itertools.product(clients, (None, 0, -1)))
    for before, length in itertools.product(range(3), range(5)):
        for chosen in itertools.product(moves, repeat=length):
            history = History(store).play([("old", None)] * before)
            since, held = history.now, len(history.live)
            yield history.play(chosen), since, held


both_kinds = pytest.mark.parametrize("store", ["triples", "memories"])


@both_kinds
@pytest.mark.parametrize("client", [None, "bad"])
def test_with_one_writer_a_restore_gives_what_was_there(store, client):
    for history, since, held in histories(store, ["bad"]):
        history.restore(since, client)
        assert len(history.live) == held, history.lives


@both_kinds
@pytest.mark.parametrize("client", [None, "bad"])
def test_a_restore_settles_can_be_undone_and_can_be_made_again(store, client):
    undoer = undoer_of(client) if client else RESTORE
    for history, since, _ in histories(store, ["bad", "good"]):
        damaged_at, damaged = history.now, len(history.live)
        history.restore(since, client)
        restored = len(history.live)
        assert history.restore(since, client) == 0, history.lives
        history.restore(damaged_at, undoer)
        assert len(history.live) == damaged, history.lives
        assert history.restore(damaged_at, undoer) == 0, history.lives
        history.restore(since, client)
        assert len(history.live) == restored, history.lives


@both_kinds
def test_undoing_a_client_that_did_nothing_changes_nothing(store):
    assert not any(history.restore(since, "bad") for history, since, _ in histories(store, ["good", "other"]))


@pytest.mark.parametrize(
    ("store", "before", "moves", "left"),
    [
        ("triples", 1, [("bad", 0), ("good", None)], 1),
        ("triples", 1, [("bad", 0), ("good", None), ("good", 0)], 0),
        ("triples", 0, [("good", None), ("bad", 0)], 1),
        ("triples", 1, [("good", 0), ("bad", None)], 0),
        ("triples", 0, [("bad", None), ("good", 0), ("good", None)], 1),
        ("triples", 0, [("bad", None), ("good", None)], 1),
        ("triples", 0, [("good", None), ("bad", None)], 1),
        ("triples", 1, [("bad", None), ("restore", 0)], 0),
        ("memories", 3, [("bad", 0), ("bad", 0), ("good", 0)], 2),
        ("memories", 1, [("bad", 0), ("good", None)], 2),
        ("memories", 1, [("bad", None), ("good", None)], 2),
        ("memories", 1, [("bad", 0), ("import", None)], 1),
        ("memories", 2, [("bad", 0), ("bad", 0), ("import", None)], 2),
        ("memories", 1, [("bad", 0), ("import", None), ("bad", 0)], 1),
        ("memories", 1, [("bad", 0), ("import", None), ("restore:import", 0)], 1),
        ("memories", 1, [("bad", 0), ("import", None), ("restore", 0)], 1),
        ("memories", 1, [("import", None), ("bad", 0)], 2),
        ("memories", 1, [("bad", 0), (UNDOER, None), ("import", None), ("bad", 0)], 2),
    ],
)
def test_what_other_clients_did_stands(store, before, moves, left):
    history = History(store).play([("old", None)] * before)
    since = history.now
    history.play(moves).restore(since, "bad")
    assert len(history.live) == left


@both_kinds
def test_a_clients_changes_can_be_undone_one_run_at_a_time_from_the_last(store):
    for history, since, held in histories(store, ["bad"]):
        ends = range(since, history.now + 1)
        sizes = [sum(was_live(life, Cut(end + 1)) for life in history.lives.values()) for end in ends]
        for last in reversed(ends[1:]):
            history.restore(last - 1, "bad", until=last)
            assert len(history.live) == sizes[last - 1 - since], history.lives
        assert len(history.live) == held


@pytest.mark.parametrize(
    ("before", "run", "later", "left"),
    [
        (0, [("bad", None)], [("bad", None)], 0),
        (0, [("bad", None)], [("bad", 0), ("bad", None)], 1),
        (1, [("bad", 0)], [("bad", None), ("bad", 0)], 0),
        (0, [("bad", None), ("bad", 0)], [("bad", None)], 1),
    ],
)
def test_what_the_client_changed_after_a_run_stands(before, run, later, left):
    history = History("triples").play([("old", None)] * before)
    since, until = history.now, history.play(run).now
    history.play(later).restore(since, "bad", until)
    assert len(history.live) == left
