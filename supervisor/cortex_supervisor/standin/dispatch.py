"""The way of one request: its allowance, and then its route."""

import os
import re
import time
from urllib.parse import unquote

from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.standin.connection import Connection
from cortex_supervisor.standin.messages import Handler, Request, Response, Routes, answer, refusal
from cortex_supervisor.standin.output import STDERR, write

PER_MINUTE = 100


class Allowance:
    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, source: str) -> dict[str, str] | None:
        """The headers for the answer, or None if this source has no token left."""
        now = time.monotonic()
        tokens, counted_at = self._buckets.get(source, (PER_MINUTE, now))
        tokens = min(PER_MINUTE, tokens + (now - counted_at) * PER_MINUTE / 60)
        if tokens < 1:
            return None
        self._buckets[source] = (tokens - 1, now)
        return {"x-ratelimit-limit": str(PER_MINUTE), "x-ratelimit-remaining": str(int(tokens - 1))}


def too_many_requests() -> Response:
    response = answer({"error": "Rate limit exceeded.", "code": "RATE_LIMIT_EXCEEDED", "retry_after": 1}, 429)
    response.headers |= {"retry-after": "1", "x-ratelimit-remaining": "0"}
    return response


class Dispatcher:
    def __init__(self, routes: Routes) -> None:
        self._allowance = Allowance()
        self._by_path: dict[str, dict[str, Handler]] = {}
        for route, handler in routes.items():
            method, path = route.split()
            methods = self._by_path.setdefault(path, {})
            methods[method] = handler
            if method == "GET":
                methods["HEAD"] = handler
        self._templates = {path: path.replace("{id}", "([^/]+)") for path in self._by_path if "{id}" in path}

    async def serve(self, connection: Connection, request: Request) -> None:
        headers = self._allowance.take(request.source)
        if headers is None:
            connection.send(request, too_many_requests())
        elif request.header("authorization").startswith("Bearer ") and "AINGLE_JWT_SECRET" not in os.environ:
            write(STDERR, b"thread 'tokio-runtime-worker' panicked: AINGLE_JWT_SECRET is not set\n")
            connection.end_with(b"")
        elif response := await self.respond(connection, request):
            response.headers = headers | response.headers
            connection.send(request, response)

    async def respond(self, connection: Connection, request: Request) -> Response | None:
        return self.route(request)

    def route(self, request: Request) -> Response:
        methods = self._methods_at(request)
        if not methods:
            return Response(404)
        if request.method not in methods:
            response = Response(405)
            response.headers["allow"] = ",".join(methods)
            return response
        try:
            return methods[request.method](request)
        except InvalidBody as refused:
            return refusal(refused)

    def _methods_at(self, request: Request) -> dict[str, Handler]:
        if request.path in self._by_path:
            return self._by_path[request.path]
        for path, template in self._templates.items():
            if match := re.fullmatch(template, request.path):
                request.id = unquote(match[1])
                return self._by_path[path]
        return {}
