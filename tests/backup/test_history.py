import pytest

from cortex_supervisor.backup.records import reading
from tests.support import api
from tests.support.archive import create_many, files_in, wait_until_archived
from tests.support.backup import Client, now, on_a_terminal, succeed
from tests.support.recovery import NEVER_FLUSHED


def test_it_tells_who_did_what_newest_first_and_can_be_narrowed(daemon, command, history):
    ada, bob = Client(daemon.http, "ada"), Client(daemon.http, "bob")
    first = ada.create("one")
    memory = ada.remember("note")
    wait_until_archived(daemon)
    daemon.configure(supervisor=NEVER_FLUSHED)  # So the rest is still pending.
    daemon.control("POST", "reload")
    between = now()
    bob.delete(first)
    bob.forget(memory)
    daemon.http.post(api.TRIPLES, api.triple("two"), headers={"User-Agent": "curl/8"})

    def told(*arguments):
        return [(e["action"], e["client"], e.get("object") or e["data"]) for e in history(*arguments)]

    later = [("stored", "curl/8", "two"), ("deleted", "bob", "note"), ("deleted", "bob", "one")]
    earlier = [("stored", "ada", "note"), ("stored", "ada", "one")]
    assert told() == told("--since", "90s") == later + earlier
    assert told("--since", between) == later
    assert told("--until", between) == told("--client", "ada") == earlier
    assert told("--subject", "test:one") == told("--subject", "<test:one>") == [later[2], earlier[1]]
    lines = command("history").stdout.splitlines()
    assert lines[0].split() == ["CHANGE", "TIME", "ACTION", "CLIENT", "KIND", "WHAT"]
    assert lines[3].split()[2:] == ["deleted", "bob", "triple", "test:one", "test:is", '"one"']
    assert "Nothing in the history matches" in command("history", "--client", "nobody").stderr


def test_protected_values_are_hidden_and_no_text_acts_on_the_terminal(daemon, command):
    client = Client(daemon.http, "a\x9b2Jb".encode())
    client.send("POST", api.TRIPLES, {"subject": "app:secret:db", "predicate": "is", "object": "hunter2"})
    client.send("POST", api.REMEMBER, {"entry_type": "note", "data": {"app:apikey:x": "hunter2"}})
    client.send("POST", api.TRIPLES, {"subject": "\x1b[2J\n", "predicate": "\u202e", "object": "\x07\x85" + "x" * 9999})
    for arguments in ((), ("--json",)):
        lines = command("history", *arguments).stdout.removesuffix("\n").split("\n")
        assert len(lines) == 4 - len(arguments)
        assert all(line.isprintable() and "hunter2" not in line for line in lines)
        assert "app:secret:db" in lines[-1] and "protected" in lines[-1]
    assert max(map(len, command("history").stdout.splitlines())) < 200


def test_a_reader_that_pauses_holds_nothing_up_and_is_not_shown_what_is_erased(daemon, command):
    client = Client(daemon.http, "agent")
    oldest = client.create("oldest")
    create_many(daemon.http, "many", 650)
    client.delete(oldest)
    wait_until_archived(daemon)
    with reading(daemon.layout.archive) as records:
        events = records.events()
        assert next(events).action == "deleted"
        command("history", "purge", "--yes")
        ids = [event.entry.id for event in events]
    assert len(ids) == 650 and oldest not in ids


def test_purge_asks_first_and_then_leaves_no_trace_in_our_databases(daemon, command, history):
    client = Client(daemon.http, "agent")
    client.create("kept")
    ids = client.create("embarrassing"), client.remember("embarrassing")
    before = now()
    client.delete(ids[0])
    client.forget(ids[1])
    assert "1 triple and 1 memory" in command("history", "purge", "--dry-run").stdout
    assert "Nothing has changed" in command("history", "purge", input="n\n", exit_code=1).stderr
    assert len(history()) == 5

    assert "Erased 2 items" in command("history", "purge", input="y\n").stdout
    assert [event["object"] for event in history()] == ["kept"]
    databases = {path: content for path, content in files_in(daemon.layout.ours).items() if ".sqlite" in path.name}
    assert any(b"kept" in content for content in databases.values())
    assert not [path for path, content in databases.items() if b"embarrassing" in content]
    assert "before the history begins" in command("restore", "--to", before, exit_code=1).stderr


@pytest.mark.slow
def test_purge_does_not_claim_success_while_a_reader_keeps_the_old_pages(daemon, command):
    client = Client(daemon.http, "agent")
    client.delete(client.create("embarrassing"))
    wait_until_archived(daemon)
    with reading(daemon.layout.archive):
        assert "still on disk" in command("history", "purge", "--yes", exit_code=1).stderr
    command("history", "purge", "--yes")


@pytest.mark.slow
def test_with_no_daemon_it_goes_through_the_pager_on_a_terminal(daemon):
    Client(daemon.http, "agent").create("one")
    daemon.stop()
    daemon.env |= {"PAGER": "sed s/^/paged:/", "TERM": "xterm"}
    code, shown = on_a_terminal(daemon, "history")
    assert code == 0 and "paged:CHANGE" in shown
    assert succeed(daemon, "history").startswith("CHANGE")
