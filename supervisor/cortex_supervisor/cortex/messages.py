"""Requests and answers, kept as the bytes that travel."""

import json
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

FALLBACK_HEADER = "X-Cortex-Fallback"
KEY_HEADER = "Idempotency-Key"
JSON_HEADER = b"content-type: application/json\r\n"
BODY_LIMIT = 1024 * 1024

# What concerns one connection only, what we frame anew, and what only we may say.
NOT_PASSED_ON = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate proxy-authorization te trailer transfer-encoding "
    b"upgrade content-length expect x-cortex-fallback".split()
)
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}

as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
"""Compact, as Cortex writes it. `json.dumps` with options would make a new encoder at each call."""


def without_named(lines: Iterable[bytes], connection: bytes) -> list[bytes]:
    """Header lines, less those that the value of `Connection` names as meant for one hop."""
    named = {name.strip() for name in connection.lower().split(b",")}
    return [line for line in lines if line.partition(b":")[0].lower() not in named]


class Key(NamedTuple):
    """A request's `Idempotency-Key`."""

    digest: str
    fingerprint: str
    """Of the request as its client sent it."""
    tried_at: float | None = None
    """When it was first sent, if that ended with no result."""


class Request(NamedTuple):
    method: str
    target: str
    headers: bytes = b""
    body: bytes = b""
    key: Key | None = None

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def size(self) -> int:
        return len(self.target) + len(self.body)

    @property
    def content_type(self) -> str:
        return self.header(b"content-type")

    @property
    def is_repeat(self) -> bool:
        """An earlier request with its key ended with no result."""
        return self.key is not None and self.key.tried_at is not None

    @property
    def client(self) -> str:
        """The name that it goes by."""
        return (self.header(b"x-cortex-client") or self.header(b"user-agent"))[:100]

    def header(self, lowered: bytes) -> str:
        for line in self.headers.splitlines():
            name, _, value = line.partition(b":")
            if name.lower() == lowered:
                return value.strip().decode(errors="replace")
        return ""

    def encode(self) -> bytes:
        start = f"{self.method} {self.target} HTTP/1.1\r\n".encode(errors="surrogateescape")
        if self.body or self.method not in ("GET", "HEAD", "DELETE"):
            return b"%b%bcontent-length: %d\r\n\r\n%b" % (start, self.headers, len(self.body), self.body)
        return b"%b%b\r\n" % (start, self.headers)


class Answer(NamedTuple):
    status: int
    headers: bytes = b""
    body: bytes = b""
    fallback: str | None = None
    """The kind of fallback that this is; None for an answer of Cortex's that is up to date."""
    head_length: int | None = None
    """What an answer to HEAD says of the body that it leaves out."""
    relayed: bool = False
    """It is Cortex's, and not one that we made."""

    @classmethod
    def of(cls, status: int, document: object, fallback: str | None = None) -> "Answer":
        return cls(status, JSON_HEADER, json.dumps(document, separators=(",", ":")).encode(), fallback)

    @classmethod
    def error(cls, status: int, code: str, message: str, fallback: str | None = None) -> "Answer":
        return cls.of(status, {"error": message, "code": code}, fallback)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def with_header(self, name: str, value: object) -> "Answer":
        return self._replace(headers=self.headers + f"{name}: {value}\r\n".encode())

    def json(self) -> Any:
        """None for a body that is not JSON."""
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None

    def fields(self) -> Mapping[str, Any]:
        document = self.json()
        return document if isinstance(document, dict) else {}

    def describe(self) -> str:
        said = self.fields().get("error") or self.body.decode(errors="replace")
        return f"HTTP {self.status}: {str(said)[:300]}" if said else f"HTTP {self.status}"

    def encode(self, *, for_head: bool = False, connection: bytes = b"") -> bytes:
        status, headers, body, fallback, head_length, _ = self
        if fallback:
            headers += f"{FALLBACK_HEADER}: {fallback}\r\n".encode()
        if connection:
            headers += b"connection: %b\r\n" % connection
        if status not in (204, 304):
            headers += b"content-length: %d\r\n" % (head_length or len(body))
        return b"HTTP/1.1 %d %b\r\n%b\r\n%b" % (status, _PHRASES.get(status, b""), headers, b"" if for_head else body)
