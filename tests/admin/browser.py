"""Headless Chromium, driven over the DevTools protocol."""

import asyncio
import base64
import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import time

import aiohttp
import pytest

from tests.support.net import wait_until

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--disable-extensions",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
)
_KEYS = {"Tab": (9, ""), "Enter": (13, "\r"), "Escape": (27, ""), "Home": (36, ""), "/": (191, "/")}
_FOCUSED = "document.activeElement.innerText"
# Only a control that a pointer can really hit counts.
_PLACE_OF = """(label, within, having) => {
    const control = [...document.querySelectorAll(within)]
        .filter((part) => part.innerText.includes(having))
        .flatMap((part) => [...part.querySelectorAll("a, button, summary")])
        .find((each) => each.innerText.startsWith(label));
    if (!control || control.closest("[aria-busy]")) return null;
    control.scrollIntoView({ block: "center", inline: "center" });
    const { x, y, width, height } = control.getClientRects()[0] ?? {};
    const place = [x + width / 2, y + height / 2];
    return width && control.contains(document.elementFromPoint(...place)) ? place : null;
}"""


class Navigated(AssertionError):
    """The tab turned to another page while it was being asked."""


class Page:
    def __init__(self, socket):
        self.events = []
        self._socket = socket
        self._ids = itertools.count(1)
        self._session = {}
        self._tabs = []

    async def attach(self):
        """Opens a tab, and turns to it."""
        self._session = {}
        target = await self.call("Target.createTarget", url="about:blank")
        self._tabs.append(target)
        self._session = await self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network"):
            await self.call(f"{domain}.enable")

    async def close_other_tabs(self):
        for tab in self._tabs[:-1]:
            await self.call("Target.closeTarget", **tab)
        del self._tabs[:-1]

    async def visit(self, daemon):
        await self.call("Page.navigate", url=f"http://127.0.0.1:{daemon.port}/_supervisor/")
        await self.shows("#connection", "live")

    async def call(self, method, **params):
        number = next(self._ids)
        await self._socket.send_json({"id": number, "method": method, "params": params, **self._session})
        while (message := await self._socket.receive_json(timeout=60)).get("id") != number:
            self.events.append(message)
        if re.search("target navigated|context was destroyed|Cannot find.* context", str(message.get("error"))):
            raise Navigated(message)
        assert "result" in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    async def evaluate(self, expression):
        answer = await self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    async def wait_for(self, expression, timeout=40):
        deadline = time.monotonic() + timeout
        while True:
            with contextlib.suppress(Navigated):
                if value := await self.evaluate(expression):
                    return value
            assert time.monotonic() < deadline, f"waited for {expression} in:\n{await self.text('body')}"
            await asyncio.sleep(0.05)

    async def text(self, selector):
        return await self.evaluate(_text_of(selector))

    async def shows(self, selector, text):
        await self.wait_for(f"{_text_of(selector)}?.includes({json.dumps(text)})")

    async def go(self, url):
        await self.call("Page.navigate", url=url)

    async def click(self, label, within="body", having=""):
        """With the mouse, on the first link or button that begins so. `having` is text in the element `within`."""
        x, y = await self.wait_for(f"({_PLACE_OF})(...{json.dumps([label, within, having])})")
        for kind in ("mousePressed", "mouseReleased"):
            await self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    async def press(self, key):
        code, text = _KEYS[key]
        for kind in ("keyDown", "keyUp"):
            await self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code, text=text)

    async def type(self, text):
        await self.call("Input.insertText", text=text)

    async def tab_to(self, label, most=40):
        for _ in range(most):
            await self.press("Tab")
            if await self.evaluate(f"document.activeElement.matches('a, button') && {_FOCUSED}") == label:
                return
        raise AssertionError(f"Tab does not reach {label}")

    async def focused(self):
        return await self.evaluate(_FOCUSED)

    async def emulate(self, width, scheme, scale=1):
        size = {"width": width, "height": 800, "deviceScaleFactor": scale, "mobile": False}
        await self.call("Emulation.setDeviceMetricsOverride", **size)
        await self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    async def screenshot(self):
        whole = (await self.call("Page.getLayoutMetrics"))["cssContentSize"] | {"scale": 1}
        shot = await self.call("Page.captureScreenshot", clip=whole, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])


def _text_of(selector):
    return f"document.querySelector({json.dumps(selector)})?.innerText"


@contextlib.asynccontextmanager
async def open_page(folder):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    folder.mkdir()
    with _running(chromium, folder) as address:
        async with aiohttp.ClientSession() as session, session.ws_connect(address, max_msg_size=0) as socket:
            page = Page(socket)
            await page.attach()
            yield page


@contextlib.contextmanager
def _running(chromium, folder):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # It refuses to start otherwise.
    log, announcement = folder / "output", folder / "DevToolsActivePort"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [chromium, *_FLAGS, *as_root, f"--user-data-dir={folder}", "--no-startup-window"],
            env=os.environ | {"HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def address():
        assert process.poll() is None, log.read_text()
        lines = announcement.read_text().split() if announcement.exists() else []
        return len(lines) == 2 and f"ws://127.0.0.1:{lines[0]}{lines[1]}"

    try:
        yield wait_until(address, timeout=90, what="Chromium to start")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
