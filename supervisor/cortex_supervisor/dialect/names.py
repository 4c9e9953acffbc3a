"""Takes one pair of angle brackets off each name in an answer, and copies every other byte.

Inside a JSON string every quote is escaped, so a key with its quotes and colon is never found in anybody's text.
"""

import io
import re

from cortex_supervisor.cortex.messages import Request

_NAME = rb'"(<)[^"\\]*(?:\\.[^"\\]*)*(>)"'
_ANY = re.compile(_NAME)
_OF_TRIPLES = re.compile(rb'"(?:subject|predicate|node)"\s*:\s*' + _NAME)
_BUT_NODES = re.compile(rb'"(?:subject|predicate)"\s*:\s*' + _NAME)


def in_triples(_: Request, body: bytes) -> bytes:
    return _bare(_OF_TRIPLES, body, len(body))


def in_batch(_: Request, body: bytes) -> bytes:
    """Here Cortex gives nodes as they were sent."""
    return _bare(_BUT_NODES, body, len(body))


def in_matches(_: Request, body: bytes) -> bytes:
    """The pattern, which comes last, is as it was sent."""
    pattern = body.rfind(b'"pattern":')
    return _bare(_OF_TRIPLES, body, pattern if pattern > body.find(b'"matches":') else len(body))


def in_list(_: Request, body: bytes) -> bytes:
    return _bare(_ANY, body, len(body))


def _bare(names: re.Pattern[bytes], body: bytes, end: int) -> bytes:
    """A loop, because `re.sub` would hold the GIL for the whole of a large answer, and need several copies of it."""
    out, at = io.BytesIO(), 0
    for name in names.finditer(body, 0, end):
        opening, closing = name.start(1), name.start(2)
        out.write(body[at:opening])
        out.write(body[opening + 1 : closing])
        at = closing + 1
    out.write(body[at:])
    return out.getvalue()
