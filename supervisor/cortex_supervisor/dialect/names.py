"""Takes one pair of angle brackets off Mayros's names in an answer, and copies every other byte.

Inside a JSON string every quote is escaped, so a key with its quotes and colon is never found in anybody's text.
A triple is Mayros's if its subject is, and the subject comes first.
"""

import io
import re
from contextlib import suppress

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.lookups import parameters
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.dialect.scope import Scope

_NAME = rb'"(?P<name><[^"\\]*(?:\\.[^"\\]*)*>)"'
_ANY = re.compile(rb"(?P<decides>)" + _NAME)
_OF_TRIPLES = re.compile(rb'"(?:(?P<decides>subject)|predicate|node)"\s*:\s*(?:%b)?' % _NAME)
_BUT_NODES = re.compile(rb'"(?:(?P<decides>subject)|predicate)"\s*:\s*(?:%b)?' % _NAME)
_AUTHORS = re.compile(rb'"(?P<decides>author)"\s*:\s*' + _NAME)
_WHOSEVER = (b"",)


def is_created_by_mayros(scope: Scope, request: Request) -> bool:
    """Of a request that creates one triple."""
    if scope.may_be_in(request.body):
        with suppress(bodies.InvalidBody):
            return scope.covers(bodies.parse_triple(request.content_type, request.body).subject)
    return False


def in_triples(scope: Scope, _: Request, body: bytes) -> bytes:
    return _bare(_OF_TRIPLES, scope.encoded_prefixes, body, len(body))


def in_batch(scope: Scope, _: Request, body: bytes) -> bytes:
    """Here Cortex gives nodes as they were sent."""
    return _bare(_BUT_NODES, scope.encoded_prefixes, body, len(body))


def in_matches(scope: Scope, _: Request, body: bytes) -> bytes:
    """The pattern, which comes last, is as it was sent."""
    pattern = body.rfind(b'"pattern":')
    end = pattern if pattern > body.find(b'"matches":') else len(body)
    return _bare(_OF_TRIPLES, scope.encoded_prefixes, body, end)


def in_subjects(scope: Scope, _: Request, body: bytes) -> bytes:
    return _bare(_ANY, scope.encoded_prefixes, body, len(body))


def in_predicates(scope: Scope, request: Request, answer: Answer) -> Answer:
    """Those of one subject are as in its triples. In a list of all, each goes by its own name."""
    prefixes = scope.encoded_prefixes
    if (subject := parameters(request.target, "subject")["subject"]) is not None:
        prefixes = _WHOSEVER if scope.covers(subject) else ()
    return answer._replace(body=_bare(_ANY, prefixes, answer.body, len(answer.body)))


def in_actions(body: bytes) -> bytes:
    return _bare(_AUTHORS, _WHOSEVER, body, len(body))


def _bare(names: re.Pattern[bytes], prefixes: tuple[bytes, ...], body: bytes, end: int) -> bytes:
    """A loop, because `re.sub` would hold the GIL for the whole of a large answer, and need several copies of it."""
    out, at, is_theirs = io.BytesIO(), 0, False
    for found in names.finditer(body, 0, end):
        opening, after = found.span("name")
        if found["decides"] is not None:
            is_theirs = body.startswith(prefixes, opening + 1)
        if is_theirs and found["name"]:
            out.write(body[at:opening])
            out.write(body[opening + 1 : after - 1])
            at = after
    out.write(body[at:])
    return out.getvalue()
