"""Requests and responses."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from cortex_supervisor.cortex.bodies import InvalidBody, shapes
from cortex_supervisor.cortex.messages import BODY_LIMIT
from cortex_supervisor.cortex.routes import hex_id


class Request:
    def __init__(self, source: str) -> None:
        self.source = source
        self.method = ""
        self.target = ""
        self.headers: list[tuple[str, str]] = []
        self.body = bytearray()
        self.keep_alive = True
        self.id = ""  # the variable part of the path, once it is routed

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    def header(self, wanted: str) -> str:
        return next((value for name, value in self.headers if name.lower() == wanted), "")

    def count(self, name: str, default: int) -> int:
        value = self.query.get(name, str(default))
        if not value.isdecimal():
            raise InvalidBody(400, "INVALID_QUERY", f"The query parameter {name} must be a whole number")
        return int(value)

    def hex_id(self, kind: str) -> str:
        if not (known := hex_id(self.id)):
            raise InvalidBody(400, "INVALID_INPUT", f"Invalid input: Invalid {kind} ID: {self.id}")
        return known

    def content(self) -> tuple[str, bytes]:
        if len(self.body) > BODY_LIMIT:
            raise InvalidBody(413, "TOO_LARGE", "The body is larger than 1 MiB")
        return self.header("content-type"), bytes(self.body)

    def read(self, shape: shapes.Shape) -> Any:
        return shapes.read(shape, *self.content())


class Response:
    def __init__(self, status: int, body: bytes = b"", content_type: str = "") -> None:
        self.status = status
        self.body = body
        self.headers = {"content-type": content_type} if content_type else {}


Handler = Callable[[Request], Response]
Routes = dict[str, Handler]  # keyed like "GET /api/v1/triples/{id}"


def compact(value: object, *, sort_keys: bool = False) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return text.encode(errors="backslashreplace")


def answer(value: object, status: int = 200) -> Response:
    return Response(status, compact(value), "application/json")


def error(status: int, code: str, message: str) -> Response:
    return answer({"error": message, "code": code}, status)


def not_found(what: str) -> Response:
    return error(404, "NOT_FOUND", f"Triple not found: {what} not found")


def refusal(refused: InvalidBody) -> Response:
    """Cortex's own handlers refuse in JSON, and its framework in plain text."""
    if refused.code == "INVALID_INPUT":
        return error(refused.status, refused.code, refused.message)
    return Response(refused.status, refused.message.encode(), "text/plain; charset=utf-8")
