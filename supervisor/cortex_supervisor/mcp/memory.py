"""What each tool does. It is given arguments that fit its schema, and returns its structured result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.mcp import pages
from cortex_supervisor.mcp.graph import Relation, Row
from cortex_supervisor.mcp.store import Part, Store

Document = dict[str, Any]

_NOT_FOR_A_MODEL = ("version", "embedding", "earlier_ids", "checksum")


def create_entities(store: Store, given: Document) -> Document:
    graph = store.load(each["name"] for each in given["entities"])
    new: dict[str, tuple[str, list[str]]] = {}
    for each in given["entities"]:
        if (name := each["name"]) in graph.types:
            graph.claim_entity(name, each["observations"])
        else:
            new.setdefault(name, (each["entityType"], []))[1].extend(each["observations"])
    leftovers = [row for name in new for row in graph.drop_leftovers(name)]
    for name, (kind, observations) in new.items():
        graph.add_entity(name, kind, observations)
    store.delete(leftovers)
    store.add(graph.to_store)
    return _stored("entities", list(map(graph.entity, new)))


def create_relations(store: Store, given: Document) -> Document:
    relations = dict.fromkeys(map(Relation.read, given["relations"]))
    graph = store.load(each.source for each in relations)
    graph.claim(graph.relations[each] for each in relations if each in graph.relations)
    new = [each.document() for each in relations if graph.add_relation(each)]
    store.add(graph.to_store)
    return _stored("relations", new)


def add_observations(store: Store, given: Document) -> Document:
    graph, results = store.load(each["entityName"] for each in given["observations"]), []
    for each in given["observations"]:
        name, texts = each["entityName"], each["contents"]
        if name not in graph.types:
            raise SupervisorError(f"Entity with name {name[:200]} not found. Create it first, with create_entities")
        if texts:
            graph.claim_entity(name, texts)
        results.append({"entityName": name, "addedObservations": graph.add_observations(name, texts)})
    store.add(graph.to_store)
    return _stored("results", results)


def delete_entities(store: Store, given: Document) -> Document:
    graph = store.load(names := given["entityNames"], incoming=True)
    observations = [row for name in names for row in graph.rows_of(name, graph.observations(name))]
    types = [row for name in names for row in reversed(graph.types.get(name, []))]
    store.delete([*graph.relations.values(), *observations, *types])
    return _deleted("Entities")


def delete_observations(store: Store, given: Document) -> Document:
    graph = store.load(each["entityName"] for each in given["deletions"])
    store.delete(row for each in given["deletions"] for row in graph.rows_of(each["entityName"], each["observations"]))
    return _deleted("Observations")


def delete_relations(store: Store, given: Document) -> Document:
    relations = list(map(Relation.read, given["relations"]))
    graph = store.load(each.source for each in relations)
    store.delete(graph.relations[each] for each in relations if each in graph.relations)
    return _deleted("Relations")


def read_graph(store: Store, given: Document) -> Document:
    start = pages.read_cursor(given.get("cursor"), "")
    return pages.page(_nodes(store.listed(start[0] if given.get("cursor") else None)), start)


def search_nodes(store: Store, given: Document) -> Document:
    start = pages.read_cursor(given.get("cursor"), 0)
    return pages.page(_entities(store.found(given["query"], start[0]), start[0]), start, is_ranked=True)


def open_nodes(store: Store, given: Document) -> Document:
    start = pages.read_cursor(given.get("cursor"), 0)
    names = list(dict.fromkeys(given["names"]))[start[0] :]
    return pages.page(_entities(store.named(names), start[0]), start)


def recall(store: Store, given: Document) -> Document:
    offset = pages.read_cursor(given.get("cursor"), 0)[0]
    total, found = store.search_everything(given["query"], offset, int(given.get("limit", 20)))
    trimmed = [{name: value for name, value in each.items() if name not in _NOT_FOR_A_MODEL} for each in found]
    results = pages.fitting(list(map(pages.shortened, trimmed)))
    end = offset + len(results)
    return {"total": total, "results": results, **(pages.more(end) if results and end < total else {})}


def _stored(name: str, items: list[Document]) -> Document:
    if len(shown := pages.fitting(items)) == len(items):
        return {name: items}
    return {name: shown, "note": f"All {len(items):,} were stored. To stay short, this lists {len(shown):,} of them."}


def _deleted(what: str) -> Document:
    return {"success": True, "message": f"{what} deleted successfully"}


def _nodes(parts: Iterable[Part], *, either_end: bool = False) -> Iterator[pages.Node]:
    """Each name with the relations that begin there. A relation's end need not be an entity."""
    for names, graph in parts:
        relations = defaultdict[str, dict[Relation, Row]](dict)
        for relation, row in graph.relations.items():
            for end in (relation.source, relation.target) if either_end else (relation.source,):
                relations[end][relation] = row
        for name in names:
            entity, age = (graph.entity(name), graph.types[name][0].age) if name in graph.types else (None, (0, 0))
            yield pages.Node(name, entity, age, relations[name])


def _entities(parts: Iterable[Part], first: int) -> Iterator[pages.Node]:
    """Each entity with the relations at either end. Its place is its number in the listing."""
    numbered = zip(count(first), _nodes(parts, either_end=True))
    return (node._replace(place=number) for number, node in numbered if node.entity)
