"""Keeps a result small enough for a model to read, and says where the next page begins. No I/O."""

import base64
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.mcp.graph import Relation, Row

T = TypeVar("T")
Place = TypeVar("Place", int, str)

PAGE_BYTES = 15_000
"""A result is sent twice, as text and as structured content. At three bytes a token, the two make 10,000 tokens."""

_MORE = "This result was cut to stay short. For the next page, call the tool again with nextCursor as cursor."
_GOES_ON = " The last entity goes on there."
_TEXT_GOES_ON = " Its last observation is cut, and the rest of that is the first one there."


class Node(NamedTuple):
    """One name's share of a result."""

    place: int | str
    """Where a listing has to start so as to begin with it."""
    entity: Mapping[str, Any] | None
    age: tuple[float, int]
    relations: Mapping[Relation, Row]


def size_of(value: object) -> int:
    return len(as_json(value).encode()) + 1


def read_cursor(cursor: str | None, start: Place) -> tuple[Place, int, object]:
    """A place, how much of what is there has been shown, and the checksum of that much."""
    if not cursor:
        return start, 0, 0
    with suppress(ValueError, TypeError, RecursionError):
        place, shown, checksum = json.loads(base64.urlsafe_b64decode(cursor))
        counts = [shown, place] if isinstance(start, int) else [shown]
        if type(place) is type(start) and all(type(each) is int and 0 <= each < 10**9 for each in counts):
            size_of(place)  # Raises for what is not text.
            return place, shown, checksum
    raise SupervisorError("the cursor is not one that this tool gave. Pass its nextCursor unchanged, or leave it out.")


def more(place: int | str, shown: int = 0, checksum: int = 0, note: str = "") -> dict[str, str]:
    cursor = base64.urlsafe_b64encode(as_json([place, shown, checksum]).encode()).decode()
    return {"nextCursor": cursor, "note": _MORE + note}


def fitting(items: Sequence[T]) -> list[T]:
    """As many of the first as fit a page."""
    room = PAGE_BYTES
    for count, item in enumerate(items):
        if (room := room - size_of(item)) < 0:
            return list(items[:count])
    return list(items)


def page(nodes: Iterable[Node], start: tuple[int | str, int, object], *, is_ranked: bool = False) -> dict[str, Any]:
    """An entity is split only if it is too large for a page of its own. Unless ranked, the oldest come first."""
    entities, relations = list[tuple[tuple[float, int], Mapping[str, Any]]](), dict[Relation, Row]()
    room, rest = PAGE_BYTES, {}
    for node in nodes:
        entity, new = node.entity, {each: row for each, row in node.relations.items() if each not in relations}
        # If the part that was shown has changed since, the entity begins again, so that none of it is skipped.
        shown = start[1] if node.place == start[0] and _checksum(node, start[1]) == start[2] else 0
        size = (size_of(entity) if entity else 0) + sum(size_of(each.document()) for each in new)
        if size > room and (entities or relations):
            rest = more(node.place)
            break
        if size > room or shown:
            entity, new, rest = _part_of(node, shown)
            size = size_of([entity, [each.document() for each in new]])
        entities += [(node.age, entity)] if entity else []
        relations |= new
        room -= size
        if rest:
            break
    return {
        "entities": [entity for _, entity in (entities if is_ranked else sorted(entities, key=lambda each: each[0]))],
        "relations": [each.document() for each in sorted(relations, key=lambda each: relations[each].age)],
        **rest,
    }


def _part_of(node: Node, shown: int) -> tuple[dict[str, Any] | None, dict[Relation, Row], dict[str, str]]:
    """A page of its observations and then its relations. `shown` counts their characters, and one more for each."""
    entity = None if node.entity is None else {**node.entity, "observations": []}
    relations: dict[Relation, Row] = {}
    # However long the name is, each page makes headway.
    room, at = (whole := max(PAGE_BYTES - size_of(entity), PAGE_BYTES // 4)), 0
    for text in node.entity["observations"] if node.entity else ():
        begins, at = max(at, shown), at + len(text) + 1
        if entity is None or begins >= at:
            continue
        left = text[len(text) + 1 - (at - begins) :]
        if size_of(left) > room:
            if room < whole:
                return entity, relations, _more_of(node, begins, _GOES_ON)
            entity["observations"].append(piece := _beginning(left, room))
            return entity, relations, _more_of(node, begins + len(piece), _GOES_ON + _TEXT_GOES_ON)
        entity["observations"].append(left)
        room -= size_of(left)
    for place, (relation, row) in enumerate(node.relations.items(), at):
        if place >= shown:
            if (size := size_of(relation.document())) > room and room < whole:
                return entity, relations, _more_of(node, place, _GOES_ON * bool(entity))
            relations[relation], room = row, room - size
    return entity, relations, {}


def _more_of(node: Node, shown: int, note: str) -> dict[str, str]:
    return more(node.place, shown, _checksum(node, shown), note)


def _checksum(node: Node, shown: int) -> int:
    texts = "".join(f"{each}\n" for each in node.entity["observations"]) if node.entity else ""
    relations = list(node.relations)[: max(shown - len(texts), 0)]
    return zlib.crc32(as_json([texts[:shown], relations]).encode())


def _beginning(text: str, room: int) -> str:
    text = text[:room]
    while (size := size_of(text)) > room:
        text = text[: len(text) * room // size]
    return text


def shortened(result: dict[str, Any]) -> dict[str, Any]:
    """A result of `recall` that would take more than a page, with only the beginning of each long field."""
    if size_of(result) <= PAGE_BYTES:
        return result
    room = PAGE_BYTES // 5
    long = {name: value for name, value in result.items() if size_of(value) > room}
    cut = {name: _beginning(it if isinstance(it, str) else as_json(it), room) for name, it in long.items()}
    return result | cut | {"shortened": list(cut)}
