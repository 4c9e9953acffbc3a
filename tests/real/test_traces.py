"""Many traces: listing a few of them, and deleting the old ones."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from cortex_supervisor.admin.deletions import find_deletions
from tests.support.api import EVENTS, FALLBACK, STRICT, TRIPLES, events, stored_events
from tests.support.binaries import real_cortex
from tests.support.net import wait_until

DAY = 86_400
BIRTHDAY = [
    {"subject": "test:event:birthday", "predicate": f"test:event:{name}", "object": "cake"}
    for name in ("type", "timestamp", "agent")
]
REMARK = {"subject": "test:event:old-0", "predicate": "test:is", "object": "worth a look"}


def triples_of(daemon, subject):
    return daemon.http.get(f"{TRIPLES}?subject={subject}", headers=STRICT).json["total"]


def age_by_eight_days(daemon):
    daemon.stop()
    with closing(sqlite3.connect(daemon.layout.archive)) as archive, archive:
        archive.execute(f"UPDATE entries SET created_at = created_at - {8 * DAY}")
    daemon.start()


def test_a_few_of_many_traces_are_listed_newest_first_and_as_cortex_shows_them(make_daemon):
    daemon = make_daemon(real_cortex(), quick=False, hidden=True).start()
    assert daemon.http.post(EVENTS, events(*range(700))).status == 201
    daemon.wait_for(lambda status: status["archive"]["triples"] == 2100 and status["archive"]["state"] == "ready")
    assert daemon.http.post(EVENTS, events("latest")).status == 201

    listing = f"{EVENTS}?namespace=test&limit="
    few, every = daemon.http.get(f"{listing}3"), daemon.http.get(f"{listing}1000", headers=STRICT)

    assert (few.status, few.headers[FALLBACK]) == (200, None)
    by_id = {each["id"]: each for each in every.json["events"]}
    assert few.json == {"events": [by_id[name] for name in ("latest", "699", "698")], "total": 3}
    assert daemon.http.get(f"{listing}x").body == daemon.http.get(f"{listing}x", headers=STRICT).body


def test_only_old_traces_are_deleted_and_only_when_asked_and_that_can_be_undone(make_daemon):
    daemon = make_daemon(real_cortex()).start()
    old = sorted(f"old-{number}" for number in range(30))
    assert daemon.http.post(EVENTS, events(*old, "amended")).status == 201
    assert daemon.http.post(f"{TRIPLES}/batch", {"triples": [*BIRTHDAY, REMARK]}).status == 201
    age_by_eight_days(daemon)
    amended = events("amended", "new")
    amended["events"][0]["fields"] = {"result": "late"}
    assert daemon.http.post(EVENTS, amended).status == 201
    young = ["amended", "birthday", "new"]
    assert stored_events(daemon.http) == sorted([*old, *young])

    daemon.configure(supervisor={"traces": {"keepDays": 7}})
    assert daemon.run("reload").returncode == 0
    wait_until(lambda: stored_events(daemon.http) == young, what="the old traces to go")

    assert [triples_of(daemon, f"test:event:{name}") for name in ("old-0", "old-1", "amended")] == [1, 0, 4]
    history = daemon.run("history", "--client", "traces.keepDays", "--json").stdout
    changes = [json.loads(line)["change"] for line in history.splitlines()]
    assert len(changes) == 3 * len(old)
    assert find_deletions(daemon.layout.archive, time.time())[0] == []

    daemon.configure(supervisor={"traces": {"keepDays": None}})
    assert daemon.run("reload").returncode == 0
    undo = daemon.run("restore", "--before", str(min(changes)), "--client", "traces.keepDays", "--yes")
    assert undo.returncode == 0, undo.stderr
    assert stored_events(daemon.http) == sorted([*old, *young])


@pytest.mark.parametrize(("lanes", "traces"), [({}, 12), ({"lanes": 1}, 1)])
def test_old_traces_go_in_small_lots_that_are_no_trouble(make_daemon, lanes, traces):
    daemon = make_daemon(supervisor=lanes, quick=False).start()
    assert daemon.http.post(EVENTS, events(*range(13))).status == 201
    age_by_eight_days(daemon)
    daemon.fault({"method": "DELETE", "gate": "never"})
    daemon.configure(supervisor={"traces": {"keepDays": 7}})
    assert daemon.control("POST", "reload").status == 200
    status = daemon.wait_for(lambda status: status["journal"]["pending"], "the first lot")
    assert status["journal"]["pending"] == 3 * traces
    assert "writes_pending" not in str(status["reasons"])
