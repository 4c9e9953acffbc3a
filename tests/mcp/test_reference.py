"""The same calls go to the real reference server and to ours, on the real Cortex."""

import json
import random

import pytest

from tests.support.archive import start
from tests.support.binaries import real_cortex
from tests.support.mcp import ODD_TEXTS, entity, observe, relation

PLAIN = [
    "Alice",
    "alice",
    "Bob Smith",
    "staging database",
    "likes green tea",
    "concatenate",
    "cat",
    "type 2",
    "default",
]


class Calls:
    """No call says one new thing twice: the reference server would store it twice, and we store it once."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = self.random.sample(PLAIN, 3) + self.random.sample(ODD_TEXTS, 7)
        self.texts = PLAIN + ODD_TEXTS
        self.kinds = ["knows", *self.random.sample(ODD_TEXTS, 2)]

    def some(self, pool, most=3):
        return self.random.sample(pool, self.random.randint(0, most))

    def relations(self, most):
        every = [relation(a, b, kind) for a in self.names for b in self.names[:4] for kind in self.kinds]
        return self.some(every, most)

    def query(self):
        text = self.random.choice([*self.texts, *self.names])
        begin = self.random.randint(0, len(text) // 2)
        part = text[begin : self.random.randint(begin + 1, len(text) + 1)]
        return self.random.choice([text, part, part.upper()])

    def next(self):
        some, names, texts, choice = self.some, self.names, self.texts, self.random.choice
        calls = [
            (4, "create_entities", "entities", [entity(n, *some(texts, 5), kind=choice(texts)) for n in some(names)]),
            (3, "create_relations", "relations", self.relations(5)),
            (5, "add_observations", "observations", [observe(choice(names), *some(texts)) for _ in some(names, 2)]),
            (1, "delete_entities", "entityNames", some(names)),
            (2, "delete_observations", "deletions", [{"entityName": choice(names), "observations": some(texts, 20)}]),
            (2, "delete_relations", "relations", self.relations(30)),
            (2, "read_graph", None, None),
            (5, "search_nodes", "query", self.query()),
            (2, "open_nodes", "names", some(names, 5) * 2),
        ]
        [(_, tool, argument, value)] = self.random.choices(calls, [each[0] for each in calls])
        return tool, {argument: value} if argument else {}


def parsed(result):
    [text] = [block["text"] for block in result["content"]]
    return json.loads(text) if text[0] in "[{" else text


def check_search(found, expected, everything, query):
    """Ours has what the reference server finds, in any order, and then entities that share a word with the query."""
    first, more = found["entities"][: len(expected["entities"])], found["entities"][len(expected["entities"]) :]
    assert sorted(first, key=str) == sorted(expected["entities"], key=str)
    assert all(each in everything["entities"] for each in more)
    assert not more or any(map(str.isalnum, query))
    names = {each["name"] for each in found["entities"]}
    assert found["relations"] == [each for each in everything["relations"] if names & {each["from"], each["to"]}]
    assert found.keys() == expected.keys()


@pytest.mark.parametrize("seeds", [[0], *(pytest.param(range(at, at + 3), marks=pytest.mark.slow) for at in (1, 4, 7))])
def test_random_calls_get_the_same_results(make_daemon, connect, reference, tmp_path, seeds):
    daemon, refused, found = start(make_daemon(real_cortex())), 0, 0
    for seed in seeds:
        calls, file, graph = Calls(seed), tmp_path / f"{seed}.jsonl", ["--graph", str(seed)]
        with connect(daemon, *graph) as ours, reference(file) as theirs:
            for step in range(300):
                tool, arguments = calls.next()
                got, expected = (each.receive(each.begin(tool, **arguments)) for each in (ours, theirs))
                where = (seed, step, tool, arguments)
                assert got.get("isError", False) == expected.get("isError", False), (where, got)
                if expected.get("isError"):
                    refused += 1
                    assert expected["content"][0]["text"] in got["content"][0]["text"], where
                elif tool == "search_nodes":
                    found += bool(parsed(expected)["entities"])
                    check_search(parsed(got), parsed(expected), theirs.call("read_graph"), **arguments)
                else:
                    assert got["structuredContent"] == expected["structuredContent"], where
                    assert parsed(got) == parsed(expected), where
        exported = daemon.run("export", "--mcp", *graph).stdout
        assert list(map(json.loads, exported.split("\n"))) == list(map(json.loads, file.read_bytes().split(b"\n")))
    assert refused and found


def test_the_tools_take_the_same_arguments_and_give_the_same_fields(shared, connect, reference, tmp_path):
    def shape(schema):
        if schema["type"] == "object":
            return {name: shape(schema["properties"][name]) for name in schema.get("required", ())}
        return [shape(schema["items"])] if schema["type"] == "array" else schema["type"]

    def tools_of(client):
        hints = ("readOnlyHint", "destructiveHint")
        return {
            tool["name"]: (
                shape(tool["inputSchema"]),
                shape(tool["outputSchema"]),
                *map(tool["annotations"].get, hints),
            )
            for tool in client.receive(client.send("tools/list", {}))["tools"]
        }

    ours = tools_of(connect(shared))
    assert ours.pop("recall")[2:] == (True, False)
    assert ours == tools_of(reference(tmp_path / "memory.jsonl"))


def test_its_file_goes_in_and_comes_out_with_the_same_meaning(shared, connect, reference, tmp_path):
    theirs = reference(file := tmp_path / "memory.jsonl")
    theirs.call(
        "create_entities", entities=[entity(text, *ODD_TEXTS[at::5], kind=text) for at, text in enumerate(ODD_TEXTS)]
    )
    theirs.call("create_relations", relations=[relation(text, f"{text}?", text) for text in reversed(ODD_TEXTS)])
    done = shared.run("import", file, "--graph", "moved", "--yes")
    assert done.returncode == 0, done.stderr
    assert connect(shared, "--graph", "moved").call("read_graph") == theirs.call("read_graph")
    assert shared.run("export", "--mcp", "--graph", "moved", copy := tmp_path / "copy.jsonl").returncode == 0
    assert reference(copy).call("read_graph") == theirs.call("read_graph")
