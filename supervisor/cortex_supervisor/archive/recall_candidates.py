"""The memories that a recall may return, likeliest first. Everything here blocks.

Ranking a memory in Python takes ten times as long as a guess at its rank in SQLite. The guess is never too low, so
the recall can stop at the first memory whose guess is no better than what it has.
"""

import json
import re
import sqlite3
from collections.abc import Iterator

from cortex_supervisor.cortex.memories import Entry
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.recall import DIMENSIONS, Ranking
from cortex_supervisor.sqlite import ANY_OF, listing

_FIRST_GUESSES = 1000
_PAGE, _PAGE_BYTES = 200, 128 * 1024
"""The GIL is held while a page is parsed."""

_IMPORTANCE = "coalesce(json_extract(content, '$.metadata.importance'), 1e99)"
_HOURS = "max(0, CAST(:now - json_extract(content, '$.metadata.created_at') / 1e6 AS INTEGER)) / 3600.0"
_IS_EMBEDDED = f"json_array_length(content, '$.embedding') IS {DIMENSIONS}"
_SHARE_OF_TAGS = "(SELECT avg(instr(json_extract(content, '$.tags'), value) > 0) FROM json_each(:tags))"
# Cortex prints small numbers otherwise than we do, and two letters outside ASCII have their lower case inside it.
_MAY_HAVE_TEXT = "(content LIKE :like OR content GLOB '*e-0*' OR content GLOB '*\u212a*' OR content GLOB '*\u0130*')"
_EMBEDDING_IF_USED = f"iif({_IS_EMBEDDED}, content, json_remove(content, '$.embedding'))"


def candidates(connection: sqlite3.Connection, ranking: Ranking) -> Iterator[tuple[float, Entry]]:
    """Each after the highest relevance that it, or any later one, can have."""
    sql = f"""SELECT json_group_array(json_array(n, id, json({_EMBEDDING_IF_USED})))
        FROM entries WHERE n IN {ANY_OF}"""
    for page in _pages(_guesses(connection, ranking)):
        rows = json.loads(connection.execute(sql, [listing(page)]).fetchone()[0])
        entries = {n: entry | {"id": memory_id} for n, memory_id, entry in rows}
        yield from ((guess, entries[n]) for n, guess in page.items())


def _guesses(connection: sqlite3.Connection, ranking: Ranking) -> Iterator[tuple[float, int, int]]:
    """The guess, the row and its size. The sum is that of `Ranking.relevance`, at its most."""
    guess = f"0.3 * json_extract(content, '$.metadata.attention') + 0.2 * {_IMPORTANCE} + 0.2 / (1 + {_HOURS})"
    where = "store = 'memories' AND live" + " AND subject = :type" * (ranking.entry_type is not None)
    if ranking.least > 0:
        where += f" AND {_IMPORTANCE} >= :least - 1e-6"
    if ranking.tags:
        guess, where = f"{guess} + 0.15 * {_SHARE_OF_TAGS}", f"{where} AND {_SHARE_OF_TAGS}"
    if ranking.text is not None:
        guess += f" + 0.15 * ({_IS_EMBEDDED}) + 0.2 * {_MAY_HAVE_TEXT}"
    rows = f"SELECT min({guess}, 1.0) AS guess, n, length(content) AS size FROM entries WHERE {where}"
    best = f"{rows} ORDER BY guess DESC, n DESC LIMIT :most OFFSET :skip"
    sql = f"SELECT json_group_array(json_array(guess, n, size)) FROM ({best})"
    values = {
        "now": ranking.now,
        "type": as_json(ranking.entry_type),
        "least": ranking.least,
        "tags": listing(map(as_json, ranking.tags)),
        "like": f"%{_plain_part(ranking.text or '')}%",
    }
    for skip, most in ((0, _FIRST_GUESSES), (_FIRST_GUESSES, -1)):
        found = json.loads(connection.execute(sql, values | {"skip": skip, "most": most}).fetchone()[0])
        yield from sorted(map(tuple, found), reverse=True)
        if len(found) < most:
            return


def _plain_part(text: str) -> str:
    """The longest stretch that reads the same in our JSON as in Cortex's, and whose case LIKE can ignore."""
    plain = "".join(c if (c.isascii() or c.upper() == c) and c.isprintable() else '"' for c in text[:200])
    return max(re.split(r'["\\{}\[\],:\u0307]', plain), key=len)


def _pages(guesses: Iterator[tuple[float, int, int]]) -> Iterator[dict[int, float]]:
    page, filled = dict[int, float](), 0
    for guess, n, size in guesses:
        page[n], filled = guess, filled + size
        if len(page) == _PAGE or filled >= _PAGE_BYTES:
            yield page
            page, filled = {}, 0
    yield page
