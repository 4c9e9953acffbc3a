"""Enough SPARQL for each kind of query to get its kind of answer. Only the first triple pattern is read."""

import json
import re

from cortex_supervisor.cortex.bodies.shapes import record, text
from cortex_supervisor.cortex.triples import Value
from cortex_supervisor.standin.graph import Graph
from cortex_supervisor.standin.messages import Request, Response, Routes, answer, error

_BODY = record({"query": text})
_KIND = re.compile(r"\s*(?:PREFIX\s+\S+\s*<[^>]*>\s*)*(SELECT|ASK|CONSTRUCT|DESCRIBE)\b", re.IGNORECASE)
_TERM = r'(\?\w+|<[^>]*>|"[^"]*")'
_PATTERN = re.compile(rf"\{{\s*{_TERM}\s*{_TERM}\s*{_TERM}")


def routes(graph: Graph) -> Routes:
    return {f"POST {path}": lambda request: _run(graph, request) for path in ("/sparql", "/api/v1/sparql")}


def _run(graph: Graph, request: Request) -> Response:
    query = request.read(_BODY)["query"]
    kind = _KIND.match(query)
    if not kind:
        return error(400, "SPARQL_PARSE_ERROR", "SPARQL parse error: expected SELECT, ASK, CONSTRUCT or DESCRIBE")
    pattern = _PATTERN.search(query)
    terms = pattern.groups() if pattern else ("?subject", "?predicate", "?object")
    rows = [(f"<{subject}>", f"<{predicate}>", _shown(value)) for subject, predicate, value in graph.find().values()]
    bindings = [
        {term[1:]: part for term, part in zip(terms, row, strict=True) if term.startswith("?")}
        for row in rows
        if all(term.startswith("?") or term == part for term, part in zip(terms, row, strict=True))
    ]
    results: dict[str, dict[str, object]] = {
        "SELECT": {"result_type": "bindings", "variables": list(bindings[0] if bindings else ()), "bindings": bindings},
        "ASK": {"result_type": "boolean", "boolean": bool(bindings)},
        "CONSTRUCT": {"result_type": "graph", "bindings": bindings, "triple_count": len(bindings)},
        "DESCRIBE": {"result_type": "graph", "bindings": bindings},
    }
    return answer(results[kind[1].upper()] | {"execution_time_ms": 0})


def _shown(value: Value) -> str:
    return f"<{value['node']}>" if isinstance(value, dict) else json.dumps(value, ensure_ascii=False)
