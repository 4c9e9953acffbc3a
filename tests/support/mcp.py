"""What the tests of the MCP server share."""

import os
from pathlib import Path

import pytest

_TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cortex-supervisor" / "ci"
NODE = _TOOLS / "node" / "bin" / "node"

ODD_TEXTS = [
    *("", " ", "!", '"', "<Alice>", "<", "a\\", "line\nbreak\r", "nul\0end", "nul", "tab\t", "\u2028", "\x1b[31m"),
    *("aws:secret:prod", "x%3Aapikey%3Ay", "mayros:event:1", "a:b", "a~:b", "a~", "%2F/", "mcp:v1/default/Alice"),
    *(
        "Zoë",
        "Zoe\u0308",
        "ΟΔΟΣ",
        "東京タワー",
        "🙂🙃",
        "\ufeff",
        "\uffff",
        "a*b?[c]",
        "NEAR(a b) OR",
        "'; --",
        "{}",
        "1",
    ),
]


def from_npm(name):
    program = _TOOLS / "mcp" / "node_modules" / ".bin" / name
    if not (program.exists() and NODE.exists()):
        pytest.skip(f"{name} is not installed: see .ci/run")
    return program


def entity(name, *observations, kind="thing"):
    return {"name": name, "entityType": kind, "observations": list(observations)}


def relation(source, target, kind="knows"):
    return {"from": source, "to": target, "relationType": kind}


def observe(name, *texts):
    return {"entityName": name, "contents": list(texts)}


def names_in(result):
    return [each["name"] for each in result["entities"]]


def pages_of(client, tool, **arguments):
    pages = [client.call(tool, **arguments)]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(client.call(tool, **arguments, cursor=cursor))
        assert len(pages) < 500
    return pages
