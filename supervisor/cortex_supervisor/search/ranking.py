"""Finds the best matches in the index. Everything here blocks.

An entry scores the sum of the weights of the terms that it has, and a rarer term weighs more. Length takes a little
off. FTS5's own BM25 takes off so much that a triple with one word of a question beats the memory that has them all.
"""

import json
import math
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from cortex_supervisor.search.mayros import query_without_form
from cortex_supervisor.search.query import Query
from cortex_supervisor.search.text import Term, terms_of

_MOST_TERMS, _MOST_FUNCTION_WORDS = 32, 16
_FUNCTION_WORD_WEIGHT = 0.01

# A key is the number of the entry's row, then one bit that marks a memory, then six for its length.
ROW_SHIFT, _IS_MEMORY, _LENGTH = 7, 64, 63
_BREVITY = f"(1 - (key & {_LENGTH}) / 128.0)"


class Match(NamedTuple):
    n: int
    stamp: str
    score: float


class Page(NamedTuple):
    total: int
    matches: list[Match]


class _Weighed(NamedTuple):
    weight: float
    expression: str


def key_of(n: int, kind: str, words: int, *, is_bookkeeping: bool = False) -> int:
    """It says all that ranking needs to know of an entry, so that no match has to be looked up.

    Bookkeeping counts as the longest of entries, which halves its score.
    """
    length = _LENGTH if is_bookkeeping else min(round(4 * math.log2(words or 1)), _LENGTH)
    return n << ROW_SHIFT | _IS_MEMORY * (kind == "memory") | length


def rank(index: sqlite3.Connection, size: int, query: Query) -> Page:
    telling, function_words = terms_of(query_without_form(query.text))
    counts = {each: _count(index, each) for each in map(expression_of, telling)}
    terms = [_Weighed(math.log(1 + size / count), each) for each, count in counts.items() if count]
    terms = sorted(terms, reverse=True)[:_MOST_TERMS]
    if not terms:
        return Page(0, [])
    total = _count(index, _any_of(terms), query)
    if query.offset >= total or not query.limit:
        return Page(total, [])
    minor = [_Weighed(_FUNCTION_WORD_WEIGHT, expression_of(term)) for term in function_words[:_MOST_FUNCTION_WORDS]]
    return Page(total, _best(index, terms, minor, query))


def _best(index: sqlite3.Connection, terms: list[_Weighed], minor: list[_Weighed], query: Query) -> list[Match]:
    """Most matches have only common terms, and need no score if those cannot add up to a place on the page.

    So it tries the entries that have every term, then those that have the rarest, and then takes in only the terms
    that could still do better. `terms` has the rarest first.
    """
    weights, used = [term.weight for term in (*terms, *minor)], 1
    if len(terms) > 1:
        every = _Weighed(sum(weights[: len(terms)]), f"({' AND '.join(term.expression for term in terms)})")
        matches = _best_with(index, [every], minor, query)
        if len(matches) == query.limit and sum(weights) - terms[-1].weight < matches[-1].score:
            return matches
    while True:
        matches = _best_with(index, terms[:used], [*terms[used:], *minor], query)
        if len(matches) == query.limit:
            needed = next((at for at in range(len(terms)) if sum(weights[at:]) < matches[-1].score), len(terms))
        else:
            needed = min(2 * used, len(terms))
        if needed <= used:
            return matches
        used = needed


def _best_with(
    index: sqlite3.Connection, finding: Sequence[_Weighed], others: Sequence[_Weighed], query: Query
) -> list[Match]:
    """The page, among the entries that have one of the `finding` terms."""
    terms = [*finding, *(_Weighed(weight, f"{each} AND {_any_of(finding)}") for weight, each in others)]
    postings = " UNION ALL ".join(
        f"SELECT rowid AS key, {weight} AS weight FROM postings(:t{at}) WHERE {_filter(query)}"
        for at, (weight, _) in enumerate(terms)
    )
    scored = f"""SELECT key, round(sum(weight) * {_BREVITY}, 6) AS score FROM ({postings})
        GROUP BY key ORDER BY score DESC, key DESC LIMIT {query.limit} OFFSET {query.offset}"""
    sql = f"""SELECT json_group_array(json_array(n, stamp, score))
        FROM ({scored}) AS best CROSS JOIN entries ON n = best.key >> {ROW_SHIFT}"""
    arguments = {f"t{at}": term.expression for at, term in enumerate(terms)} | {"prefix": query.prefix}
    matches = map(Match._make, json.loads(index.execute(sql, arguments).fetchone()[0]))
    return sorted(matches, key=lambda match: (-match.score, -match.n))


def _count(index: sqlite3.Connection, expression: str, query: Query | None = None) -> int:
    sql = f"SELECT count(*) FROM postings(:terms) WHERE {_filter(query) if query else 'true'}"
    return int(index.execute(sql, {"terms": expression, "prefix": query and query.prefix}).fetchone()[0])


def _filter(query: Query) -> str:
    conditions = ["true"]
    if query.kind:
        conditions.append(f"rowid & {_IS_MEMORY} = {_IS_MEMORY * (query.kind == 'memory')}")
    if query.prefix:
        begins_so = "subject >= :prefix AND subject < :prefix || x'ff'"
        conditions.append(f"(SELECT {begins_so} FROM entries WHERE n = postings.rowid >> {ROW_SHIFT})")
    return " AND ".join(conditions)


def _any_of(terms: Sequence[_Weighed]) -> str:
    return f"({' OR '.join(term.expression for term in terms)})"


def expression_of(term: Term) -> str:
    """In FTS5's syntax. A word has no quotation mark, so nothing in it can be taken for an operator."""
    parts = " AND ".join(f'"{part}"' for part in term.parts)
    return f'("{term.word}" OR ({parts}))' if parts else f'"{term.word}"'
