"""The route and the command, on a running daemon."""

import base64
import json

from tests.support import api
from tests.support.archive import start
from tests.support.backup import Client, document, succeed
from tests.support.net import Http
from tests.support.remote import READER, Bearer, open_remote
from tests.support.search import ask, found, found_at_once, values


def test_a_result_is_a_line_of_an_export_with_its_client_and_score(daemon):
    Client(daemon.http, "first").create("walrus")
    Client(daemon.http, "second").remember("the walrus sleeps on the ice")
    Client(daemon.http, "second").create("heron")
    answer = found(daemon.http, "walrus")
    assert (answer["total"], [each.pop("client") for each in answer["results"]]) == (2, ["first", "second"])
    scores = [each.pop("score") for each in answer["results"]]
    assert scores[0] > scores[1] > 0
    assert answer["results"] == [json.loads(line) for line in succeed(daemon, "export").splitlines()[:2]]


def test_kind_prefix_limit_and_offset(daemon):
    client = Client(daemon.http, "agent")
    for name in ("walrus 1", "walrus 2", "walrus 3"):
        client.create(name)
    client.remember("a walrus")
    assert found_at_once(daemon.http, "walrus", kind="memory") == ["a walrus"]
    assert found_at_once(daemon.http, "walrus", prefix="test:walrus 2") == ["walrus 2"]
    page = found(daemon.http, "walrus", kind="triple", limit=1, offset=1, prefix="")
    assert (page["total"], values(page)) == (3, ["walrus 2"])
    assert found(daemon.http, "walrus", limit=0) == {"total": 4, "results": [], "complete": True}


def test_what_cannot_be_searched_for_gets_a_refusal_that_says_why(daemon):
    refused = {
        "q=": "empty",
        "q=" + "a" * 1001: "1,001 characters, and the most is 1,000",
        "q=a&kind=proof": "triple or memory",
        "q=a&limit=1001": "limit",
        "q=a&offset=-1": "offset",
        "q=caf%E9": "UTF-8",
    }
    for parameters, why in refused.items():
        answer = daemon.http.get(f"/_supervisor/search?{parameters}")
        assert (answer.status, answer.json["code"], why in answer.json["error"]) == (400, "INVALID_INPUT", True)
    overlong = daemon.run("search", *["word"] * 300)
    assert (overlong.returncode, "the most is 1,000" in overlong.stderr) == (1, True)


def test_a_token_that_is_limited_to_a_namespace_cannot_search_the_others(daemon):
    claims = base64.urlsafe_b64encode(b'{"namespace":"theirs"}').decode().rstrip("=")
    assert ask(Bearer(daemon.port, f"e30.{claims}.signature"), "anything").status == 403


def test_on_the_remote_port_it_takes_a_token_and_any_will_do(make_daemon):
    daemon = make_daemon()
    writer = open_remote(daemon)
    start(daemon)
    assert writer.post(api.TRIPLES, api.triple("walrus")).status == 201
    for http in (writer, Bearer(writer.port, READER)):
        assert [each["client"] for each in found(http, "walrus")["results"]] == ["laptop é"]
    assert [ask(http, "walrus").status for http in (Http(writer.port), Bearer(writer.port, "wrong"))] == [401, 401]
    assert writer.post("/_supervisor/archive/search", {"q": "walrus"}).status == 404


def test_the_command_shows_the_part_of_a_long_text_that_matched(daemon):
    Client(daemon.http, "agent").remember(f"{'früh ' * 200}Crème brûlée{' spät' * 200}")
    assert "Crème brûlée" in succeed(daemon, "search", "crème")


def test_the_command_gives_the_same_with_a_daemon_and_without(daemon):
    client = Client(daemon.http, "agent")
    client.create("walrus")
    client.remember("walrus \x1b[2J\n" + "x" * 999)
    served = found(daemon.http, "walrus")
    assert document(daemon, "search", "walrus") == served
    daemon.stop()
    assert document(daemon, "search", "walrus") == served
    _, triple, memory = succeed(daemon, "search", "the", "walrus").splitlines()
    assert triple.split()[2:] == ["agent", "test:walrus", "test:is", '"walrus"']
    assert memory.isprintable() and len(memory) < 300
    assert "best 1 of 2" in daemon.run("search", "walrus", "--limit", "1").stderr
    nothing = daemon.run("search", "xqzzy")
    assert (nothing.returncode, nothing.stdout, nothing.stderr) == (0, "", "Nothing matches.\n")
