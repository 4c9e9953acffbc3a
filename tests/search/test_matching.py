"""Which entries a query finds, and in what order."""

import math
import random
import unicodedata
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cortex_supervisor.archive.changes import ending
from cortex_supervisor.archive.file import BLOCK
from cortex_supervisor.cortex.events import as_triples
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.search import ranking
from cortex_supervisor.search.query import BadQuery

UUID = "3f2a9c1e-cafe-4096-8080-5b7d0e6a1c42"
SAME_WORDS = [
    (f"job_{UUID}", UUID.upper()),
    (UUID, "3f2a9c1e"),
    ("staging database", "DATABASE Staging"),
    ("Crème brûlée", "creme"),
    ("creme", "CRÈME"),
    (unicodedata.normalize("NFD", "Zoë"), "zoë"),
    ("Straße", "STRASSE"),
    ("Łódź", "lodz"),
    ("İstanbul", "istanbul"),
    ("Søren", "soren"),
    ("Αθήνα", "αθηνα"),
    ("Ёлка", "ёлка"),
    ("שָׁלוֹם", "שלום"),
    ("मुझे हिन्दी पसंद", "हिन्दी"),
    ("\uff30\uff4f\uff52\uff54", "port"),
    ("con\xadfiguration", "configuration"),
    ("she deploys", "deploying"),
    ("deployment", "deployed"),
    ("allergicTo", "allergies"),
    ("policies", "policy"),
    ("Ada\u2019s", "ada"),
    ("first\nsecond", "second"),
    ("left—right", "right"),
    ("user:favourite_colour", "colour"),
    ("dueDate", "due"),
    ("due_date", "dueDate"),
    ("parseHTTPResponse", "http"),
    ("utf8Decoder", "decoder"),
    ("knownURLsOfSites", "url"),
    ("PostgreSQL", "postgresql"),
    ("github", "GitHub"),
    ("the root CA", "Which CA signs?"),
    ("To be or not to be", "to be"),
    ("我们的数据库在东京", "数据库"),
    ("猫喜欢睡觉", "我的猫在哪"),
    ("東京タワーに行った", "タワー"),
    ("猫の名前はタマ", "猫"),
    ("猫の名前はタマ", "うちの猫は\uff1f"),
    ("ﾃﾞｰﾀ", "データ"),
    ("使用Redis缓存", "redis"),
    ("서울에서 일한다", "서울"),
    ("ฉันชอบกินข้าวผัด", "ข้าว"),
    ({"nested": [{"port": 5432}]}, "5432"),
    ({"allergy": None}, "allergy"),
]
OTHER_WORDS = [
    (UUID, "cafe 4096 8080"),
    (UUID, UUID.replace("c42", "c43")),
    ("El puerto de la base de datos es 6543", "¿Cuál es el xqzzy de la plorg?"),
    ("Le port de la base est 6543", "Quel est le xqzzy de la plorg ?"),
    ("Der Port ist 6543, wie wir wissen", "Wie ist der xqzzy?"),
    ("staging database", "What is the xqzzy of a plorg?"),
    ("x marks it", "xQzT"),
    ("Ada's", "Bob's"),
    ("it isn't", "doesn't fly"),
    ("abcя", "ab"),
    ("坐火车", "火山"),
    ("कुल", "कल"),
    ("ガス", "カス"),
    ("line\nbreak", "nbreak"),
    ("database", "data*"),
    ("anything", "\"*^:(){}[]-+\0'"),
]


@pytest.mark.parametrize(("stored", "asked"), SAME_WORDS)
def test_a_word_is_found_however_it_is_written(shelf, stored, asked):
    shelf.remember(stored, "unrelated")
    assert shelf.find(asked) == [stored]


@pytest.mark.parametrize(("stored", "asked"), OTHER_WORDS)
def test_other_words_find_nothing(shelf, stored, asked):
    shelf.remember(stored)
    assert shelf.page(asked) == (0, [])


@pytest.mark.parametrize("asked", ["cat NOT dog", "cat AND dog", "cat -dog", '"cat dog"', "NEAR(cat dog)", "cat:dog^"])
def test_nothing_is_an_operator(shelf, asked):
    shelf.remember("cat", "dog")
    assert sorted(shelf.find(asked)) == ["cat", "dog"]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.characters(codec="utf-8")))
def test_any_text_can_be_stored_and_is_found_by_itself_unless_it_has_no_word(shelf, text):
    shelf.remember(text)
    assert text in shelf.find(text, limit=1000) or not any(each.isalnum() and each.isascii() for each in text)


def test_every_part_of_an_entry_counts_and_its_wrapping_does_not(shelf):
    shelf.create("person:ada", "worksAt", {"node": "company:babbage"})
    shelf.remember("text", tags=["urgent"])
    assert [len(shelf.find(word)) for word in ("ada", "work", "babbage", "note", "urgent")] == [1] * 5
    assert shelf.find("node importance metadata unknown") == []


def test_a_question_finds_its_answer_among_entries_that_share_its_words(shelf):
    answers = {
        "Which port does the staging database listen on?": "After last week's move to the new cluster, which Grace "
        "did by herself over the weekend, the staging database listens on port 6543 and no longer on the usual one.",
        "What is Ada allergic to?": "Ada has an allergy to peanuts, so never order satay for the team's lunch.",
        "When do we deploy to production?": "Production deployments happen on Tuesdays, after the stand-up.",
        "How does Linus take his tea?": "Linus takes tea with milk.",
        "How much vitamin A?": "vitamin A: 900",
    }
    shelf.remember(*answers.values(), "vitamin D: 20", "What is it? When does it do that, and how?")
    for word in ("port", "staging", "database", "Ada", "production", "tea", "Linus", "listen", "staging database"):
        shelf.create("thing", "is", word)
    assert {question: shelf.find(question)[0] for question in answers} == answers


def test_more_and_rarer_words_come_first_then_shorter_entries_then_newer_ones(shelf):
    best_first = ["common rare", "rare", "common newer", "common older", "common with a good many other words"]
    shelf.remember(*reversed(best_first))
    assert shelf.find("common rare") == best_first


def test_leaving_out_matches_that_cannot_win_changes_no_page(shelf):
    chance, words = random.Random(1), [f"w{number}" for number in range(30)]
    weights = [1 / rank for rank in range(1, 31)]
    entries = [{"note", *chance.choices(words, weights, k=chance.randint(1, 12))} for _ in range(600)]
    shelf.remember(*map(" ".join, entries))
    weight = {word: math.log(1 + len(entries) / sum(word in each for each in entries)) for word in words}
    for _ in range(150):
        asked, limit, offset = (
            set(chance.sample(words, chance.randint(1, 6))),
            *chance.choice([(1, 0), (5, 0), (9, 40)]),
        )
        scores = [
            sum(map(weight.get, asked & each)) * (1 - ranking.key_of(0, "triple", len(each)) / 128)
            for each in entries
            if asked & each
        ]
        total, matches = shelf.page(" ".join(asked), limit=limit, offset=offset)
        expected = sorted(scores, reverse=True)[offset : offset + limit]
        assert (total, [match.score for match in matches]) == (len(scores), pytest.approx(expected, abs=1e-5))


def test_the_longest_query_is_answered(shelf):
    words = [f"w{number}" for number in range(200)]
    shelf.remember(" ".join(words), han := "".join(map(chr, range(0x4E00, 0x4E00 + 1000))))
    assert [len(shelf.find(query)) for query in (" ".join(words), han, "aB" * 500)] == [1, 1, 0]


def test_traces_and_protected_entries_are_left_out(shelf):
    event = {"id": "1", "event_type": "walrus", "agent_id": "walrus", "timestamp": "now", "fields": {"out": "walrus"}}
    event |= dict.fromkeys(("session", "parent_event", "duration_ms"))
    for triple in as_triples({"namespace": "mayros", "events": [event]}):
        shelf.create(*triple)
    shelf.create("app:SECRET:db", "is", "walrus")
    shelf.remember({"app:secret:db": "walrus"})
    shelf.remember("app:secret:db is walrus")
    shelf.create("diary:event:1", "title", "walrus feeding")
    for name, value in {"title": "walrus talk", "type": "meeting", "timestamp": "9:00", "agent": "Ada"}.items():
        shelf.create("calendar:event:standup", f"calendar:event:{name}", value)
    assert sorted(shelf.find("walrus")) == ["walrus feeding", "walrus talk"]


@pytest.mark.parametrize("last", ["type", "timestamp", "agent"])
def test_triples_are_a_trace_for_just_as_long_as_they_have_its_marks_however_far_apart(shelf, last):
    values = {"out": "walrus", "type": "call", "timestamp": "now", "agent": {"node": "app:agent:main"}}
    triples = {name: Triple("app:event:1", f"app:event:{name}", value) for name, value in values.items()}
    mark = triples.pop(last)
    for triple in triples.values():
        shelf.create(*triple)
    shelf.remember(*map(str, range(BLOCK)))
    totals = [shelf.page("walrus").total]
    shelf.create(*mark)
    totals.append(shelf.page("walrus").total)
    delete = shelf.write(ending(Store.TRIPLES, mark.id(), 1.0, "agent"))
    totals.append(shelf.page("walrus").total)
    shelf.file.withdraw([delete])
    assert [*totals, shelf.page("walrus").total] == [1, 0, 1, 0]


def test_a_question_finds_the_text_of_a_memory_of_mayros_and_not_its_form(shelf):
    answers = {
        "What are my preferences?": "Prefers dark mode in every editor, and tabs over spaces in all of the Go code",
        "How much memory does the server have?": "The build server has 64 GB of memory since the upgrade in March",
        "What is important?": "It is important that the invoices go out before the fifth working day of the month",
        "Which version of Mayros?": "We pinned Mayros to version 0.1.6 until the plugins have been ported",
        "Who gets a text?": "Send Grace a text when the nightly job fails twice",
    }
    chance = random.Random(1)
    for text in (*answers.values(), "The server is slow", "Node version 22", "Ada takes tea"):
        subject = f"mayros:memory:{uuid.UUID(int=chance.getrandbits(128))}"
        said = {"text": text, "category": "preference", "importance": 0.7, "source": "user"}
        for name, value in (said | {"ownedBy": {"node": "mayros:agent:main"}}).items():
            shelf.create(subject, f"mayros:memory:{name}", value)
    assert {question: shelf.find(question)[0] for question in answers} == answers
    assert [shelf.page(words).total for words in ("memory", "mayros", "text", "preference")] == [1, 1, 1, 9]
    assert (shelf.find(subject)[0], shelf.page(subject).total) == (text, 5)


def test_large_entries_are_taken_in_few_at_a_time_and_a_page_of_them_has_a_limit(shelf):
    shelf.remember(*(f"{'x' * 1_000_000} walrus {number}" for number in range(34)))
    assert (len(shelf.find("walrus")), shelf.batches) == (20, 34)
    with pytest.raises(BadQuery, match="lower limit"):
        shelf.find("walrus", limit=100)
