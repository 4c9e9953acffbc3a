"""The few ways in which the dialect reads and changes a JSON body."""

import json
from collections.abc import Mapping
from typing import Any

from cortex_supervisor.cortex.messages import Answer, Request, as_json


def fields_of(request: Request) -> dict[str, Any]:
    """Empty for a body that is no JSON object, which is left for Cortex to judge."""
    try:
        document = json.loads(request.body)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def encoded(document: object) -> bytes:
    """Text that was cut inside an emoji has half a surrogate pair, for which Cortex would refuse the whole body."""
    return as_json(document).encode(errors="replace")


def with_added(answer: Answer, added: Mapping[str, object]) -> Answer:
    """Cortex's own fields keep every byte."""
    own = answer.fields()
    if not own or not (new := {name: value for name, value in added.items() if name not in own}):
        return answer
    return answer._replace(body=b"%b,%b" % (answer.body.rstrip()[:-1], encoded(new)[1:]))
