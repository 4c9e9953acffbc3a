"""Answers the look-ups of `cortex-supervisor mcp` from the archive, which has queued writes and needs no Cortex."""

import asyncio
import json
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.backup.upkeep import Upkeep
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.search.entity_index import GRAPH
from cortex_supervisor.search.query import BadQuery
from cortex_supervisor.search.search import BUILDING_SECONDS, Search
from cortex_supervisor.settings.current import Current
from cortex_supervisor.sqlite import ANY_OF, listing

MOST_SUBJECTS = 200

_TRIPLES = "entries WHERE store = 'triples' AND live"
_LAST_CLIENT = "SELECT client FROM changes WHERE entry = n ORDER BY number DESC"


class LookUp(NamedTuple):
    """It selects subjects of one graph: by `subjects`, else by `query`, or else in order from `start`."""

    prefix: str
    subjects: list[str] | None = None
    query: str | None = None
    start: str = ""
    offset: int = 0
    limit: int = MOST_SUBJECTS
    incoming: bool = False
    """Whether the triples that point to them are wanted too."""

    @classmethod
    def read(cls, body: bytes) -> Self:
        with suppress(ValueError, TypeError, RecursionError):
            given = json.loads(body)
            as_json(given).encode()  # Raises for what is not text.
            match asked := cls(**given):
                case (str(), list() | None, str() | None, str(), int(), int(), bool()) if (
                    GRAPH.fullmatch(asked.prefix)
                    and all(isinstance(each, str) and each.startswith(asked.prefix) for each in asked.subjects or ())
                    and max(len(asked.subjects or ()), asked.limit) <= MOST_SUBJECTS
                    and min(asked.offset, asked.limit) >= 0
                ):
                    return asked
        raise BadQuery(f"expected the prefix of a graph, and a choice of up to {MOST_SUBJECTS} of its subjects.")


class Entities:
    def __init__(self, current: Current, archive: Archive, upkeep: Upkeep, search: Search) -> None:
        self._current = current
        self._archive = archive
        self._upkeep = upkeep
        self._search = search

    async def look_up(self, asked: LookUp, client: str) -> bytes:
        """The answer, as JSON. It has every write acknowledged before the call, or says that it is not complete."""
        if not self._upkeep.is_filled:  # A new daemon needs a moment, and its first client should not notice.
            with suppress(TimeoutError, SupervisorError):
                async with asyncio.timeout(BUILDING_SECONDS):
                    await self._upkeep.catch_up(whole=True)
        await self._upkeep.catch_up(whole=False)
        is_complete = self._upkeep.is_filled and not self._archive.has_unknown_effect
        subjects = None if asked.subjects is None else list(map(as_json, asked.subjects))
        if subjects is None and asked.query is not None:
            end = asked.offset + asked.limit
            found, is_current = await self._search.find_entities(as_json(asked.prefix)[:-1], asked.query, end)
            subjects, is_complete = found[asked.offset : end], is_complete and is_current
        most_bytes = self._current.settings.supervisor.limits.answer_bytes
        parts = await self._archive.peek(partial(_read, asked, subjects, client, most_bytes))
        return b'{"subjects":[%b],"triples":[%b],"complete":%b}' % (*parts, as_json(is_complete).encode())


def _read(asked: LookUp, subjects: list[str] | None, client: str, most: int, file: ArchiveFile) -> tuple[bytes, bytes]:
    """Blocks. A triple is given as its three parts, its date, its row, and whether `client` stored it last."""
    if subjects is None:
        prefix = as_json(asked.prefix)[:-1]
        sql = f"SELECT DISTINCT subject FROM {_TRIPLES} AND subject >= ? AND subject < ? || x'ff' ORDER BY 1 LIMIT ?"
        subjects = file.column(sql, max(prefix, as_json(asked.start)), prefix, asked.limit)
    nodes = [f'{{"node":{subject}}}' for subject in subjects if asked.incoming]
    rows = f"""entries WHERE n IN (SELECT n FROM {_TRIPLES} AND subject IN {ANY_OF}
        UNION SELECT n FROM {_TRIPLES} AND +content >= '{{' AND content IN {ANY_OF})"""
    chosen = listing(subjects), listing(nodes)
    sql = f"SELECT total(length(subject) + length(predicate) + length(content)) FROM {rows}"
    if file.connection.execute(sql, chosen).fetchone()[0] > most:
        raise BadQuery("these entities are larger than supervisor.limits.answerBytes.")
    item = f"""'[' || subject || ',' || predicate || ',' || content || ',' || printf('%.6f', created_at) || ',' || n
        || ',' || (({_LAST_CLIENT}) IS ?) || ']'"""
    sql = f"SELECT CAST(group_concat({item}) AS BLOB) FROM {rows}"
    return ",".join(subjects).encode(), file.connection.execute(sql, (client, *chosen)).fetchone()[0] or b""
