"""The file in which MCP's reference memory server keeps its graph: one entity or relation to a line."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cortex_supervisor.backup.differences import Difference
from cortex_supervisor.backup.json_items import BadInput, Item, read_items
from cortex_supervisor.backup.records import Records
from cortex_supervisor.backup.stored import Stored
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.mcp.graph import Graph, Names, Relation, Row, TooLarge, whole_characters

LINE_START = b'{"type":"'

_FIELDS = {"entity": ("name", "entityType", "observations"), "relation": ("from", "to", "relationType")}
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # As `read_items` keeps one.


def is_its_line(item: Item) -> bool:
    """Also if it lacks a field, so that the error can name that."""
    return isinstance(item.value, dict) and not {"entityType", "observations", "relationType"}.isdisjoint(item.value)


def read_graph(archive: Records, names: Names, *, with_deleted: bool = False) -> Graph:
    found = archive.triples_under(names.prefix, with_deleted=with_deleted)
    return Graph(names, (Row(*json.loads(parts))._replace(age=(at, n)) for parts, at, n in found))


def lines_of(graph: Graph) -> Iterator[str]:
    entities = ({"type": "entity", **graph.entity(name)} for name in graph.types)
    relations = ({"type": "relation", **relation.document()} for relation in graph.relations)
    for document in (*entities, *relations):
        # Escaped where a character could act on a terminal, or pass for the end of a line.
        yield line if (line := as_json(document)).isprintable() else json.dumps(document, separators=(",", ":"))


def adding(items: Iterable[Item], names: Names, archive: Records) -> Iterator[Difference]:
    """What the graph lacks of these lines. An entity that exists gets their new observations after its own."""
    graph = read_graph(archive, names)
    _add(items, graph)
    for triple in graph.to_store:
        subject, predicate, value = map(as_json, triple)
        yield Difference([Stored(Store.TRIPLES, triple.id(), subject, predicate, value)])


def has_more(file: Path, names: Names, archive: Records) -> bool:
    """Whether the file holds anything that the graph neither has nor is known to have had."""
    graph = read_graph(archive, names, with_deleted=True)
    try:
        with file.open("rb") as stream:
            _add(read_items(stream), graph)
    except BadInput:
        return True
    return bool(graph.to_store)


def _add(items: Iterable[Item], graph: Graph) -> None:
    for item in items:
        try:
            kind, fields = _checked(item.value)
            if kind == "entity":
                graph.add_entity(fields["name"], fields["entityType"], fields["observations"])
            else:
                graph.add_relation(Relation.read(fields))
        except (ValueError, TooLarge) as error:
            raise BadInput(f"{item.where}: {error}") from None


def _checked(value: object) -> tuple[str, dict[str, Any]]:
    if not isinstance(value, dict) or (kind := value.get("type")) not in ("entity", "relation"):
        raise ValueError('expected an object whose "type" is "entity" or "relation"')
    fields: dict[str, Any] = {}
    for name in _FIELDS[kind]:
        if name != "observations":
            fields[name] = _text(value.get(name), f'the {kind} needs a text as its "{name}"')
        elif isinstance(texts := value.get(name), list):
            fields[name] = [_text(each, "each observation must be a text") for each in texts]
        else:
            raise ValueError('the entity needs a list as its "observations"')
    return kind, fields


def _text(value: object, otherwise: str) -> str:
    if not isinstance(value, str):
        raise ValueError(otherwise)
    if _UNDECODED_BYTE.search(value):
        raise ValueError("it is not UTF-8 text")
    return whole_characters(value)
