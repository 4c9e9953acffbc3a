import os
import signal

import pytest

from tests.admin.browser import open_page
from tests.support import api

MARKUP = '<img src=x onerror="document.title=1"><b id=injected>'
NO_OVERFLOW = "document.documentElement.scrollWidth <= innerWidth"


@pytest.mark.slow
async def test_the_page_follows_a_crash_a_recovery_and_the_loss_of_the_daemon(make_daemon, tmp_path):
    async with open_page(tmp_path / "browser") as page:
        daemon = make_daemon(supervisor={"restart": {"maxAttempts": 0}}).start()
        home = f"http://127.0.0.1:{daemon.port}/_supervisor"
        await page.emulate(1200, "light")
        await page.call("Page.navigate", url=home)
        await page.shows("#verdict", "Healthy")
        assert "Cortex is running and answering" in await page.text("#cause p")
        assert f"PID {daemon.child_pid}" in await page.text("#cortex")

        assert daemon.http.post(api.REMEMBER, api.memory("before"), headers={"User-Agent": MARKUP}).status == 201
        await page.wait_for("document.querySelector('#latency path.first')?.getAttribute('d')")
        await page.shows("#cortex", "%")
        await page.shows("#archive div:nth-child(3) dd", "1")

        os.kill(daemon.child_pid, signal.SIGKILL)
        await page.shows("#verdict", "Unhealthy")
        assert daemon.http.post(api.TRIPLES, api.triple("during")).status == 202
        await page.shows("#data p", "1 write")
        assert await page.text("#cause strong") == "Yes"
        assert "cortex-supervisor restart" in await page.text("#action p")
        assert (await page.text("#features tr")).split("\t") == ["graph", "closed", "from the archive", "queued"]
        assert "SIGKILL" in await page.text("#last-exit")

        assert daemon.control("POST", "restart").status == 200
        await page.shows("#timeline", "delivered 1 write")
        await page.shows("#verdict", "Healthy")

        # A check's name reaches the reasons, the checks and the timeline.
        daemon.configure(supervisor={"checks": [{"name": MARKUP + "w" * 200, "command": ["false"]}]})
        assert daemon.control("POST", "reload").status == 200
        for place in ("#reasons", "#checks", "#timeline", "#clients"):
            await page.shows(place, MARKUP)
        assert await page.evaluate("document.querySelectorAll('img, #injected').length") == 0

        background = "getComputedStyle(document.body).backgroundColor"
        light = await page.evaluate(background)
        await page.emulate(320, "dark")
        assert await page.evaluate(background) != light
        assert await page.evaluate(NO_OVERFLOW)
        shapes = "['#verdict', '#connection'].map(s => getComputedStyle(document.querySelector(s), ':before').clipPath)"
        assert len(set(await page.evaluate(shapes))) == 2

        daemon.process.send_signal(signal.SIGSTOP)
        await page.shows("#verdict", "Supervisor gone")
        daemon.process.send_signal(signal.SIGCONT)
        await page.shows("#connection", "live")

        daemon.stop()
        await page.shows("#verdict", "Supervisor stopped")
        assert "SIGKILL" not in await page.text("#summary") + await page.text(".wide")
        assert f"cortex-supervisor ensure --config {daemon.config}" in await page.text("#action p")
        daemon.start()
        await page.shows("#cortex", f"PID {daemon.child_pid}")
        assert "resent 1 write" in await page.text("#timeline")
        assert await page.text("#last-exit") == ""

        asked = {each["request"]["url"].partition("?")[0] for each in page.seen("Network.requestWillBeSent")}
        assert asked - {"data:,"} == {home, f"{home}/", f"{home}/events", f"{home}/traffic"}
        assert page.seen("Runtime.exceptionThrown") == []
        assert [each for each in page.seen("Log.entryAdded") if each["entry"]["source"] != "network"] == []

        add_style = "document.head.append(Object.assign(document.createElement('style'), {textContent: 'a{}'}))"
        refusal = f"new Promise(done => {{ onsecuritypolicyviolation = e => done(e.disposition); {add_style} }})"
        assert await page.evaluate(refusal) == "enforce"
