"""What the memory view's routes give away and to whom, and that they change only what was shown."""

import json
import random
from collections import Counter

import pytest

from cortex_supervisor.admin.memory.key import TICKET_SECONDS, Key
from tests.support import api
from tests.support.archive import create_many, files_in, start
from tests.support.backup import Client, contents, document, succeed
from tests.support.memory_view import View

WITH_KEY = [
    *(("GET", route) for route in ("unlocked-state", "past-entry", "history", "runs", "run", "preview", "progress")),
    ("GET", "preview/progress"),
    *(("POST", route) for route in ("preview/forget", "preview/forget-subject", "preview/undo", "cancel", "confirm")),
]


@pytest.fixture
def daemon(make_daemon):
    return start(make_daemon())


@pytest.fixture
def view(daemon):
    return View(daemon)


def test_a_ticket_is_good_once_and_not_for_long(clock):
    key = Key(clock)
    first, second = key.issue_ticket(), key.issue_ticket()
    assert not key.fits(first)
    assert [key.admits(given) for given in (first, first, key.secret, key.secret, "", "é")] == [1, 0, 1, 1, 0, 0]
    clock.advance(TICKET_SECONDS)
    assert not key.admits(second)


def test_the_key_opens_history_and_undo_and_nothing_else(daemon, view):
    client = Client(daemon.http, "agent")
    client.delete(deleted := client.create("deleted"))
    strangers = [{}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {daemon.contact['token']}"}]
    for method, route in WITH_KEY:
        for headers in strangers:
            refused = view.ask(method, route, {"key": view.key}, headers)
            assert refused.status == 401 and "cortex-supervisor dashboard" in refused.json["error"]
    name = {"store": "triples", "id": deleted}
    assert view.ask("GET", "entry", name, {}).json == {"entry": None}
    assert view.get("past-entry", **name)["entry"]["text"] == "deleted"

    keyed = {"Authorization": f"Bearer {view.key}"}
    for route in ("stop", "restore", "archive/purge", "memory/key"):
        assert daemon.http.post(f"/_supervisor/{route}", {}, headers=keyed).status == 401
    for foreign in ({"Sec-Fetch-Site": "same-site"}, {"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://a.example"}):
        assert view.ask("GET", "runs", headers=keyed | foreign).status == 403
    assert view.key not in daemon.log
    assert not any(view.key.encode() in content for content in files_in(daemon.layout.ours).values())


def test_the_command_gives_a_browser_only_a_ticket(daemon, view):
    page = f"http://127.0.0.1:{daemon.port}/_supervisor/memory"
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        daemon.env.pop(name, None)
    assert succeed(daemon, "dashboard") == f"{page}#key={view.key}\n"

    browser, opened = daemon.home / "browser", daemon.home / "opened"
    browser.write_text(f'#!/bin/sh\necho "$@" >> {opened}\n')
    browser.chmod(0o755)
    daemon.env["BROWSER"] = str(browser)
    assert document(daemon, "dashboard") == {"url": f"{page}#key={view.key}"}
    assert view.key not in succeed(daemon, "dashboard")
    address, ticket = opened.read_text().strip().split("#key=")
    assert address == page and ticket != view.key
    assert view.ask("POST", "unlock", {"key": ticket}, {}).json == {"key": view.key}
    assert view.ask("POST", "unlock", {"key": ticket}, {}).status == 401


def test_no_route_gives_a_protected_value(daemon, view):
    client = Client(daemon.http, "agent")
    triples = [
        ("app:secret:db", "is", "hunter2"),
        ("app:db", "app:APIKEY:of", {"node": "hunter2"}),
        ("app:db", "note", "app:secret:db is hunter2"),
    ]
    names = [
        ("triples", client.send("POST", api.TRIPLES, {"subject": s, "predicate": p, "object": o})["id"])
        for s, p, o in triples
    ]
    memory = {"entry_type": "note", "data": {"app:apikey:x": "hunter2"}, "tags": ["hunter2"]}
    names.append(("memories", client.send("POST", api.REMEMBER, memory)["id"]))

    def everything():
        yield from (view.get("entries"), view.get("counts"), view.get("search", q="db note app"))
        for subject in ("app:secret:db", "app:db"):
            yield from (view.get("subject", name=subject), view.get("history", subject=subject))
            yield view.preview("forget-subject", name=subject)
        for store, entry_id in names:
            yield from (view.get(route, store=store, id=entry_id) for route in ("entry", "past-entry", "history"))
            yield view.preview("forget", store=store, id=entry_id)
        for run in view.get("runs")["items"]:
            span = {name: run[name] for name in ("client", "first", "last")}
            yield from (run, view.get("run", **span), view.preview("undo", **span))

    assert [entry["hidden"] for entry in view.get("entries")["items"]] == ["protected"] * 4
    assert view.get("subject", name="hunter2")["links"]["in"] == {"items": [], "total": 0}
    assert view.get("entries", to="hunter2")["items"] == []
    assert "hunter2" not in json.dumps(list(everything()))
    view.confirm(plan := view.preview("undo", client="agent", first=1))
    assert plan["protected"] == plan["total"] == 4
    assert "hunter2" not in json.dumps(list(everything()))


def test_every_count_leads_to_that_many_entries_whatever_the_names(daemon, view):
    Client(daemon.http, "odd").store_oddities()
    create_many(daemon.http, "many", 120)
    for subject in ('q"\\:x', ":x", "é\n:x"):
        Client(daemon.http, "é'".encode()).send("POST", api.TRIPLES, api.triple("x") | {"subject": subject})

    def listed(**given):
        pages = [view.get("entries", **given)]
        while pages[-1]["more"]:
            pages.append(view.get("entries", page=len(pages), **given))
        return [entry for page in pages for entry in page["items"]]

    counts = view.get("counts")
    assert {group["name"] for group in counts["kind"]["groups"]} == {"triple", "trace", "memory", "proof"}
    assert {group["name"] for group in counts["namespace"]["groups"]} == {"", "odd:", "test:", 'q"\\:', ":", "é\n:"}
    for sort in ("kind", "namespace", "type", "client"):
        for group in counts[sort]["groups"]:
            assert len({entry["id"] for entry in listed(**{sort: group["name"]})}) == group["count"], (sort, group)
    for entry in listed(namespace=""):
        links = view.get("subject", name=entry["subject"])["links"]
        assert [link["id"] for side in links.values() for link in side["items"]] == [entry["id"]] * 2
    assert str(2**63 - 1) in [entry.get("json") for entry in listed(namespace="odd:")]


def test_only_what_was_shown_is_changed(daemon, view):
    rogue, careful = Client(daemon.http, "rogue"), Client(daemon.http, "careful")
    for number in range(60):
        rogue.create(number)
    first = view.preview("undo", client="rogue", first=1)
    plan = view.preview("undo", client="rogue", first=1)
    assert view.ask("POST", "confirm", {"preview": first["preview"]}).status == 409
    assert view.get("preview/progress", preview=plan["preview"]) == {"compared": 60}
    steps = plan["steps"]["items"] + view.get("preview", preview=plan["preview"], page=1)["items"]
    assert sorted(step["entry"]["text"] for step in steps) == api.stored_triples(daemon.http)

    rogue.create("later")
    careful.delete(steps[0]["entry"]["id"])
    careful.create(kept := steps[0]["entry"]["text"])
    assert view.confirm(plan)["passedOver"] == 1
    assert api.stored_triples(daemon.http) == [kept, "later"]
    assert view.ask("POST", "confirm", {"preview": plan["preview"]}).status == 409


@pytest.mark.parametrize("seed", range(3))
def test_any_forget_or_undo_does_what_it_listed_and_can_be_undone(daemon, view, seed):
    """Few values and three clients, so that there are twins, repeats and entries with several owners."""
    chance, clients = random.Random(seed), [Client(daemon.http, name) for name in ("a", "b", "")]

    def held():
        stored = {"triple": api.stored_triples(daemon.http), "memory": api.stored_memories(daemon.http)}
        return Counter((kind, value) for kind, values in stored.items() for value in values)

    def listed(plan, action):
        entries = [step["entry"] for step in plan["steps"]["items"] if step["action"] == action]
        return Counter((entry["kind"], entry["text"]) for entry in entries)

    for _ in range(5):
        for client in chance.choices(clients, k=6):
            value, live = chance.choice("xyz"), view.get("entries")["items"]
            if live and chance.random() < 0.35:
                entry = chance.choice(live)
                (client.delete if entry["kind"] == "triple" else client.forget)(entry["id"])
            elif chance.random() < 0.5:
                client.send("POST", f"{api.TRIPLES}/batch", {"triples": [api.triple(value)]})  # It allows a repeat.
            else:
                client.remember(value)
        before, everything, live = held(), contents(daemon.http), view.get("entries")["items"]
        if live and chance.random() < 0.3:
            entry = chance.choice(live)
            plan = view.preview("forget", store=entry["store"], id=entry["id"])
        else:
            run = chance.choice(view.get("runs")["items"])
            first, last = sorted(chance.randint(run["first"], run["last"]) for _ in range(2))
            plan = view.preview("undo", client=run["client"], first=first, **chance.choice([{}, {"last": last}]))
        made = view.confirm(plan)
        assert held() == before - listed(plan, "delete") + listed(plan, "put back")
        view.confirm(view.preview("undo", client=made["client"], first=made["first"], last=made["last"]))
        assert contents(daemon.http) == everything


def test_a_page_is_not_told_the_progress_of_another_pages_undo(daemon, view):
    one, other = (Client(daemon.http, "agent").create(name) for name in ("one", "other"))
    earlier = view.confirm(view.preview("forget", store="triples", id=one))
    view.confirm(view.preview("forget", store="triples", id=other))
    assert view.get("progress", plan=earlier["plan"]) == {"state": "superseded"}


def test_traces_do_not_drown_a_run_or_the_links_to_an_agent(daemon, view):
    client = Client(daemon.http, "agent")
    client.create("older")
    client.send("POST", api.TRIPLES, api.triple("newer") | {"object": {"node": "test:agent:agent"}})
    client.send("POST", api.EVENTS, api.events(*range(20)))
    (run,) = view.get("runs")["items"]
    pages = [view.get("run", client="agent", first=run["first"], last=run["last"], page=page) for page in (0, 1)]
    subjects = [change["entry"]["subject"] for page in pages for change in page["items"]]
    assert subjects == ["test:newer", "test:older", *(f"test:event:{at // 3}" for at in reversed(range(60)))]
    assert run["latest"]["entry"]["subject"] == "test:newer"
    assert view.get("subject", name="test:agent:agent")["links"]["in"]["total"] == 1


def test_what_came_from_a_backup_is_not_said_to_be_found_in_cortex(make_daemon, daemon, tmp_path):
    Client(daemon.http, "agent").create("saved")
    succeed(daemon, "backup", backup := tmp_path / "backup")
    fresh = start(make_daemon())
    succeed(fresh, "restore", backup, "--yes")
    assert [entry["client"] for entry in View(fresh).get("entries")["items"]] == ["restore"]


def test_a_purge_reaches_the_runs_and_a_preview_that_was_left_open(daemon, view):
    client = Client(daemon.http, "agent")
    client.create("kept")
    client.delete(client.create("embarrassing"))
    assert view.runs() == [("agent", 2, 1)]
    plan = view.preview("undo", client="agent", first=view.get("runs")["items"][0]["last"])
    assert any(b"embarrassing" in content for content in files_in(daemon.layout.scratch).values())

    succeed(daemon, "history", "purge", "--yes")
    assert not any(b"embarrassing" in content for content in files_in(daemon.layout.scratch).values())
    assert view.ask("POST", "confirm", {"preview": plan["preview"]}).status == 409
    assert view.runs() == [("agent", 1, 0)]
    assert not view.get("runs")["items"][0]["canUndo"]
    refused = view.ask("POST", "preview/undo", {"preview": "new", "client": "agent", "first": 1})
    assert "no longer goes back" in refused.json["error"]


def test_bad_input_is_refused_with_the_reason(view):
    for method, route, given, named in [
        ("GET", "entries", {"page": "-1"}, "page"),
        ("GET", "entries", {"page": "9" * 19}, "page"),
        ("GET", "subject", {}, "name"),
        ("GET", "run", {"first": "x", "last": 1}, "first"),
        ("GET", "search", {"q": "w" * 5000}, "characters"),
        ("POST", "unlock", {"key": 1}, "key"),
        ("POST", "preview/undo", {"client": None, "first": 1}, "client"),
        ("POST", "preview/undo", {"client": "\ud800", "first": 1}, "surrogate"),
        ("POST", "preview/undo", {"client": "a", "first": 2**63}, "first"),
    ]:
        refused = view.ask(method, route, given | {"preview": "any"})
        assert refused.status == 400 and named in refused.json["error"], refused
    assert view.preview("forget", store="none", id="none")["total"] == 0
