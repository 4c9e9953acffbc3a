"""Outages, kills, and clients that get in each other's way."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.mcp_client import ToolError
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.mcp import tools
from cortex_supervisor.mcp.graph import Names
from cortex_supervisor.mcp.link import Link
from cortex_supervisor.mcp.store import Store
from tests.support import api
from tests.support.archive import start
from tests.support.binaries import real_cortex
from tests.support.mcp import entity, names_in, observe, pages_of, relation
from tests.support.net import wait_until


class Interrupted(Link):
    """Runs `meanwhile` just before the write with this number."""

    def __init__(self, daemon, at=None, meanwhile=None):
        super().__init__(lambda _: f"http://127.0.0.1:{daemon.port}")
        self.writes, self.at, self.meanwhile = itertools.count(), at, meanwhile

    def ask(self, method, target, document=None):
        if target.startswith(api.TRIPLES) and next(self.writes) == self.at:
            self.meanwhile()
        return super().ask(method, target, document)

    def call(self, graph, tool, **arguments):
        return tools.call(tools.TOOLS[tool], Store(self, Names(graph)), arguments)


def cut():
    raise SupervisorError("cut off")


ALICE, BOB = entity("Alice", "c", "a", "b"), entity("Bob", "z")


@pytest.mark.parametrize(
    ("tool", "arguments", "writes", "entities", "relations"),
    [
        (
            "create_entities",
            {"entities": [entity("Eve", "2", "1"), entity("Joe")]},
            4,
            [ALICE, BOB, entity("Eve", "2", "1"), entity("Joe")],
            1,
        ),
        ("add_observations", {"observations": [observe("Bob", "y", "x", "w")]}, 3, [ALICE, entity("Bob", *"zyxw")], 1),
        ("delete_entities", {"entityNames": ["Alice"]}, 5, [BOB], 0),
    ],
)
def test_a_call_cut_off_at_any_write_is_finished_by_its_repeat(shared, tool, arguments, writes, entities, relations):
    whole = Interrupted(shared)
    for at in range(writes):
        graph = f"{tool} {at}"
        whole.call(graph, "create_entities", entities=[ALICE, BOB])
        whole.call(graph, "create_relations", relations=[relation("Bob", "Alice")])
        with pytest.raises(SupervisorError, match="Repeat the same call"):
            Interrupted(shared, at, cut).call(graph, tool, **arguments)
        if tool == "create_entities":
            assert all(each in entities for each in whole.call(graph, "read_graph")["entities"])
        whole.call(graph, tool, **arguments)
        result = whole.call(graph, "read_graph")
        assert (result["entities"], len(result["relations"])) == (entities, relations)
        if tool == "delete_entities":
            whole.call(graph, "create_entities", entities=[entity("Alice")])
            assert whole.call(graph, "open_nodes", names=["Alice"])["entities"] == [entity("Alice")]


@pytest.mark.parametrize("at", range(3))
def test_two_clients_that_create_one_entity_at_once_make_one_with_all_that_both_said(shared, at):
    graph, other = f"race {at}", Interrupted(shared)

    def meanwhile():
        other.call(graph, "create_entities", entities=[entity("Alice", "b", "c", kind="first")])

    Interrupted(shared, at, meanwhile).call(graph, "create_entities", entities=[entity("Alice", "a", "b", kind="a")])
    [merged] = other.call(graph, "read_graph")["entities"]
    assert (merged["entityType"], sorted(merged["observations"])) == ("first", ["a", "b", "c"])
    other.call(graph, "delete_observations", deletions=[{"entityName": "Alice", "observations": ["b"]}])
    assert sorted(other.call(graph, "read_graph")["entities"][0]["observations"]) == ["a", "c"]
    other.call(graph, "delete_entities", entityNames=["Alice"])
    assert not shared.http.get(f"{api.TRIPLES}?subject=mcp:v1/race%20{at}/Alice").json["triples"]


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("is_delete_first", [False, True])
def test_what_is_added_during_a_delete_does_not_come_back_with_the_name(shared, is_delete_first, at):
    graph, other = f"leftover {is_delete_first} {at}", Interrupted(shared)
    other.call(graph, "create_entities", entities=[ALICE])
    calls = [
        lambda link: link.call(graph, "add_observations", observations=[observe("Alice", "x", "y", "z")]),
        lambda link: link.call(graph, "delete_entities", entityNames=["Alice"]),
    ]
    first, second = reversed(calls) if is_delete_first else calls
    first(Interrupted(shared, at, lambda: second(other)))
    again = {"entities": [entity("Alice", "z", "new")]}
    assert other.call(graph, "create_entities", **again) == again
    assert other.call(graph, "read_graph") == again | {"relations": []}


def test_a_create_reports_what_it_takes_over_from_one_that_was_cut_off(shared):
    with pytest.raises(SupervisorError):
        Interrupted(shared, 1, cut).call("taken over", "create_entities", entities=[ALICE])
    created = Interrupted(shared).call("taken over", "create_entities", entities=[entity("Alice", "new")])
    assert created["entities"] == Interrupted(shared).call("taken over", "read_graph")["entities"]


def test_every_tool_works_in_an_outage_and_says_when_it_may_not_know_all(make_daemon, connect):
    daemon = make_daemon(False).start("absent")
    client, name = connect(daemon), "aws:secret:prod"
    assert client.call("create_entities", entities=[entity(name, "a"), BOB])["incomplete"]
    found = client.call("read_graph")
    assert names_in(found) == [name, "Bob"] and "may be incomplete" in found["note"]
    with pytest.raises(ToolError, match=r"not found.*may be incomplete"):
        client.call("add_observations", observations=[observe("Alice", "a")])

    daemon.install()
    daemon.wait_until_delivered()
    daemon.wait_for(lambda status: status["archive"]["state"] == "ready")
    daemon.binary.unlink()
    os.kill(daemon.child_pid, signal.SIGKILL)
    daemon.wait_for(lambda status: status["cortex"]["state"] in ("absent", "failed"))
    results = [
        client.call("create_entities", entities=[ALICE]),
        client.call("add_observations", observations=[observe(name, "rotated", "b")]),
        client.call("create_relations", relations=[relation("Alice", each) for each in (name, "Bob", "Eve")]),
        client.call("delete_observations", deletions=[{"entityName": name, "observations": ["a"]}]),
        client.call("delete_relations", relations=[relation("Alice", "Eve")]),
        client.call("delete_entities", entityNames=["Bob"]),
        recalled := client.call("recall", query="rotating"),
    ]
    assert not any("incomplete" in each for each in results) and recalled["total"] == 1
    expected = {"entities": [entity(name, "rotated", "b")], "relations": [relation("Alice", name)]}
    assert client.call("search_nodes", query="rotating") == client.call("open_nodes", names=[name]) == expected
    assert daemon.status()["journal"]["pending"]
    daemon.install()
    daemon.control("POST", "restart")
    daemon.wait_until_delivered()
    assert daemon.http.get(api.TRIPLES, headers=api.STRICT).json["total"] == 8


@pytest.mark.slow
def test_it_starts_the_daemon_and_replaces_a_killed_one_but_does_not_undo_a_stop(make_daemon, connect):
    daemon = make_daemon()
    client = connect(daemon)
    assert client.call("create_entities", entities=[ALICE]) == {"entities": [ALICE]}
    os.kill(daemon.contact["pid"], signal.SIGKILL)
    assert client.call("read_graph")["entities"] == [ALICE]
    for is_killed_first in (False, True):
        if is_killed_first:
            os.kill(daemon.contact["pid"], signal.SIGKILL)
        assert daemon.run("stop").returncode == 0
        with pytest.raises(ToolError, match=r"was stopped.*cortex-supervisor ensure"):
            client.call("read_graph")
        assert not daemon.layout.contact.exists()
        assert daemon.run("ensure").returncode == 0
        assert client.call("read_graph")["entities"] == [ALICE]
    client.process.stdin.close()
    assert client.process.wait(timeout=30) == 0
    assert daemon.status()["ready"]


@pytest.mark.slow
def test_four_clients_lose_and_double_nothing_through_kills(make_daemon, connect):
    daemon = start(make_daemon(real_cortex(), quick=False))
    clients = [connect(daemon, name=f"agent {number}") for number in range(4)]
    clients[0].call("create_entities", entities=[entity("log")])
    rounds, is_over = [0] * 4, threading.Event()

    def work(who):
        call = clients[who].call
        while not is_over.is_set():
            mine, common = f"{who}-{rounds[who]}", f"common {rounds[who]}"
            call("create_entities", entities=[entity(mine, "b", "gone", "a"), entity(common, "y", "x")])
            call("add_observations", observations=[observe("log", mine, common)])
            call("create_relations", relations=[relation(mine, common), relation(common, "log")])
            call("delete_observations", deletions=[{"entityName": mine, "observations": ["gone"]}])
            rounds[who] += 1

    def wait_for_headway():
        before = list(rounds)
        wait_until(
            lambda: any(each.done() for each in workers) or all(a > b + 2 for a, b in zip(rounds, before, strict=True)),
            timeout=90,
        )

    with ThreadPoolExecutor(4) as threads:
        workers = [threads.submit(work, who) for who in range(4)]
        try:
            for victim in ("cortex", "daemon", "cortex", "both", "daemon"):
                wait_for_headway()
                if victim != "daemon":
                    os.kill(daemon.wait_for_state("running")["cortex"]["pid"], signal.SIGKILL)
                if victim != "cortex":
                    daemon.kill()
                    daemon.start()
            wait_for_headway()
        finally:
            is_over.set()
    for worker in workers:
        worker.result()

    own = [[f"{who}-{number}" for number in range(count)] for who, count in enumerate(rounds)]
    common, everybodys = [f"common {number}" for number in range(max(rounds))], list(itertools.chain(*own))
    pages = pages_of(clients[0], "read_graph")
    found = [each for page in pages for each in page["entities"]]
    [log] = [each["observations"] for each in found if each["name"] == "log"]
    expected = [entity("log", *log), *(entity(n, "b", "a") for n in everybodys), *(entity(n, "y", "x") for n in common)]
    assert sorted(found, key=str) == sorted(expected, key=str)
    assert sorted(log) == sorted([*everybodys, *common])
    assert all([each for each in log if each in names] == names for names in own)
    links = [relation(n, f"common {n[2:]}") for n in everybodys] + [relation(n, "log") for n in common]
    assert sorted((each for page in pages for each in page["relations"]), key=str) == sorted(links, key=str)

    # The tools read from the archive, so ask Cortex too.
    daemon.wait_until_delivered()
    held = daemon.http.get(f"{api.TRIPLES}?limit=1000000", headers=api.STRICT).json["triples"]
    said = {(each["subject"], each["object"]) for each in held if "observation" in each["predicate"]}
    assert said == {(f"<mcp:v1/default/{each['name']}>", text) for each in found for text in each["observations"]}
    assert sum("observation" not in each["predicate"] for each in held) == len(found) + len(links)
