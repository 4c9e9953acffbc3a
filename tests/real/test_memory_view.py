"""An owner sees, searches and takes back what agents remember: in a real browser, on the real Cortex."""

import json
import os
import signal

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as OtherSite

from tests.admin.browser import open_page
from tests.support import api
from tests.support.archive import start
from tests.support.backup import ODD_NAMES, Client, contents, succeed
from tests.support.binaries import real_cortex
from tests.support.memory_view import View
from tests.support.net import wait_until

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><b id=injected>'
NO_OVERFLOW = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture
def daemon(make_daemon):
    return start(make_daemon(real_cortex()))


@pytest.fixture
async def page(tmp_path):
    async with open_page(tmp_path / "browser") as opened:
        await opened.emulate(1200, "light")
        yield opened
        assert opened.seen("Runtime.exceptionThrown") == []


def home(daemon):
    return f"http://127.0.0.1:{daemon.port}/_supervisor/memory"


def tell(client, subject, predicate, value):
    return client.send("POST", api.TRIPLES, {"subject": subject, "predicate": predicate, "object": value})["id"]


async def unlock(page, daemon):
    await page.go(succeed(daemon, "dashboard", "--print").strip())
    await page.wait_for("localStorage.length && !location.hash.includes('key') && !!document.querySelector('h1')")


async def texts(page, selector):
    found = await page.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map((each) => each.innerText)")
    return [" ".join(text.split()) for text in found]


async def agree(page, effect, verb="Undo"):
    await page.shows("#effect", f"This will {effect}.")
    await page.click(verb, ".buttons")
    await page.shows("dialog", "Done.")


async def test_a_new_user_finds_a_fact_learns_who_told_it_forgets_it_and_takes_that_back(daemon, page):
    planner, helper = Client(daemon.http, "planner"), Client(daemon.http, "helper")
    await page.visit(daemon)
    await page.click("memory", "header")
    await page.shows("#view", "Nothing is remembered yet")
    tell(planner, "db:staging", "runs on", {"node": "host:oak"})
    tell(planner, "app:shop", "reads", {"node": "db:staging"})
    tell(helper, "db:staging", "is wiped on", "Fridays")
    helper.remember("Ask before you migrate the staging database")
    await page.shows("#by-client", "helper")
    await page.shows("#by-kind", "Memories")
    assert await texts(page, "#by-namespace li, #by-client li") == ["db 2", "app 1", "helper 2", "planner 2"]
    await page.click("app", "#by-namespace")
    await page.shows("h1", "Namespace app")
    assert await texts(page, ".statement") == ["app:shop reads → db:staging"]

    await page.press("/")
    await page.type("When is staging wiped?")
    await page.press("Enter")
    await page.shows("h1", "results")
    assert "Fridays from helper" in (await texts(page, ".row"))[0]
    await page.click("db:staging", ".row")
    await page.shows("#mentions", "Ask before you migrate")
    assert await texts(page, "#graph li") == ["app:shop reads", "runs on host:oak"]
    assert await page.evaluate("location.hash") == "#subject?name=db:staging"

    # With no key, the page says how to get one, and its command works as it stands.
    before = contents(daemon.http)
    await page.click("Forget", "#known .row", "Fridays")
    await page.shows("dialog", "need a key")
    command = await page.text("dialog code")
    assert command == await page.text("#changes code") == f"cortex-supervisor dashboard --config {daemon.config}"
    await unlock(page, daemon)
    await page.shows("#changes", "by helper")

    await page.click("Forget", "#known .row", "Fridays")
    await page.shows("#effect", "delete 1 triple")
    assert await texts(page, ".steps li") == ["delete db:staging is wiped on Fridays"]
    await page.click("Cancel", "dialog")
    wait_until(lambda: not list(daemon.layout.scratch.glob("*/plan.sqlite")), what="the plan to be removed")
    assert contents(daemon.http) == before
    await page.click("Forget", "#known .row", "Fridays")
    await agree(page, "delete 1 triple", "Forget")
    assert [each for each in before["triples"] if "Fridays" not in each] == contents(daemon.http)["triples"]
    await page.click("Undo this", "dialog")
    await agree(page, "put back 1 triple")
    assert contents(daemon.http) == before
    await page.click("Close", "dialog")
    await page.shows("#changes", "restore:dashboard")
    assert "Fridays from helper" in (await texts(page, "#known .row"))[0]
    assert daemon.http.get("/_supervisor/search?q=Fridays").json["results"][0]["client"] == "helper"

    await page.click("Forget", "#mentions")
    await agree(page, "delete 1 memory", "Forget")
    assert api.stored_memories(daemon.http) == []
    await page.click("Close", "dialog")
    await page.click("host:oak", "#graph")
    await page.shows("h1", "host:oak")
    await page.click("Changes", "#tabs")
    await page.click("Undo", ".line", "Ask before")
    await agree(page, "put back 1 memory")
    assert contents(daemon.http) == before

    key = await page.evaluate("localStorage.getItem(localStorage.key(0))")
    asked = [each["request"] for each in page.seen("Network.requestWillBeSent")]
    assert all(each["url"].startswith((home(daemon).removesuffix("memory"), "data:")) for each in asked)
    assert not any(key in each["url"] + each["headers"].get("Referer", "") for each in asked)
    assert not any(key in each["url"] for each in (await page.call("Page.getNavigationHistory"))["entries"])
    assert [each for each in page.seen("Log.entryAdded") if each["entry"]["source"] != "network"] == []

    daemon.stop()
    await page.shows("#notices", "does not answer")
    daemon.start()
    await page.shows("#view", "no longer works")


async def test_a_run_and_then_a_client_since_a_point_are_undone_by_keyboard_on_a_phone(daemon, page):
    rogue, careful = Client(daemon.http, "rogue"), Client(daemon.http, "careful")
    kept = [careful.create(f"old-{number}") for number in range(60)]
    await page.emulate(360, "dark")
    await unlock(page, daemon)
    await page.go(f"{home(daemon)}#changes")
    await page.shows(".run", "stored 60")
    await page.tab_to("Undo")

    for name in ("first", "second", "third"):
        rogue.create(name)
    for number, triple_id in enumerate(kept[:55]):
        rogue.delete(triple_id)
        careful.create(f"new-{number}")
    rogue.create("last")
    await page.shows("#view", "test:last")
    assert await texts(page, ".run strong, .sums") == [
        *("rogue", "stored 1", "rogue", "deleted 55", "rogue", "stored 3", "careful", "stored 115")
    ]
    assert await page.evaluate("document.activeElement.closest('.run').innerText.includes('careful')")

    await page.click("status page", "header")
    await page.click("See the changes")
    await page.shows("h1", "Changes by rogue")
    damaged = api.stored_triples(daemon.http)
    for _ in range(2):
        await page.tab_to("Undo")
    await page.press("Enter")
    await page.shows("#effect", "This will put back 55 triples.")
    assert await page.focused() == "Cancel" and await page.evaluate(NO_OVERFLOW)
    await page.press("Escape")
    await page.wait_for("!document.querySelector('dialog').innerText && document.activeElement.innerText == 'Undo'")
    await page.press("Enter")
    await page.shows("dialog", "Page 1 of 2")
    await page.tab_to("Undo")
    await page.press("Enter")
    await page.shows("dialog", "Done. Put back 55 triples.")
    repaired = sorted([*damaged, *(f"old-{number}" for number in range(55))])
    assert api.stored_triples(daemon.http) == repaired
    await page.press("Escape")

    await page.click("rogue", ".run", "stored 3")
    await page.click("Undo from here", ".opened .row", "second")
    await page.shows("#effect", "delete 3 triples")
    assert sorted(await texts(page, ".steps .value")) == ["last", "second", "third"]
    await agree(page, "delete 3 triples")
    assert set(repaired) - set(api.stored_triples(daemon.http)) == {"second", "third", "last"}
    await page.click("Undo this", "dialog")
    await page.shows("#effect", "put back 3 triples")
    assert (await page.text("#question")).startswith("Undo what restore:rogue did in changes")
    await agree(page, "put back 3 triples")
    assert api.stored_triples(daemon.http) == repaired


async def test_what_mayros_and_mcp_clients_store_is_readable_and_a_subject_is_forgotten_whole(daemon, page):
    client, ada = Client(daemon.http, "agent"), "mcp:v1/default/Ada~: Countess"
    for number in (1, 2, 10):
        tell(client, ada, f"mcp:observation/{number}", "counts")
    tell(client, ada, "mcp:relation/knows", {"node": "mcp:v1/work/Charles"})
    before, memory = contents(daemon.http), "mayros:memory:d95bafc8-f2a4-427b-9cf4-bb99f4bea973"
    tell(client, memory, "mayros:memory:category", " ")
    tell(client, memory, "mayros:memory:text", "Likes\u200b tea\U000e0041")
    await unlock(page, daemon)
    assert await texts(page, ".group > a") == ["mayros:memory:d95bafc8…", "Ada: Countess MCP"]
    assert (await texts(page, ".statement"))[:2] == ["text Likes\\u200b tea\\ue0041", 'category " "']

    await page.click("Ada", ".group")
    await page.shows("h1", ada)
    observations = [f"observation/{number} counts" for number in (1, 2, 10)]
    assert await texts(page, "#known .statement") == [*observations, "relation/knows → Charles MCP work"]

    await page.click("Browse", "#tabs")
    await page.click("mayros:memory", ".group")
    await page.click("Forget all 2")
    await page.shows(".steps", f"{memory} mayros:memory:text")
    await agree(page, "delete 2 triples", "Forget")
    assert contents(daemon.http) == before


async def test_every_odd_name_leads_to_its_own_subject(daemon, page):
    names = [*ODD_NAMES, "a#b?c%d&name=e", "مرحبا:بالعالم", " ", "key=1", "é" * 400]
    for number, name in enumerate(names):
        tell(Client(daemon.http, ""), name, "is", f"fact {number}.")
    await page.emulate(320, "light")
    await page.go(home(daemon))
    await page.click("no name", "#by-client")
    await page.shows("h1", "Stored by no name")
    addresses = await page.evaluate("[...document.querySelectorAll('.name')].map((link) => link.href).reverse()")
    assert len(addresses) == len(names)
    for number, address in enumerate(addresses):
        await page.go(address)
        await page.shows("#known", f"fact {number}.")
        assert len(await texts(page, "#known .row")) == 1 and await page.evaluate(NO_OVERFLOW)


async def test_an_answer_that_is_cut_off_does_not_stop_the_page_from_following(daemon, page):
    await page.go(home(daemon))
    await page.shows("#view", "Nothing is remembered yet")
    await page.evaluate("""const whole = fetch;
        fetch = async (...given) => given[0].includes("entries") ? (fetch = whole, new Response("{")) : whole(...given)
    """)
    Client(daemon.http, "agent").create("later")
    await page.shows("#view", "later")


async def test_a_stale_preview_changes_nothing_and_a_confirmed_one_outlives_a_kill(daemon, page):
    Client(daemon.http, "careful").create("kept")
    wrong = [api.triple(number) for number in range(2000)]
    Client(daemon.http, "rogue").send("POST", f"{api.TRIPLES}/batch", {"triples": wrong})
    await unlock(page, daemon)
    await page.click("Changes", "#tabs")
    await page.click("Undo", ".line", "rogue")
    await page.shows("#effect", "delete 2,000 triples")
    View(daemon).preview("undo", client="careful", first=1)  # As another tab would.
    await page.click("Undo", ".buttons")
    await page.shows("dialog", "out of date, so nothing has changed")
    assert len(api.stored_triples(daemon.http)) == 2001
    second_click = "new MouseEvent('click', {bubbles: true, detail: 2})"
    await page.evaluate(f"document.querySelector('.buttons button').dispatchEvent({second_click})")
    assert await page.evaluate("document.querySelector('dialog').open")

    await page.click("Close", "dialog")
    await page.click("Undo", ".line", "rogue")
    await page.shows("#effect", "delete 2,000 triples")
    os.kill(cortex := daemon.child_pid, signal.SIGSTOP)  # So that the undo cannot finish before the kill.
    await page.click("Undo", ".buttons")
    await page.wait_for("document.querySelector('dialog progress')?.value > 0")
    daemon.kill()
    os.kill(cortex, signal.SIGKILL)
    await page.shows("dialog", "The work has begun")
    daemon.start()
    wait_until(lambda: api.stored_triples(daemon.http) == ["kept"], what="the undo to finish")
    await unlock(page, daemon)
    await page.click("Undo", ".line", "restore:rogue")
    await agree(page, "put back 2,000 triples")
    assert len(api.stored_triples(daemon.http)) == 2001


async def test_an_undo_in_an_outage_says_that_it_waits_and_then_finishes(make_daemon, page):
    daemon = start(make_daemon(real_cortex(), supervisor={"restart": {"maxAttempts": 0}}))
    Client(daemon.http, "rogue").create("wrong")
    await unlock(page, daemon)
    os.kill(daemon.child_pid, signal.SIGKILL)
    daemon.wait_for_state("failed")
    await page.click("Changes", "#tabs")
    await page.click("Undo", ".line")
    await page.click("Undo", ".buttons")
    await page.shows("dialog", "Waiting for Cortex")
    assert await page.evaluate("document.querySelector('progress').value") == 1
    assert daemon.control("POST", "restart").status == 200
    await page.shows("dialog", "Done.")
    assert api.stored_triples(daemon.http) == []


async def test_stored_text_stays_text_secrets_stay_hidden_and_another_site_gets_nothing(daemon, page):
    client, subject = Client(daemon.http, MARKUP), f"{MARKUP}:a&b=c#d%41+{'w' * 200}"
    tell(client, subject, MARKUP, {"node": "javascript:document.title=1"})
    tell(client, subject, "app:secret:word", "hunter2")
    tell(client, subject, "says", f"\u202e{MARKUP}" + "w" * 5000)
    client.send("POST", api.REMEMBER, {"entry_type": MARKUP, "data": {MARKUP: 2**60 + 1}, "tags": [MARKUP]})
    await page.emulate(320, "dark")
    await unlock(page, daemon)

    async def check(place, text=MARKUP):
        await page.shows(place, text)
        assert await page.evaluate("document.querySelectorAll('img, #injected, a[href^=java]').length") == 0
        assert "hunter2" not in await page.evaluate("document.documentElement.outerHTML")
        assert await page.evaluate(NO_OVERFLOW)

    await check("#counts")
    await check("#view", str(2**60 + 1))
    await page.click(MARKUP, ".group")
    await check("#graph", subject)
    await check("#changes", "protected")
    await page.click("details", "#known .row", "says")
    await check("#whole", f"\\u202e{MARKUP}" + "w" * 5000)
    await page.go(f"{home(daemon)}#search?q=injected<b>")
    await check("h1", "“injected<b>”")
    await page.click("Changes", "#tabs")
    await page.click(MARKUP, ".run")
    await check(".opened")
    await page.click("Undo", ".line")
    await check("dialog", "under protected names")
    await page.press("Escape")

    # Another port of this machine is the nearest that another site can get. It is even told the key.
    async def blank(_):
        return web.Response(text="<title>other</title>", content_type="text/html")

    before, key = contents(daemon.http), await page.evaluate("localStorage.getItem(localStorage.key(0))")
    keyed = {"Authorization": f"Bearer {key}"}
    plan = {"preview": "known", "client": MARKUP, "first": 1}
    assert daemon.http.post("/_supervisor/memory/preview/undo", plan, headers=keyed).json["total"] == 4
    site = web.Application()
    site.router.add_get("/", blank)
    async with OtherSite(site) as other:
        await page.go(str(other.make_url("/")))
        await page.wait_for("document.title == 'other'")
        confirm = {"method": "POST", "body": json.dumps(plan)}
        for route, options in (("runs", {}), ("entries", {}), ("confirm", confirm)):
            for mode in ("cors", "no-cors"):
                sent = json.dumps([f"{home(daemon)}/{route}", options | {"mode": mode, "headers": keyed}])
                assert await page.evaluate(f"fetch(...{sent}).then((answer) => answer.text(), () => '')") == ""
        await page.evaluate(f"location = '{home(daemon)}#key=wrong'")
    await page.click("Changes", "#tabs")
    await page.shows(".run", "stored 4")
    assert contents(daemon.http) == before
    assert daemon.http.post("/_supervisor/memory/confirm", plan, headers=keyed).status == 200
