"""The ten tools as a client sees them, and the one function that calls any of them."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.mcp import memory
from cortex_supervisor.mcp.memory import Document
from cortex_supervisor.mcp.store import Store

_INCOMPLETE = (
    "This may be incomplete: older memory in Cortex has not all been read yet, so do not conclude that something is "
    "absent or gone. New writes are kept. If this lasts, ask the user to run `cortex-supervisor status`."
)


class Tool(NamedTuple):
    run: Callable[[Store, Document], Document]
    effect: Literal["reads", "adds", "deletes"]
    description: str
    arguments: Document
    result: Document


def _text(description: str = "") -> Document:
    return {"type": "string", "description": description} if description else {"type": "string"}


def _list(items: Document, description: str = "") -> Document:
    return {"type": "array", "items": items} | ({"description": description} if description else {})


def _record(required: Mapping[str, Document], **optional: Document) -> Document:
    return {"type": "object", "properties": {**required, **optional}, "required": list(required)}


def _result(required: Mapping[str, Document], **optional: Document) -> Document:
    return _record(required, **optional, note=_text(), incomplete={"type": "boolean"})


_NAME = _text("The entity's exact name.")
_ENTITY = _record(
    {
        "name": _text("Any text. It identifies the entity."),
        "entityType": _text("What kind of thing it is, such as person or project."),
        "observations": _list(_text(), "Facts about it, one to an item."),
    }
)
_RELATIONS = _list(
    _record(
        {
            "from": _text("The name at the relation's start."),
            "to": _text("The name at its end."),
            "relationType": _text("A verb that reads from start to end, such as works_at."),
        }
    )
)
_CURSOR = _text("To get the next page: the nextCursor of the last result, with the other arguments unchanged.")
_GRAPH = _result({"entities": _list(_ENTITY), "relations": _RELATIONS}, nextCursor=_text())
_DELETED = _result({"success": {"type": "boolean"}, "message": _text()})

_TOOLS = [
    Tool(
        memory.create_entities,
        "adds",
        "Remember new people, things or ideas. Returns the new ones. A name that exists is skipped along with its "
        "observations, so use add_observations for that.",
        _record({"entities": _list(_ENTITY)}),
        _result({"entities": _list(_ENTITY)}),
    ),
    Tool(
        memory.create_relations,
        "adds",
        "Remember how entities are linked. Returns the links that are new.",
        _record({"relations": _RELATIONS}),
        _result({"relations": _RELATIONS}),
    ),
    Tool(
        memory.add_observations,
        "adds",
        "Remember more facts about entities. Returns the facts that are new. If any of the entities does not exist, "
        "nothing is stored.",
        _record({"observations": _list(_record({"entityName": _NAME, "contents": _list(_text(), "The facts.")}))}),
        _result({"results": _list(_record({"entityName": _text(), "addedObservations": _list(_text())}))}),
    ),
    Tool(
        memory.delete_entities,
        "deletes",
        "Forget entities, with their facts and every link to or from them. Unknown names are ignored.",
        _record({"entityNames": _list(_NAME)}),
        _DELETED,
    ),
    Tool(
        memory.delete_observations,
        "deletes",
        "Forget some facts, and keep their entities. Unknown facts are ignored.",
        _record({"deletions": _list(_record({"entityName": _NAME, "observations": _list(_text("Its exact text."))}))}),
        _DELETED,
    ),
    Tool(
        memory.delete_relations,
        "deletes",
        "Forget links, and keep the entities at their ends. Unknown links are ignored.",
        _record({"relations": _RELATIONS}),
        _DELETED,
    ),
    Tool(
        memory.read_graph,
        "reads",
        "List every entity and link, a page at a time. To find something in particular, use search_nodes.",
        _record({}, cursor=_CURSOR),
        _GRAPH,
    ),
    Tool(
        memory.search_nodes,
        "reads",
        "Find entities by their names, types and facts, best match first, with their links.",
        _record({"query": _text("Words in any order, a question, or any part of a text.")}, cursor=_CURSOR),
        _GRAPH,
    ),
    Tool(
        memory.open_nodes,
        "reads",
        "Get entities by name, with their facts and every link to or from them.",
        _record({"names": _list(_NAME)}, cursor=_CURSOR),
        _GRAPH,
    ),
    Tool(
        memory.recall,
        "reads",
        "Search all that any agent has stored in this Cortex: memories and triples, of this graph and of others. "
        "Best match first.",
        _record(
            {"query": _text("Words in any order, or a question.") | {"maxLength": 1000}},
            limit={"type": "integer", "minimum": 1, "maximum": 100, "description": "How many results. Default: 20."},
            cursor=_CURSOR,
        ),
        _result({"total": {"type": "integer"}, "results": _list({"type": "object"})}, nextCursor=_text()),
    ),
]
TOOLS = {tool.run.__name__: tool for tool in _TOOLS}


def call(tool: Tool, store: Store, arguments: Mapping[str, Any]) -> Document:
    """Blocks. Raises SupervisorError with all that the model needs to know."""
    given = {name: value for name, value in arguments.items() if value is not None}  # Models send null for "none".
    try:
        _check(tool, given)
        result = tool.run(store, given)
    except SupervisorError as error:
        said = [f"{tool.run.__name__} failed: {str(error).removesuffix('.')}."]
        if store.may_have_written:
            said.append("Part of it may have been done. Repeat the same call to finish it; that is harmless.")
        elif tool.effect != "reads":
            said.append("Nothing was changed.")
        raise SupervisorError(" ".join(said if store.is_complete else [*said, _INCOMPLETE])) from None
    if store.is_complete:
        return result
    return result | {"incomplete": True, "note": f"{result.get('note', '')} {_INCOMPLETE}".strip()}


def _check(tool: Tool, arguments: Document) -> None:
    if fault := best_match(Draft202012Validator(tool.arguments).iter_errors(arguments)):
        where = fault.json_path.removeprefix("$").removeprefix(".") or "the arguments"
        what = fault.message if len(fault.message) < 160 else f"{fault.message[:60]} ... {fault.message[-60:]}"
        raise SupervisorError(f"in {where}, {what}")
