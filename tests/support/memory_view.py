"""The memory view's routes, asked as its page asks them."""

import secrets
from urllib.parse import urlencode

from tests.support.net import wait_until


class View:
    def __init__(self, daemon):
        self.daemon = daemon
        self.key = daemon.control("POST", "memory/key").json["key"]

    def ask(self, method, route, given=None, headers=None):
        headers = {"Authorization": f"Bearer {self.key}"} if headers is None else headers
        path = f"/_supervisor/memory/{route}"
        if method == "GET":
            return self.daemon.http.get(f"{path}?{urlencode(given or {})}", headers=headers)
        return self.daemon.http.request(method, path, given or {}, headers=headers)

    def get(self, route, **given):
        answer = self.ask("GET", route, given)
        assert answer.status == 200, answer
        return answer.json

    def post(self, route, **given):
        answer = self.ask("POST", route, given)
        assert answer.status == 200, answer
        return answer.json

    def preview(self, what, **given):
        named = {"preview": secrets.token_hex(4)}
        return self.post(f"preview/{what}", **given, **named) | named

    def confirm(self, plan):
        begun = self.post("confirm", preview=plan["preview"])
        return begun | wait_until(lambda: (now := self.get("progress", plan=begun["plan"]))["state"] == "done" and now)

    def runs(self):
        return [(run["client"], run["stored"], run["deleted"]) for run in self.get("runs")["items"]]
