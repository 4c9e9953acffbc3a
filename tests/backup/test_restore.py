import json
import os
import signal
import subprocess

import pytest

from tests.support import api
from tests.support.archive import create_many, kill_both_for_good, start
from tests.support.backup import Client, changes, contents, document, now, on_a_terminal, spawn, succeed
from tests.support.net import wait_until
from tests.support.outage import bring_back, take_away
from tests.support.recovery import MEMORY

NOTHING = (0, 0, 0), (0, 0, 0)


@pytest.fixture
def restore(command):
    return lambda *arguments: json.loads(command("restore", "--yes", "--json", *arguments).stdout)


def test_it_shows_what_it_will_change_and_changes_nothing_unless_told_to(daemon, command):
    client = Client(daemon.http, "agent")
    secret = client.send("POST", api.TRIPLES, {"subject": "app:secret:db", "predicate": "is", "object": "hunter2"})
    then = now()
    client.delete(secret["id"])
    client.create("new")
    before = contents(daemon.http)

    assert command("restore", "--to", then, "--dry-run").stdout.splitlines()[:4] == [
        "To add: 1 triple.",
        "  triple  app:secret:db  is  (protected)",
        "To delete: 1 triple.",
        '  triple  test:new  test:is  "new"',
    ]
    for answer in ("n\n", ""):
        result = command("restore", "--to", then, input=answer, exit_code=1)
        assert "1 item under protected names" in result.stdout and "--yes" in result.stderr
    assert "These have: 'agent'" in command("restore", "--to", then, "--client", "agnet").stderr
    refusal = command("restore", "--to", "3d", "--yes", exit_code=1).stderr
    assert contents(daemon.http) == before

    earliest = refusal.partition("The earliest is --to ")[2].partition(";")[0]
    command("restore", "--to", earliest, input="y\n")
    assert contents(daemon.http)["triples"] == []


def test_twins_stay_twins_old_ids_work_and_a_repeat_changes_nothing(daemon, restore):
    client = Client(daemon.http, "agent")
    twins = [client.remember("twin") for _ in range(3)]
    then = now()
    client.forget(twins[0])
    client.forget(twins[1])
    assert changes(restore("--to", then)) == ((0, 2, 0), (0, 0, 0))
    assert changes(restore("--to", then)) == changes(restore("--to", then, "--client", "agent")) == NOTHING
    daemon.signal_child()
    daemon.wait_until_delivered()
    assert api.stored_memories(daemon.http) == ["twin"] * 3
    for memory_id in twins:
        assert daemon.http.delete(f"{MEMORY}/{memory_id}").status == 204
    assert api.stored_memories(daemon.http) == []


def test_a_memory_comes_back_as_itself_and_not_as_its_twin_or_an_edited_copy(daemon, command, restore):
    rogue = Client(daemon.http, "rogue")
    first, edited = (Client(daemon.http, "owner").remember(name) for name in ("same", "old"))
    then = now()
    rogue.forget(first)
    rogue.remember("same")
    assert changes(restore("--to", then, "--client", "rogue")) == ((0, 1, 0), (0, 1, 0))
    for memory_id in (first, edited):
        rogue.forget(memory_id)
    line = api.memory("new") | {"id": edited}
    assert (
        "created_at"
        in command("import", "-", "--yes", input=json.dumps(line | {"created_at": 1767000000}), exit_code=1).stderr
    )
    command("import", "-", "--yes", input=json.dumps(line))
    assert [json.loads(command("export").stdout)["data"]] == api.stored_memories(daemon.http) == ["new"]


def test_undoing_a_client_with_an_unprintable_name_twice_doubles_nothing(daemon, restore):
    name = "my\xa0agent"
    client = Client(daemon.http, name.encode())
    memory = client.remember("once")
    then = now()
    client.forget(memory)
    assert restore("--to", then, "--client", name)["undo"][-1].isprintable()
    assert changes(restore("--to", then, "--client", name)) == NOTHING
    assert api.stored_memories(daemon.http) == ["once"]


def test_a_backup_gives_its_own_time_or_an_earlier_one_and_a_bad_one_changes_nothing(daemon, command, restore):
    client, backup = Client(daemon.http, "agent"), daemon.home / "backup.gz"
    first = client.create("first")
    then = now()
    client.delete(first)
    client.create("second")
    said = command("backup", backup).stdout
    assert "does not hold" in said
    assert " KiB), and checked it" in said
    client.create("third")
    (cut := daemon.home / "cut.gz").write_bytes(backup.read_bytes()[:-1])
    assert "cut short" in command("restore", cut, "--yes", exit_code=1).stderr
    assert "before the history begins" in command("restore", backup, "--to", "3d", exit_code=1).stderr
    assert api.stored_triples(daemon.http) == ["second", "third"]
    restore(backup)
    assert api.stored_triples(daemon.http) == ["second"]
    restore(backup, "--to", then)
    assert api.stored_triples(daemon.http) == ["first"]


def test_a_copy_waits_for_the_effect_of_a_write_that_only_cortex_knows(daemon, command):
    client = Client(daemon.http, "agent")
    sandbox = client.send("POST", "/api/v1/skills/sandbox", {"namespace": "box"})
    client.send(
        "POST", api.TRIPLES, {"subject": f"{sandbox['namespace']}:x", "predicate": "is", "object": {"node": "y"}}
    )
    assert command("export").stdout
    daemon.fault({"method": "GET", "path": api.TRIPLES, "delayMs": 300})
    client.send("DELETE", f"/api/v1/skills/sandbox/{sandbox['id']}")
    assert not command("export").stdout


def test_no_copy_is_written_over_the_data_or_a_device(daemon, command):
    for name in ("backup", "export"):
        for path in (daemon.layout.archive, daemon.home, daemon.home / "missing" / "file", os.devnull):
            assert "Give another name" in command(name, path, exit_code=1).stderr
    assert "the archive itself" in command("restore", daemon.layout.archive, exit_code=1).stderr


def test_import_only_adds_and_stores_nothing_if_a_line_is_bad(daemon, command):
    Client(daemon.http, "agent").create("there")
    lines = "".join(f"{json.dumps(each)}\n" for each in (api.triple("new"), api.memory("twin"), api.memory("twin")))
    assert "line 4" in command("import", "-", "--yes", input=f"{lines}{{", exit_code=1).stderr
    assert "is empty" in command("import", "-", "--yes", input="\r\n").stderr
    assert api.stored_triples(daemon.http) == ["there"]
    for expected in (((1, 2, 0), (0, 0, 0)), NOTHING):
        assert changes(json.loads(command("import", "-", "--yes", "--json", input=lines).stdout)) == expected
    assert (api.stored_triples(daemon.http), api.stored_memories(daemon.http)) == (["new", "there"], ["twin"] * 2)


@pytest.mark.slow
def test_a_plan_is_refused_if_another_has_run_while_it_waited_for_an_answer(daemon, restore):
    client = Client(daemon.http, "agent")
    memory = client.remember("once")
    then = now()
    client.forget(memory)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with spawn(daemon, "restore", "--to", then, **pipes) as slow:
        assert slow.stdout.readline() == "To add: 1 memory.\n"
        restore("--to", then)
        assert "another restore, import or purge has run meanwhile" in slow.communicate("y\n")[1]
    assert (slow.returncode, api.stored_memories(daemon.http)) == (1, ["once"])


@pytest.mark.slow
def test_in_an_outage_it_is_queued_and_says_so(daemon, restore):
    client = Client(daemon.http, "agent")
    triple = client.create("one")
    then = now()
    client.delete(triple)
    take_away(daemon)
    assert restore("--to", then)["state"] == "waiting"
    assert changes(restore("--to", then)) == NOTHING
    bring_back(daemon)
    daemon.wait_until_delivered()
    assert api.stored_triples(daemon.http) == ["one"]


@pytest.mark.slow
def test_a_kill_in_the_middle_is_finished_at_the_next_start(make_daemon):
    daemon = start(make_daemon(supervisor={"journal": {"maxWrites": 40, "flushMs": 50}}))  # Pages of ten.
    client = Client(daemon.http, "agent")
    twins = [client.remember("twin") for _ in range(30)]
    expected, then = contents(daemon.http), now()
    for memory_id in twins:
        client.forget(memory_id)
    create_many(daemon.http, "junk", 25)
    daemon.fault({"path": api.REMEMBER, "times": 14, "delayMs": 1}, {"path": api.REMEMBER, "gate": "held"})
    with spawn(daemon, "restore", "--to", then, "--yes", stderr=subprocess.PIPE, text=True) as restoring:
        wait_until(lambda: len(daemon.received(api.REMEMBER)) >= 30 + 15, timeout=60)
        assert "has not finished" in daemon.run("restore", "--to", then, "--yes").stderr
        kill_both_for_good(daemon)
        assert "finishes it by itself" in restoring.communicate()[1]
    assert daemon.layout.restore_plan.exists()

    daemon.start().wait_for(lambda _: daemon.incidents("restore"), "the restore to end")
    daemon.wait_until_delivered()
    assert contents(daemon.http) == expected


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_with_no_daemon_a_signal_stops_cortex_and_leaves_the_rest_to_the_next_start(make_daemon, number):
    faults = json.dumps([{"path": api.REMEMBER, "delayMs": 50}])
    daemon = make_daemon(supervisor={"journal": {"maxWrites": 8}}, standin_env={"STANDIN_FAULTS": faults})
    (daemon.home / "twins.jsonl").write_text(f"{json.dumps(api.memory('twin'))}\n" * 100)
    with spawn(daemon, "import", "twins.jsonl", "--yes", stderr=subprocess.PIPE, text=True) as importing:
        wait_until(lambda: any(api.REMEMBER in line for line in daemon.trace), timeout=60)
        importing.send_signal(number)
        assert "finishes it by itself" in importing.communicate()[1]
    assert daemon.layout.restore_plan.exists() and not daemon.children()

    daemon.install()
    daemon.start().wait_for(lambda _: daemon.incidents("restore"), "the import to end")
    daemon.wait_until_delivered()
    assert api.stored_memories(daemon.http) == ["twin"] * 100


@pytest.mark.slow
def test_with_no_daemon_it_asks_on_a_terminal(daemon):
    client = Client(daemon.http, "agent")
    triple = client.create("one")
    then = now()
    client.delete(triple)
    daemon.stop()
    code, shown = on_a_terminal(daemon, "restore", "--to", then, typed="y\n")
    assert code == 0 and all(part in shown for part in ("Go ahead?", "To undo it")), shown
    assert not daemon.children()
    result = daemon.run("export")
    assert (json.loads(result.stdout)["id"], result.stderr) == (triple, "")
    assert document(daemon, "backup", "backup.gz")["triples"] == 1
    assert "Erased 1 item" in succeed(daemon, "history", "purge", "--yes")
