"""A recall and a listing of traces read only part of the archive. Each must give what reading all of it would."""

import json
import math
import random
import time
from contextlib import closing
from urllib.parse import urlencode

import pytest

from cortex_supervisor.archive import answers, recall_candidates
from cortex_supervisor.archive.changes import of_memory, of_triple
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.formats import FORMATS
from cortex_supervisor.cortex import bodies, events, recall
from cortex_supervisor.cortex.lookups import parameters
from cortex_supervisor.cortex.memories import snapshot_entry
from cortex_supervisor.cortex.messages import JSON_HEADER, Request
from cortex_supervisor.cortex.routes import API, lookup
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.sqlite import open_file

NOW = 1_800_000_000.0
WORDS = [
    "Tea",
    "tea time",
    "50%",
    "a_b",
    'say "hi"',
    "back\\slash",
    "Привет",
    "日本語",
    "\u212aelvin",
    "İz",
    "x\ny",
    1e-5,
]
TEXTS = [
    "",
    "tea",
    "A TIME",
    "0%",
    "a_b",
    '"hi\\"',
    "привет",
    "本語",
    "kelvin",
    "i̇z",
    "0.00001",
    '"a":"tea","b',
    "note",
]


@pytest.fixture
def holding(tmp_path):
    """Stores these changes, and gives a function that asks the archive."""

    def ask(request):
        with closing(answers.Reader(tmp_path / "archive", may_block=True)) as reader:
            return reader.answer(lookup(request.method, request.path), request, 2**30, math.inf).json()

    with closing(open_file(tmp_path / "archive", FORMATS, tmp_path)[0]) as connection:
        yield lambda changes: ArchiveFile(connection).apply([(1, 1, each) for each in changes]) or ask


def test_a_recall_returns_the_best_of_all_memories(holding, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    monkeypatch.setattr(recall_candidates, "_FIRST_GUESSES", 7)
    chance, entries = random.Random(1), {}
    for number in range(300):
        given = {
            "entry_type": chance.choice(["note", "fact"]),
            "data": {"b": chance.choice(WORDS), "a": chance.choice(WORDS)},
            "tags": chance.sample(["red", "green", 'q"', "é"], chance.randrange(3)),
            "importance": chance.random() * 0.4,
            "embedding": chance.choice([None, None, None, [0.5] * 3, [chance.random() - 0.5 for _ in range(64)]]),
        }
        entries[f"{number:064x}"] = snapshot_entry(given, NOW - chance.randrange(10**5))
    ask = holding([of_memory(name, entry, NOW, "") for name, entry in entries.items()])
    every = [(math.inf, entry | {"id": name}) for name, entry in entries.items()]

    queries = [{"text": text} for text in TEXTS]
    queries += [{}, {"entry_type": "fact", "text": "tea"}, {"tags": ["RED", 'q"']}, {"tags": ["é"]}, {"tags": ["none"]}]
    for query in queries:
        for bounds in ({"limit": 1}, {"limit": 12}, {"limit": 5, "min_importance": 0.39}, {}):
            body = json.dumps(query | bounds).encode()
            wanted = recall.recall(recall.Ranking(bodies.read(recall.QUERY, "application/json", body), NOW), every)
            assert ask(Request("POST", f"{API}/memory/recall", JSON_HEADER, body)) == json.loads(wanted), body


def test_a_listing_has_every_trace_that_fits_by_type_and_then_newest_first(holding, monkeypatch):
    monkeypatch.setattr(answers, "_PAGE", 3)
    chance, triples = random.Random(2), []
    choices = {
        "type": ["call", "call", "answer", "unknown", 7],
        "agent": [{"node": "mayros:agent:a"}, {"node": "mayros:agent:b"}, {"node": "a"}, "a", None],
        "timestamp": ["2026-01", "2026-02", "2026-03", 5, None],
    }
    for number in range(120):
        for name, values in choices.items():
            if (value := chance.choice(values)) is not None:
                triples.append(Triple(f"mayros:event:{number}", f"mayros:event:{name}", value))
    ask = holding([of_triple(each.id(), each, NOW, "") for each in triples])
    types = [each for each in reversed(triples) if each.predicate.endswith(":type")]
    types.sort(key=lambda each: (each.object == 7, str(each.object)))

    def about(subjects):
        return [each for each in triples if each.subject in subjects]

    totals = set()
    for _ in range(150):
        filters = {"type": choices["type"], "agent": ["a", "b", ""], "from": ["2026-02", ""], "to": ["2026-02"]}
        query = {name: chance.choice(values) for name, values in filters.items() if chance.random() < 0.4}
        target = f"{API}/events?{urlencode(query | {'limit': chance.choice([1, 10, 1000])})}"
        listed = ask(Request("GET", target))
        assert listed == events.listing(parameters(target, *events.FILTERS), types, about), target
        totals.add(listed["total"])
    assert totals > {0, 1, 10, 120}
