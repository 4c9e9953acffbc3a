"""The body of a request that makes an entry again, exactly, and within Cortex's limit if any request was."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from cortex_supervisor.cortex.messages import BODY_LIMIT, as_json
from cortex_supervisor.cortex.numbers import literal_for, shortest_literal_for
from cortex_supervisor.cortex.triples import Triple


def exact_json(value: object, literal: Callable[[float], str] = literal_for) -> str:
    """JSON from which Cortex reads exactly these floats. Raises ValueError for one that is not finite."""
    if isinstance(value, dict):
        return "{" + ",".join([f"{as_json(name)}:{exact_json(item, literal)}" for name, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([exact_json(item, literal) for item in value]) + "]"
    if not isinstance(value, float):
        return as_json(value)
    if not math.isfinite(value):
        raise ValueError("it has a number that is not finite")
    return literal(value)


def body_for(fields: Mapping[str, Any]) -> bytes | None:
    """`fields` are in the order in which Cortex declares them. None if no request is small enough."""
    body = exact_json(dict(fields)).encode(errors="surrogatepass")
    if len(body) > BODY_LIMIT:  # Cortex also takes a list of the values, which is shorter than any with names.
        shortened = [_whole_as_integers(it) if name == "embedding" and it else it for name, it in fields.items()]
        body = exact_json(shortened, shortest_literal_for).encode(errors="surrogatepass")
    return body if len(body) <= BODY_LIMIT else None


def body_for_triple(triple: Triple) -> bytes | None:
    """As `body_for`, but several times as fast."""
    subject, predicate, value = triple
    text = f'{{"subject":{as_json(subject)},"predicate":{as_json(predicate)},"object":{exact_json(value)}}}'
    return body if len(body := text.encode(errors="surrogatepass")) <= BODY_LIMIT else body_for(triple._asdict())


def _whole_as_integers(numbers: list[float]) -> list[float]:
    return [
        int(number) if 0 <= abs(number) < 100 and repr(number) == f"{int(number)}.0" else number for number in numbers
    ]
