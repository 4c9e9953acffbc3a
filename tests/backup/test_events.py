"""The newest events are sorted ahead of the rest, and nothing shows where the two parts meet."""

import math
import random
import sqlite3
from contextlib import closing

import pytest

from cortex_supervisor.archive.database import FORMATS
from cortex_supervisor.backup import records


@pytest.fixture
def database(monkeypatch):
    monkeypatch.setattr(records, "NEWEST_EVENTS", 5)
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript("".join(FORMATS))
        yield database


def store(database, stays):
    sql = "INSERT INTO entries VALUES (?1, 'triples', ?1, 1, 1, 1, ?2, 'maker', ?3, iif(?3 NOTNULL, 'eraser', NULL))"
    database.executemany(sql, [(number, *stay) for number, stay in enumerate(stays)])
    return records.Records(database)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("since", "until"), [(0, math.inf), (3, 7), (9, 30), (50, 60)])
@pytest.mark.parametrize("client", [None, "maker", "eraser"])
def test_each_is_given_once_and_in_order(database, seed, since, until, client):
    chance = random.Random(seed)
    stays = [(at, chance.choice([None, at, at + 9])) for at in chance.choices(range(10), k=60)]
    happened = [
        (at, number, by) for number, stay in enumerate(stays) for at, by in zip(stay, ("maker", "eraser"), strict=True)
    ]
    expected = [
        each for each in happened if each[0] is not None and since <= each[0] <= until and client in (None, each[2])
    ]
    expected.sort(key=lambda each: (-each[0], -each[1], each[2]))
    events = store(database, stays).events(since, until, None, client)
    assert (events and [(e.at, int(e.span.id), e.client) for e in events.newest_first]) == (expected or None)


@pytest.mark.parametrize("deleted", [False, True])
def test_the_first_are_given_before_the_rest_are_sorted(database, deleted):
    archive = store(database, [(at, 100 + at if deleted else None) for at in range(100)])
    assert next(archive.events(0, math.inf, None, None).newest_first).span.id == "99"
    assert database.execute("SELECT count(*) FROM shown").fetchone() == (5,)
