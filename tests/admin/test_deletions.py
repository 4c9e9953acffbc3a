import shlex
import time

import pytest

from cortex_supervisor.admin.deletions import find_deletions
from cortex_supervisor.policy.recap import DAY
from tests.support import api


def create(daemon, triple):
    return daemon.http.post(api.TRIPLES, triple).json["id"]


def delete(daemon, entry, client):
    assert daemon.http.delete(f"{api.TRIPLES}/{entry}", headers={"X-Cortex-Client": client}).status == 204


def deletions(status):
    return [note for note in status["lastDay"]["notes"] if note["kind"] == "deletion"]


@pytest.mark.slow
def test_updates_are_no_deletion_and_a_deletion_is_told_until_its_command_undoes_it(make_daemon):
    daemon = make_daemon().start()
    for value in range(30):
        budget = create(daemon, {"subject": "agent:a", "predicate": "budget", "object": value})
        if value < 29:
            delete(daemon, budget, "careful")
    for entry in [budget, *(create(daemon, api.triple(number)) for number in range(12))]:
        delete(daemon, entry, "-rogue's")
    status = daemon.wait_for(lambda status: "13 of 13 triples" in str(deletions(status)))
    [note] = deletions(status)
    assert note["client"] == "-rogue's"  # The other only updated, though its last value has gone too.
    assert find_deletions(daemon.layout.archive, time.time() + DAY)[0] == []

    daemon.stop()
    daemon.start().wait_for(deletions, "the same from the next daemon")
    [line] = [line for line in daemon.run("status").stdout.splitlines() if "To undo" in line]
    words = shlex.split(line.partition(": ")[2])
    assert daemon.run(*words[1:], "--yes").returncode == 0
    assert len(api.stored_triples(daemon.http)) == 12
    daemon.wait_for(lambda status: not deletions(status), "the note to go")
