"""The page in a real browser, in the states where it would be easy to reassure wrongly."""

import json
import os
import signal
from itertools import pairwise

import pytest

from tests.support import api
from tests.support.binaries import BareCortex
from tests.support.net import wait_until

pytestmark = pytest.mark.slow

FAILS_AT_ONCE = {"restart": {"maxAttempts": 0}}


async def marks(page):
    """The timeline's kinds and levels, oldest first."""
    found = "[...document.querySelectorAll('#timeline .mark')].map(mark => `${mark.innerText} ${mark.dataset.level}`)"
    return (await page.evaluate(found))[::-1]


def move_into_the_past(layout, seconds):
    record = json.loads(layout.incidents.read_text())
    for each in record["incidents"]:
        each["at"] -= seconds
        if each["kind"] == "recovery":  # The page opens on the longest outage, so it must outlast the test's restart.
            each["figures"]["seconds"] += 120
    layout.incidents.write_text(json.dumps(record))
    version, *samples = map(json.loads, layout.traffic.read_text().splitlines())
    lines = [version, *(each | {"at": each["at"] - seconds} for each in samples)]
    layout.traffic.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


async def test_a_late_visit_shows_what_an_outage_did(page, make_daemon):
    daemon = make_daemon(supervisor={"holdMs": 100, "archive": {"reads": False}}).start()
    daemon.configure(supervisor={"env": {"STANDIN_START_DELAY_MS": "4000"}})
    assert daemon.control("POST", "reload").status == 200
    os.kill(daemon.child_pid, signal.SIGKILL)
    daemon.wait_for_state("starting")
    for _ in range(3):
        assert daemon.http.get(api.TRIPLES, headers={"X-Cortex-Client": "planner"}).headers[api.FALLBACK] == "empty"
    assert daemon.http.post(api.TRIPLES, api.triple("during")).status == 202
    wait_until(lambda: daemon.incidents("recovery"), what="the recovery")
    figures = daemon.record("recovery")[-1]["figures"]
    assert (figures["seconds"] >= 4, figures["held"] >= 1) == (True, True)
    daemon.stop()
    move_into_the_past(daemon.layout, 1200)
    daemon.configure(supervisor={"env": {"STANDIN_START_DELAY_MS": "0"}})

    await page.visit(daemon.start())
    await page.shows("#verdict", "Healthy")
    for place in ("#past", "#timeline"):
        await page.shows(place, "3 answered empty, 1 queued")
    assert "ended 20 min ago" in await page.text("#past")
    assert "look elsewhere" not in await page.text("#summary")
    assert ("crash bad", "recovery warn") in pairwise(await marks(page))
    await page.shows("#rate .legend", "fell back 4")
    assert await page.text("[aria-pressed=true]") == "1 hour"
    assert (await page.text("#clients tr")).split() == ["planner", "3", "3", "0"]
    for drawn in ("#rate path.second", "#latency path.second", "#rate path.crashes"):
        assert await page.evaluate(f"document.querySelector('{drawn}').getAttribute('d')")
    corner = await page.evaluate("document.querySelector('#rate svg').getBoundingClientRect().toJSON()")
    await page.call("Input.dispatchMouseEvent", type="mouseMoved", x=corner["x"] + 200, y=corner["y"] + 5)
    await page.wait_for(r"/^at \d\d.\d\d(,|$)/.test(document.querySelector('#latency .when').innerText)")
    await page.evaluate("document.querySelector('#spans button').click()")
    await page.shows("#clients", "No requests")


async def test_a_feature_that_fails_stays_degraded_until_a_trial_succeeds(page, make_daemon):
    daemon = make_daemon(cortex={"resilience": {"circuitResetMs": 300}}).start()
    await page.visit(daemon)
    daemon.fault({"path": api.RECALL, "status": 500})
    for _ in range(3):
        daemon.http.post(api.RECALL, {})
    await page.shows("#features", "half-open")
    assert [await page.text(place) for place in ("#verdict", "#cause strong")] == ["Degraded", "In part"]
    daemon.fault()
    assert api.FALLBACK not in daemon.http.post(api.RECALL, {}).headers
    await page.shows("#verdict", "Healthy")


async def test_the_death_of_an_attached_cortex_says_what_may_be_lost(page, make_daemon):
    daemon = make_daemon(cortex={"autoStart": False})
    with BareCortex(daemon.binary, daemon.layout.data, port=daemon.upstream_port):
        await page.visit(daemon.start())
        assert daemon.http.post(api.REMEMBER, api.memory("precious")).status == 201
    await page.shows("#data strong", "Some may be lost")
    assert "every memory that it had not saved. The archive has them" in await page.text("#data p")
    daemon.configure(cortex={"autoStart": True})
    assert daemon.control("POST", "reload").status == 200
    await page.shows("#data p", "Every acknowledged write is on disk")
    assert api.stored_memories(daemon.http) == ["precious"]


async def test_a_frozen_cortex_is_said_to_answer_nothing(page, make_daemon):
    daemon = make_daemon(supervisor={"health": {"failures": 1000}}).start()
    await page.visit(daemon)
    pid = daemon.child_pid
    os.kill(pid, signal.SIGSTOP)
    assert daemon.http.post(api.RECALL, {}).headers[api.FALLBACK] == "archive"
    await page.shows("#cause p", "Cortex answers nothing")
    assert "live" not in await page.text("#features")
    assert "work" not in await page.text("#reasons")
    os.kill(pid, signal.SIGCONT)
    await page.shows("#timeline", "1 answered from the archive")


async def test_a_full_journal_in_an_outage_makes_one_statement_and_marks_match(page, make_daemon, tmp_path):
    broken = tmp_path / "broken"
    checks = [{"name": "disk", "command": ["test", "!", "-e", str(broken)], "intervalMs": 100}]
    daemon = make_daemon(supervisor=FAILS_AT_ONCE | {"journal": {"maxWrites": 2}, "checks": checks}).start()
    await page.visit(daemon)
    daemon.fault({"path": api.RECALL, "exit": 101})
    daemon.http.post(api.RECALL, {})
    daemon.wait_for_state("failed")
    assert [daemon.http.post(api.TRIPLES, api.triple(name)).status for name in "abc"] == [202, 202, 507]
    await page.shows("#reasons", "New writes are refused")
    assert "queued" not in await page.text("#summary") + await page.text("#features")

    refusing = json.dumps([{"method": "POST", "path": api.TRIPLES, "status": 400}])
    daemon.configure(supervisor={"env": {"STANDIN_FAULTS": refusing}})
    assert daemon.control("POST", "reload").status == 200
    await page.shows("#reasons", "Cortex refused: 2")
    assert "then the journal was full" in await page.text("#past")  # Writes are still refused.
    assert daemon.control("POST", "queue/drop", {"all": "rejected"}).status == 200
    await page.shows("#timeline", "of which Cortex refused 2")
    broken.touch()
    await page.shows("#timeline", "disk fails")
    broken.unlink()
    await page.shows("#timeline", "disk passes")
    assert (await marks(page))[:3] == ["crash bad", "queue none", "recovery warn"]
    assert [mark for mark in await marks(page) if "check" in mark] == ["check warn", "check good"]

    await page.evaluate("document.querySelector('#timeline summary').click()")
    uptime = json.dumps(await page.text("#daemon"))
    await page.wait_for(f"document.querySelector('#daemon').innerText != {uptime}")  # It stays open through an event.
    assert "a fault rule ended the stand-in" in await page.text("#timeline")


async def test_eight_tabs_are_live_and_stay_so_when_the_first_closes(page, make_daemon):
    daemon = make_daemon(supervisor=FAILS_AT_ONCE).start()
    for _ in range(8):
        await page.attach()
        await page.visit(daemon)
    await page.close_other_tabs()
    os.kill(daemon.child_pid, signal.SIGKILL)
    await page.shows("#verdict", "Unhealthy")

    await page.emulate(360, "light")
    sizes = "[...document.querySelectorAll('nav a, button')].map(each => each.getBoundingClientRect().height)"
    assert min(await page.evaluate(sizes)) >= 44
