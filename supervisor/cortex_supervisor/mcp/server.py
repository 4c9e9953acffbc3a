"""The tools on standard input and output, by MCP's official SDK."""

import asyncio
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import TextIOWrapper
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from cortex_supervisor import __version__
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.mcp import tools
from cortex_supervisor.mcp.graph import Names, whole_characters
from cortex_supervisor.mcp.link import Link
from cortex_supervisor.mcp.store import Store

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class _Input(TextIOWrapper):
    """The SDK refuses a message with half a surrogate pair, which JavaScript makes when it cuts an emoji in two."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        if _ESCAPED_SURROGATE.search(line := super().readline(size)):
            with suppress(ValueError, RecursionError):  # The SDK says what is wrong with such a line.
                return whole_characters(as_json(json.loads(line)))
        return line


async def serve(link: Link, names: Names) -> None:
    # One thread, so that calls which a client sends together take effect in the order in which it sent them.
    in_turn = ThreadPoolExecutor(1, "tools")

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(name, tool) for name, tool in tools.TOOLS.items()])

    async def call_tool(context: ServerRequestContext[Any], asked: types.CallToolRequestParams) -> types.CallToolResult:
        if (tool := tools.TOOLS.get(asked.name)) is None:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {asked.name!r:.80}.")
        introduction = context.session.client_params

        def run() -> types.CallToolResult:
            link.name_client(introduction.client_info.name if introduction else "")
            try:
                result = tools.call(tool, Store(link, names), asked.arguments or {})
            except SupervisorError as error:
                return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
            content: list[types.ContentBlock] = [types.TextContent(text=text) for text in _texts(tool, result)]
            return types.CallToolResult(content=content, structured_content=result)

        return await asyncio.wrap_future(in_turn.submit(run))

    server = Server("cortex-supervisor", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    with in_turn:
        lines = _Input(sys.stdin.buffer, "utf-8-sig", "replace")  # .NET's writers may begin with a byte order mark.
        async with stdio_server(anyio.wrap_file(lines)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())


def _described(name: str, tool: tools.Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect == "reads",
        destructive_hint=tool.effect == "deletes",
        idempotent_hint=True,
        open_world_hint=False,
    )
    return types.Tool(
        name=name,
        title=name.replace("_", " ").capitalize(),
        description=tool.description,
        input_schema=tool.arguments,
        output_schema=tool.result,
        annotations=hints,
    )


def _texts(tool: tools.Tool, result: dict[str, Any]) -> list[str]:
    """For clients that read no structured results. The first has the shape that the reference server gives it."""
    if tool.effect == "reads":
        return [as_json(result)]
    first = result["message"] if tool.effect == "deletes" else as_json(next(iter(result.values())))
    return [first, result["note"]] if "note" in result else [first]
