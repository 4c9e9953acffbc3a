"""Paging through a graph that changes meanwhile, and putting one back."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from cortex_supervisor.cortex.messages import BODY_LIMIT, Answer
from cortex_supervisor.upstream import graph_requests as graph


class Graph:
    """In place of a pool. It deletes its first triples after the first page."""

    def __init__(self, size=0, deleted=0):
        self.ids = [f"{number:064x}" for number in range(size)]
        self.posted = []
        self._deleted = deleted

    async def ask(self, method, path, body=None, **_):
        if method == "POST":
            return self.posted.append((path, body))
        query = {name: int(value) for name, (value,) in parse_qs(urlsplit(path).query).items()}
        page = self.ids[query["offset"] :][: query["limit"]]
        del self.ids[: self._deleted]
        self._deleted = 0
        return Answer.of(200, {"triples": [{"id": each, "object": [{}, {"id": "},{"}]} for each in page], "total": 1})


@pytest.mark.parametrize(("size", "deleted"), [(0, 0), (2000, 0), (2500, 1), (2500, 17), (2500, 1999)])
@pytest.mark.parametrize("parsed_at_once", [1, 5000, 2**20])
async def test_deletes_that_shift_the_pages_hide_no_triple(monkeypatch, size, deleted, parsed_at_once):
    monkeypatch.setattr(graph, "_PARSED_AT_ONCE", parsed_at_once)
    cortex = Graph(size, deleted)
    listed = {each async for page in graph.list_triples(cortex) for each in page}
    assert len(listed) == size


async def test_triples_go_back_in_as_few_requests_as_fit():
    cortex = Graph()
    rows = [json.dumps("x" * size).encode() for size in (400_000, 400_000, 400_000, BODY_LIMIT - 2)]
    await graph.create_triples(cortex, rows)
    assert [path for path, _ in cortex.posted] == ["triples/batch", "triples", "triples"]
    assert max(len(body) for _, body in cortex.posted) == BODY_LIMIT
