"""What the page says of the past, in a real browser and on the real Cortex, with the shipped defaults."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import api
from tests.support.binaries import real_cortex
from tests.support.daemon import COMMAND
from tests.support.net import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(real_cortex(), quick=False)


def store(daemon, count):
    return [daemon.http.post(api.TRIPLES, api.triple(number)).json["id"] for number in range(count)]


def outages(daemon, count):
    daemon.wait_for(lambda status: len(daemon.record("recovery")) >= count and not status["outage"], "the outage's end")


def paste(daemon, command):
    """Into a shell that knows nothing of the daemon."""
    environment = daemon.env | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, env=environment, cwd="/", capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def tab_to(page, selector):
    for _ in range(40):
        await page.press("Tab")
        if await page.evaluate(f"document.activeElement.matches('{selector}')"):
            return
    raise AssertionError(f"Tab does not reach {selector}")


async def test_a_bad_outage_and_a_repair_stay_in_the_summary_after_a_slight_outage(page, daemon):
    await page.visit(daemon.start())
    await page.wait_for("/No outage|starved/.test(document.querySelector('#past').innerText)")
    store(daemon, 20)
    daemon.stop()
    await page.shows("#verdict", "Supervisor stopped")
    shutil.rmtree(daemon.layout.database)
    os.utime(daemon.layout.last_run, (daemon.layout.last_run.stat().st_mtime - 29,) * 2)
    outages(daemon.start(), 1)
    daemon.signal_child()
    outages(daemon, 2)

    await page.shows("#past", "outages, ")
    told = await page.text("#past")
    assert re.search(r"The worst ended .* Cause: the daemon was stopped.* For [23]\d s there was no daemon", told), told
    assert "20 put back" in told
    assert (await page.text("#cause strong"), "had lost data" in await page.text("#cause p")) == ("Not now", True)
    assert await page.evaluate("document.querySelector('#past').getBoundingClientRect().bottom < innerHeight")
    await page.wait_for("document.querySelector('#rate path.outages')?.getAttribute('d')")


async def test_backups_are_told_as_they_are_and_a_lost_store_with_the_way_back(page, daemon, tmp_path):
    daemon.configure(supervisor={"backup": {"folder": None}})
    store(daemon.start(), 20)
    await page.visit(daemon)
    await page.shows("#data p", "Scheduled backups are off")

    folder = tmp_path / "backups"
    daemon.configure(supervisor={"backup": {"folder": str(folder), "intervalMs": 300}})
    assert daemon.control("POST", "reload").status == 200
    await page.shows("#data p", f"old, in {folder}, on the same disk as the data")
    assert await page.text("#data strong") == "Only if this disk fails"

    daemon.stop()
    folder.rename(tmp_path / "unplugged")
    daemon.start()
    await page.shows("#data strong", "Backups are not being made")
    await page.shows("#data p", f"old, in {folder}.")
    (tmp_path / "unplugged").rename(folder)

    daemon.stop()
    shutil.rmtree(daemon.layout.database)
    for file in daemon.layout.ours.glob("archive.sqlite*"):
        file.unlink()
    daemon.start()
    await page.shows("#reasons", "held 20 items")
    assert [await page.text(each) for each in ("#verdict", "#data strong")] == ["Degraded", "Yes, it is missing"]
    assert "is on disk" not in await page.text("#summary")
    paste(daemon, f"{await page.text('#reasons code')} --yes")
    await page.shows("#verdict", "Healthy")
    assert len(api.stored_triples(daemon.http)) == 20


async def test_who_deleted_everything_is_told_with_a_way_back_that_works_from_the_keyboard(page, daemon, tmp_path):
    """The daemon gets its data folder from a flag, so a command that does not name it would miss."""
    daemon.configure(cortex={"dataDir": str(tmp_path / "not this one")})
    daemon.start(prefix=["sh", "-c", 'exec "$0" "$@" --data-dir "$FOLDER"'], env={"FOLDER": str(daemon.layout.data)})
    await page.visit(daemon)
    entries = store(daemon, 20)
    await page.shows("#archive div:nth-child(2) dd", "20")
    for entry in entries:
        assert daemon.http.delete(f"{api.TRIPLES}/{entry}", headers={"X-Cortex-Client": "rogue & co"}).status == 204

    await page.shows("#data p", "The client rogue & co deleted 20 of 20 triples")
    assert await page.evaluate("document.querySelector('#overall').className") == "qualified"
    link = await page.evaluate("document.querySelector('#past a').href")
    assert link == f"http://127.0.0.1:{daemon.port}/_supervisor/memory#changes?client=rogue%20%26%20co"
    await tab_to(page, "#past code")
    paste(daemon, f"{await page.evaluate('getSelection().toString()')} --yes")
    assert len(api.stored_triples(daemon.http)) == 20
    await page.wait_for("!document.querySelector('#summary').innerText.includes('deleted 20')")
    await page.click("memory", within="nav")
    await page.wait_for("location.pathname == '/_supervisor/memory' && document.body?.innerText.includes('test')")


async def test_a_stop_while_cortex_had_failed_leaves_the_last_known_state_marked_as_such(page, daemon):
    daemon.configure(supervisor={"restart": {"maxAttempts": 0}})
    await page.visit(daemon.start())
    os.kill(daemon.child_pid, signal.SIGKILL)
    await page.shows("#past", "so far. Cause: Cortex went down (it was killed by SIGKILL)")
    assert daemon.http.post(api.TRIPLES, api.triple("queued")).status == 202
    await page.shows("#archive div:nth-child(2) dd", "1")
    daemon.stop()
    await page.shows("#verdict", "Supervisor stopped")
    assert await page.text("#cause strong") == "Possibly that too"
    assert re.search(r"As of \d\d.\d\d.\d\d: Cortex cannot be kept running", await page.text("#reasons"))
    assert "The last known state, as of" in await page.text("#as-of")
    assert "failed" in await page.text("#cortex")
    assert {"live", "queued"}.isdisjoint((await page.text("#features")).split())


async def test_focus_survives_new_entries_and_the_charts_answer_keys_and_know_their_empty_parts(page, daemon):
    store(daemon.start(), 3)
    daemon.signal_child()
    await page.visit(daemon)
    await page.shows("#rate .legend", "answered 3")
    await tab_to(page, "#rate .picture")
    await page.press("Home")
    assert re.match(r"at \d\d.\d\d.\d\d", await page.text("#rate .when"))
    assert "answered 0" not in await page.text("#rate .legend")
    await page.press("Escape")
    assert await page.text("#rate .when") == "in all"

    box = await page.evaluate("document.querySelector('#rate svg').getBoundingClientRect().toJSON()")
    await page.call("Input.dispatchMouseEvent", type="mouseMoved", x=box["x"] + 10, y=box["y"] + 5)
    await page.shows("#rate .when", "at ")
    assert "answered 0" in await page.text("#rate .legend")

    outages(daemon, 1)
    await tab_to(page, "#timeline summary")
    await page.evaluate("window.focused = document.activeElement; window.entry = focused.closest('li').id")
    daemon.signal_child()
    wait_until(lambda: daemon.incidents("crash")[1:], what="the second crash")
    await page.wait_for("document.querySelectorAll('#timeline summary').length == 2")
    assert await page.evaluate("document.activeElement === focused && focused.closest('li').id === entry")
    assert re.match(r"\d\d.\d\d.\d\d", await page.text("#timeline time"))
