"""The archive's answers against the real Cortex's, for random writes and reads."""

import json
import random
from collections import Counter
from datetime import datetime
from urllib.parse import quote, urlencode

import pytest

from tests.support.api import EVENTS, FALLBACK, RECALL, REMEMBER, STRICT, TRIPLES
from tests.support.binaries import real_cortex
from tests.support.outage import BATCH, FORGET, take_away

pytestmark = pytest.mark.slow

QUERY = "/api/v1/query"
NAMES = ["a", "b", "a b", "a!", "ab", "B", "<a>", "a>", 'q"\\', "é", "\uffff", "😀", "n\0l", "l\n", "%41+&=", "z" * 250]
NAMES += ["y" * 251, "x" * 256, "w" * 300]
NUMBERS = [0, 1, -1, 7, 10, 2**63 - 1, -(2**63), 2**63, 1.0, 0.0, -0.0, -2.5, 0.1, 1e16, 1e300, 5e-324, 1.1e-7]
VALUES = [*NAMES, "", "1", "true", '{"node":"a"}', *NUMBERS, True, False, *({"node": name} for name in [*NAMES, ""])]
LIMITS = [0, 1, 2, 5, 100, 20_000, 2**64 - 1]
WORDS = ["tea", "Tea time", "ÉCLAIR", "straße", 'say "hi"', "note", "", 'b":']
TAGS = ["x", " X ", "y", "Zed"]
NAMESPACES = ["mayros", "other"]
KINDS, AGENTS, TIMES = ["call", "reply", "unknown"], ["ann", "bob", ""], ["2026-01", "2026-02", "2026-03"]
EVERYTHING = 10**6


class Client:
    def __init__(self, http, seed):
        self.http, self.random = http, random.Random(seed)
        self.triples, self.memories, self.events, self.made = ["0" * 64], ["0" * 64], ["none"], 0

    def some(self, share=0.5, **choices):
        return {name: self.random.choice(values) for name, values in choices.items() if self.random.random() < share}

    def triple(self):
        return self.some(1, subject=NAMES, predicate=NAMES[:12], object=VALUES)

    def write(self):
        http, pick = self.http, self.random.choice
        self.made += 1
        match pick(["triple", "batch", "batch", "delete", "event", "odd event", "memory", "memory", "forget"]):
            case "triple":
                http.post(TRIPLES, self.triple())
            case "batch":
                made = http.post(BATCH, {"triples": [self.triple() for _ in range(8)]}).json["inserted"]
                self.triples += [each["id"] for each in made]
            case "delete":
                http.delete(f"{TRIPLES}/{pick(self.triples)}")
            case "event":
                event = self.some(1, event_type=KINDS, agent_id=AGENTS, timestamp=TIMES) | {"id": f"e/{self.made}"}
                event |= self.some(session=NAMES, parent_event=self.events[-3:], duration_ms=[0, 5, 2**64 - 1])
                event["fields"] = self.some(tool=NAMES, é=WORDS)
                self.events.append(event["id"])
                assert http.post(EVENTS, {"namespace": pick(NAMESPACES), "events": [event]}).status < 300
            case "odd event":
                self.events.append(name := f"odd{self.made}")
                parts = self.some(0.7, **dict.fromkeys(["type", "agent", "timestamp", "session", "extra"], VALUES))
                parts |= self.some(duration_ms=["+5", "007", "-1", "1.5", 5], parent_event=[{"node": name}, "e/1"])
                subject = pick([f"mayros:event:{name}", name])
                rows = [{"subject": subject, "predicate": f"mayros:event:{k}", "object": v} for k, v in parts.items()]
                assert http.post(BATCH, {"triples": rows}).status < 300
            case "memory":
                data = {"n": self.made, "b": pick(WORDS), "a": [pick(NUMBERS), None, {"z": pick(NAMES)}]}
                vectors = [[self.random.uniform(-1, 1) for _ in range(size)] for size in (3, 64, 64)]
                options = self.some(importance=[0, 0.1, 0.3, 1, 7], embedding=vectors, tags=[TAGS[:2], TAGS[2:], TAGS])
                answer = http.post(REMEMBER, {"entry_type": pick(["note", "Tea"]), "data": data} | options)
                self.memories.append(answer.json["id"])
            case "forget":
                http.delete(f"{FORGET}/{pick(self.memories)}")

    def read(self):
        """A path, its parameters or body, and which part of an item Cortex sorts it by."""
        pick, limit = self.random.choice, self.some(limit=LIMITS)
        names = self.some(subject=NAMES, predicate=NAMES[:13])
        match pick(["id", "list", "list", "query", "query", "subjects", "predicates", "events", "chain", "recall"]):
            case "id":
                return f"{TRIPLES}/{pick([str.lower, str.upper])(pick(self.triples))}", {}, None
            case "list":
                return TRIPLES, names | limit | self.some(offset=LIMITS, object=["a"]), sorted_by(names)
            case "query":
                pattern = self.some(0.4, subject=NAMES, predicate=NAMES[:13], object=VALUES)
                return QUERY, pattern | limit, sorted_by(pattern)
            case "subjects" | "predicates" as part:
                return f"{QUERY}/{part}", names | limit, None
            case "events":
                filters = self.some(0.3, type=KINDS, agent=AGENTS, to=TIMES, namespace=NAMESPACES, **{"from": TIMES})
                return EVENTS, filters | limit, "event_type"
            case "chain":
                return f"{EVENTS}/{quote(pick(self.events), safe='')}/chain", self.some(namespace=NAMESPACES), None
            case "recall":
                filters = self.some(0.4, text=WORDS, tags=[[], TAGS[:1], TAGS[1:]], min_importance=[0.1, 0.3, 0.7])
                return RECALL, filters | limit | self.some(0.2, entry_type=["note", "tea"]), "relevance"


def sorted_by(pattern):
    """Cortex walks an index, and within the part that it sorts by, its order is random."""
    by = {(): "id", ("subject",): "predicate", ("predicate",): "object", ("object",): "subject"}
    return by.get(tuple(pattern), "nothing")


def ask(http, path, given, **options):
    if path in (QUERY, RECALL):
        return http.post(path, given, **options)
    return http.get(f"{path}?{urlencode(given)}", **options)


def split(document):
    """Its list of items, and all the rest."""
    if isinstance(document, list):
        return document, None
    name = next(name for name, value in document.items() if isinstance(value, list))
    return document[name], document | {name: None}


def identity(item):
    """Exact, so that 1, 1.0 and true differ. A queued memory has another id once Cortex has it."""
    varying = {"created_at", "last_accessed", "relevance", *["id"] * ("relevance" in item)}
    return json.dumps({name: value for name, value in item.items() if name not in varying}, sort_keys=True)


def compare(ours, theirs, everything, order):
    if order is None:
        if "created_at" in theirs:
            made = [datetime.fromisoformat(each.pop("created_at")) for each in (ours, theirs)]
            assert abs(made[0] - made[1]).total_seconds() < 300
        assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)
        return
    (ours, our_rest), (theirs, their_rest), (everything, _) = map(split, (ours, theirs, everything))
    assert (repr(our_rest), len(ours)) == (repr(their_rest), len(theirs))
    assert not Counter(map(identity, ours)) - Counter(map(identity, everything))
    if order == "relevance":  # It falls by 0.003 a minute.
        truth = {identity(each): each[order] for each in everything}
        assert [each[order] for each in ours] == pytest.approx([each[order] for each in theirs], abs=0.005)
        assert [each[order] for each in ours] == pytest.approx([truth[identity(each)] for each in ours], abs=0.005)
    else:
        assert [repr(each.get(order)) for each in ours] == [repr(each.get(order)) for each in theirs]


@pytest.mark.parametrize("seed", [1, 2])
def test_the_archive_says_what_cortex_would_say(make_daemon, seed):
    daemon = make_daemon(real_cortex()).start()
    client, found = Client(daemon.http, seed), Counter()
    for _ in range(2):
        for _ in range(120):
            client.write()
        take_away(daemon)
        for _ in range(60):
            client.write()
        reads = [client.read() for _ in range(400)]
        archives = [ask(daemon.http, path, given) for path, given, _ in reads]
        daemon.install(real_cortex())
        assert not daemon.wait_until_delivered()["journal"]["rejected"]

        for (path, given, order), ours in zip(reads, archives, strict=True):
            theirs = ask(daemon.http, path, given, headers=STRICT)
            assert (ours.status, ours.headers[FALLBACK]) == (theirs.status, "archive"), (path, given)
            everything = ask(daemon.http, path, given | {"limit": EVERYTHING, "offset": 0}, headers=STRICT)
            try:
                compare(ours.json, theirs.json, everything.json, order)
            except AssertionError as error:
                error.add_note(f"{path} {given}")
                raise
            found[order] += order is not None and len(split(ours.json)[0]) > 1
    assert all(found[order] for order in ("id", "subject", "predicate", "object", "event_type", "relevance"))
