"""What the tools do beyond the reference server's."""

import json
import re

import pytest

from benchmarks import BenchError
from benchmarks.mcp_client import ToolError
from cortex_supervisor.mcp.pages import PAGE_BYTES
from tests.support import api, remote
from tests.support.archive import start
from tests.support.mcp import ODD_TEXTS, entity, names_in, observe, pages_of, relation


@pytest.fixture
def graph(request):
    return ["--graph", request.node.name]


@pytest.fixture
def client(shared, connect, graph):
    return connect(shared, *graph)


def test_the_stored_form_is_the_documented_one(shared, connect):
    client = connect(shared, "--graph", "a/b")
    client.call("create_entities", entities=[entity("std:io", "reads", "writes", kind="module")])
    client.call("create_relations", relations=[relation("std:io", "Rust", "part of")])
    listed = shared.http.get(f"{api.TRIPLES}?subject=mcp:v1/a%252Fb/std~:io", headers=api.STRICT).json["triples"]
    assert {each["predicate"]: each["object"] for each in listed} == {
        "<mcp:type>": "module",
        "<mcp:observation/1>": "reads",
        "<mcp:observation/2>": "writes",
        "<mcp:relation/part of>": {"node": "<mcp:v1/a%2Fb/Rust>"},
    }
    assert "std~:io" in shared.run("search", "reads").stdout
    assert connect(shared, "--graph", "a").call("read_graph") == {"entities": [], "relations": []}


def test_any_text_is_a_name_and_is_found(client):
    entities = [entity(text, text, kind=text) for text in ODD_TEXTS] + [entity("é" * 100_000)]
    client.call("create_entities", entities=entities)
    for each in entities:
        assert client.call("open_nodes", names=[each["name"]])["entities"] == [each]
        assert each in client.call("search_nodes", query=each["name"])["entities"]
    listed = [each for page in pages_of(client, "read_graph") for each in page["entities"]]
    assert sorted(listed, key=str) == sorted(entities, key=str)
    client.call("create_entities", entities=[entity("cut \ud83d", "\ude42")])
    assert client.call("open_nodes", names=["cut \ud83d"])["entities"] == [entity("cut \ufffd", "\ufffd")]


def test_no_name_passes_for_one_of_mayros(shared, client):
    names = ["mayros:secret:key", "mayros:event:1", "mayros:event:type", "mayros:rule:global:1"]
    client.call("create_entities", entities=[entity(name, "fact") for name in names])
    client.call("create_relations", relations=[relation(a, a, b) for a in names for b in names])
    held = shared.http.get(f"{api.TRIPLES}?limit=100000", headers=api.STRICT).json["triples"]
    ours = [each[part] for each in held if "of_mayros" in each["subject"] for part in ("subject", "predicate")]
    assert len(ours) == 48 and not any(re.search("mayros:|:(secret|event|rule):", name) for name in ours)
    assert shared.http.get(f"{api.EVENTS}?namespace=mayros").json["events"] == []


def test_a_call_that_cannot_be_done_says_why_and_stores_nothing(client):
    client.call("create_entities", entities=[entity("Alice")])
    for tool, arguments, why in [
        ("create_entities", {"entities": [entity("Bob"), entity("Eve", "x" * 2**20)]}, "1 MiB.*Nothing was changed"),
        ("create_entities", {"entities": [entity("x" * 2**20)]}, "1 MiB"),
        ("create_entities", {"entities": [entity("Bob"), entity("Eve", 7)]}, r"entities\[1\].observations\[0\]"),
        ("create_entities", {}, "'entities' is a required"),
        ("add_observations", {"observations": [observe("Alice", "tea"), observe("Bob", "tea")]}, "Bob not found"),
        ("read_graph", {"cursor": "page 2"}, "cursor"),
        ("recall", {"query": " "}, "the query is empty"),
    ]:
        with pytest.raises(ToolError, match=why):
            client.call(tool, **arguments)
    with pytest.raises(BenchError, match="no tool 'forget'"):
        client.call("forget")
    assert client.call("read_graph", cursor=None) == {"entities": [entity("Alice")], "relations": []}


def test_what_one_call_says_twice_is_stored_once(client):
    created = client.call("create_entities", entities=[entity("A", "x", "x"), entity("A", "y", kind="other")])
    assert created == {"entities": [entity("A", "x", "y")]}
    assert client.call("create_relations", relations=[relation("A", "B")] * 2) == {"relations": [relation("A", "B")]}
    assert client.call("read_graph") == {"entities": [entity("A", "x", "y")], "relations": [relation("A", "B")]}


def test_calls_sent_together_take_effect_in_order(client):
    texts = [str(number) for number in range(20, 0, -1)]
    begun = [client.begin("create_entities", entities=[entity("Alice")])]
    begun += [client.begin("add_observations", observations=[observe("Alice", text)]) for text in texts]
    assert client.call("open_nodes", names=["Alice"])["entities"] == [entity("Alice", *texts)]
    assert not any(client.receive(each).get("isError") for each in begun)


def test_search_finds_by_words_best_first(client):
    client.call(
        "create_entities",
        entities=[
            entity("Backups", "The database is copied nightly", "Staging has none"),
            entity("Postgres", "It is the staging database"),
            entity("Lunch", "Soup"),
            entity("Staging database"),
            entity("Redis", "A database of another type"),
        ],
    )

    def found(query):
        return names_in(client.call("search_nodes", query=query))

    assert found("staging database") == ["Staging database", "Postgres", "Backups", "Redis"]
    assert found("which databases are being copied?")[0] == "Backups"
    assert found("ostgre") == ["Postgres"]
    assert found("type") == ["Redis"]
    assert found("mcp v1 observation 1 search") == []
    client.call("delete_observations", deletions=[{"entityName": "Lunch", "observations": ["Soup"]}])
    assert found("soup") == []


def test_large_results_come_in_pages_that_miss_nothing(client):
    people = [entity(f"Person {number}", f"Fact {number} about the green tea trade") for number in range(700)]
    links = [relation(f"Person {number}", "Green") for number in range(1, 700)] + [relation("Nobody", "Nowhere")]
    people[0] = entity("Green", "The oldest in the green tea trade")
    stored = client.call("create_entities", entities=people)
    assert "All 700 were stored" in stored["note"] and len(stored["entities"]) < 700
    client.call("create_relations", relations=links)
    for tool, arguments, relations in [
        ("read_graph", {}, links),
        ("search_nodes", {"query": "GREEN TEA"}, links[:-1]),
        ("search_nodes", {"query": "e"}, links[:-1]),
        ("open_nodes", {"names": [each["name"] for each in people]}, links[:-1]),
    ]:
        pages = pages_of(client, tool, **arguments)
        assert all(len(json.dumps(page, separators=(",", ":"))) < PAGE_BYTES + 500 for page in pages)
        assert ["was cut" in page.get("note", "") for page in pages] == [True] * (len(pages) - 1) + [False]
        shown = [each for page in pages for each in page["entities"] if each["observations"]]
        assert sorted(shown, key=str) == sorted(people, key=str)
        assert {str(each) for page in pages for each in page["relations"]} == set(map(str, relations))
    # A word that nearly all have ranks the others, and does not bring in everybody.
    assert names_in(client.call("search_nodes", query="trade 699")) == ["Person 699"]

    assert names_in(client.call("search_nodes", query="green"))[0] == "Green"

    first = client.call("read_graph")
    client.call("delete_entities", entityNames=names_in(first)[1:20])
    second = client.call("read_graph", cursor=first["nextCursor"])
    assert min(names_in(second)) == sorted(each["name"] for each in people)[len(first["entities"])]


def test_text_and_structured_content_together_stay_near_ten_thousand_tokens(client):
    """A Chinese or Japanese character is about one token, and so are three characters of ASCII."""
    texts = [f"{number}{'東京の記憶' * 200}" for number in range(30)]
    for tool, arguments in [
        ("create_entities", {"entities": [entity(text[:4], text) for text in texts]}),
        ("read_graph", {}),
        ("search_nodes", {"query": "東京"}),
        ("recall", {"query": "記憶"}),
    ]:
        result = json.dumps(client.receive(client.begin(tool, **arguments)), ensure_ascii=False)
        assert 5000 < sum(1 / 3 if each.isascii() else 1 for each in result) < 11_000, tool


def test_recall_finds_all_that_cortex_holds(shared, client):
    note = {"entry_type": "note", "data": {"text": "The quokka sleeps"}, "embedding": [0.5] * 64}
    mayros = {"subject": "mayros:memory:1", "predicate": "mayros:memory:text", "object": "Quokkas smile"}
    assert shared.http.post(api.REMEMBER, note).status == shared.http.post(api.TRIPLES, mayros).status == 201
    client.call("create_entities", entities=[entity("Rottnest", "quokka " * 20_000)])
    pages = pages_of(client, "recall", query="quokka", limit=2)
    assert [(page["total"], len(page["results"])) for page in pages] == [(3, 2), (3, 1)]
    results = {each.get("subject", "memory").rpartition("/")[2]: each for page in pages for each in page["results"]}
    assert results["memory"]["data"] == note["data"] and "embedding" not in results["memory"]
    assert results["mayros:memory:1"]["object"] == "Quokkas smile"
    assert results["Rottnest"]["shortened"] == ["object"] and len(results["Rottnest"]["object"]) < PAGE_BYTES


def test_one_client_is_undone_and_what_another_relies_on_stays(shared, connect, graph):
    rogue, careful = (connect(shared, *graph, name=name) for name in ("rogue\r\nagént", "careful"))
    careful.call("create_entities", entities=[entity("Kept", "one", "two", "three")])
    rogue.call("create_entities", entities=[entity("Junk", "junk"), entity("Shared", "junk", "true")])
    rogue.call("create_relations", relations=[relation("Kept", "Junk"), relation("Shared", "Else")])
    rogue.call("delete_observations", deletions=[{"entityName": "Kept", "observations": ["two"]}])
    careful.call("add_observations", observations=[observe("Shared", "true", "new")])
    careful.call("create_relations", relations=[relation("Shared", "Else")])
    rogue.call("create_entities", entities=[entity("Twice", "junk", "true")])
    careful.call("create_entities", entities=[entity("Twice", "true")])
    rogue.call("add_observations", observations=[observe("Shared", "new", "more junk")])
    name = "rogue  agént"
    first = min(map(int, re.findall(r'"change": ?(\d+)', shared.run("history", "--client", name, "--json").stdout)))
    assert shared.run("restore", "--before", str(first), "--client", name, "--yes").returncode == 0
    assert careful.call("read_graph") == {
        "entities": [entity("Kept", "one", "two", "three"), entity("Shared", "true", "new"), entity("Twice", "true")],
        "relations": [relation("Shared", "Else")],
    }


def test_a_remote_client_can_do_what_its_token_allows(make_daemon, connect, tmp_path):
    daemon = make_daemon()
    remote.make_certificate(daemon.home)
    port = remote.open_remote(daemon, certFile="cert.pem", keyFile="key.pem").port
    start(daemon)

    def with_token(token):
        (file := tmp_path / token).write_text(f"{token}\r\n")
        return connect(daemon, "--url", f"https://127.0.0.1:{port}/", "--token-file", file)

    with pytest.raises(ToolError, match="certificate verify failed"):
        with_token(remote.WRITER).call("read_graph")
    daemon.env["SSL_CERT_FILE"] = str(daemon.home / "cert.pem")
    with_token(remote.WRITER).call("create_entities", entities=[entity("Alice", "tea")])
    reader = with_token(remote.READER)
    with pytest.raises(ToolError, match=r"token is read-only.*Nothing was changed"):
        reader.call("delete_entities", entityNames=["Alice"])
    assert names_in(reader.call("search_nodes", query="tea")) == ["Alice"]
    assert reader.call("recall", query="tea")["results"][0]["client"] == "laptop é"
    with pytest.raises(ToolError, match="does not accept the token"):
        with_token("a-token-that-nobody-has").call("read_graph")


@pytest.mark.parametrize(
    "asked",
    [
        [],
        {},
        {"prefix": "mayros:"},
        {"subjects": ["mayros:secret:1"]},
        {"limit": -1},
        {"query": "\ud800"},
        {"other": 1},
    ],
)
def test_the_route_serves_nothing_but_graphs(shared, asked):
    assert shared.http.post("/_supervisor/entities", asked and {"prefix": "mcp:v1/a/"} | asked).status == 400
