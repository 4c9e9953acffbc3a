"""The part of the index that finds entities of MCP clients, also by part of a word. Everything here blocks.

docs/mcp.md says how an entity is stored. Only its type and its observations are indexed here.
"""

import json
import math
import re
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from cortex_supervisor.backup.stored import Stored
from cortex_supervisor.cortex.protected import has_any
from cortex_supervisor.search.query import LONGEST_QUERY
from cortex_supervisor.search.ranking import ROW_SHIFT, expression_of
from cortex_supervisor.search.text import terms_of
from cortex_supervisor.sqlite import ANY_OF, listing

GRAPH = re.compile(r"mcp:v1/[^/]*/")
TABLES = """
    CREATE TABLE entity_texts (
        n INTEGER PRIMARY KEY,
        subject TEXT NOT NULL,  -- as JSON
        name TEXT NOT NULL,     -- folded, and only beside a type
        text TEXT NOT NULL      -- the type or an observation, folded
    );
    CREATE VIRTUAL TABLE trigrams USING fts5 (
        name, text, tokenize = 'trigram case_sensitive 1', content = '', detail = none, columnsize = 0
    );
"""

_FORM = re.compile(rf"{GRAPH.pattern}|mcp:(?:type$|observation/[0-9]+$|relation/)")
_RANKED = 500
"""Of the texts that match in one way, only this many are ranked. A word that more of them have is a common one."""
_MOST_TERMS, _MOST_TRIGRAMS = 24, 16
_IN_GRAPH = "subject >= :prefix AND subject < :prefix || x'ff'"


def without_form(fields: dict[str, Any]) -> dict[str, Any]:
    """A triple of a graph, less the words that all such triples have. Anything else stays as it is."""
    if not GRAPH.match(fields.get("subject", "")):
        return fields

    def stripped(name: str) -> str:
        return name[found.end() :] if (found := _FORM.match(name)) else name

    value = {"node": stripped(value["node"])} if isinstance(value := fields["object"], dict) else value
    return {"subject": stripped(fields["subject"]), "predicate": stripped(fields["predicate"]), "object": value}


def apply(
    index: sqlite3.Connection, remove: Sequence[int], add: Mapping[int, Stored], protected: Sequence[str]
) -> None:
    chosen = f"n, name, text FROM entity_texts WHERE n IN {ANY_OF}"
    if remove:
        index.execute(
            f"INSERT INTO trigrams (trigrams, rowid, name, text) SELECT 'delete', {chosen}", [listing(remove)]
        )
        index.execute(f"DELETE FROM entity_texts WHERE n IN {ANY_OF}", [listing(remove)])
    if rows := [(n, entry.subject, *texts) for n, entry in add.items() if (texts := _texts_of(entry, protected))]:
        places = ",".join(["(?, ?, ?, ?)"] * len(rows))
        index.execute(f"INSERT INTO entity_texts VALUES {places}", [value for row in rows for value in row])
        index.execute(f"INSERT INTO trigrams (rowid, name, text) SELECT {chosen}", [listing(add)])


def find(index: sqlite3.Connection, size: int, prefix: str, query: str, wanted: int) -> list[str]:
    """The subjects of the best `wanted` or more, as JSON. Those that have the whole query come before the rest."""
    scores = _by_words(index, size, prefix, query)
    matches = _containing(index, prefix, query, _RANKED)
    closeness = dict[str, int]()
    for subject, close in matches:
        closeness.setdefault(subject, close)
    best = sorted(closeness, key=lambda subject: (-closeness[subject], -scores.get(subject, 0)))
    if len(matches) == _RANKED and len(best) < wanted:
        best += [subject for subject, _ in _containing(index, prefix, query, -1)]
    return list(dict.fromkeys([*best, *sorted(scores, key=lambda subject: -scores[subject])]))


def _containing(index: sqlite3.Connection, prefix: str, query: str, most: int) -> list[tuple[str, int]]:
    """Closest and then newest first. Closeness is 2 if the query is the name, 1 if it is in the name, or else 0."""
    folded = _folded(query)
    trigrams = list(dict.fromkeys(folded[at : at + 3].replace('"', '""') for at in range(len(folded) - 2)))
    spread = " AND ".join(f'"{each}"' for each in trigrams[:: len(trigrams) // _MOST_TRIGRAMS + 1])
    rows = "trigrams(:trigrams) CROSS JOIN entity_texts AS t ON n = trigrams.rowid" if trigrams else "entity_texts AS t"
    found = f"""SELECT subject, (t.name = :query) + (instr(t.name, :query) > 0) AS closeness FROM {rows}
        WHERE (instr(t.name, :query) OR instr(t.text, :query)) AND {_IN_GRAPH}
        ORDER BY closeness DESC, n DESC LIMIT {most}"""
    sql = f"SELECT json_group_array(json_array(subject, closeness)) FROM ({found})"
    return list(json.loads(index.execute(sql, {"trigrams": spread, "query": folded, "prefix": prefix}).fetchone()[0]))


def _by_words(index: sqlite3.Connection, size: int, prefix: str, query: str) -> dict[str, float]:
    """An entity scores for each word that it has anywhere, and more for a rarer one.

    Beside a rare word a common one only ranks, so that a search does not cost more as the graph grows.
    """

    def having(expression: str, order: str = "DESC") -> list[str]:
        found = f"""SELECT subject FROM postings(:words) CROSS JOIN entity_texts ON n = postings.rowid >> {ROW_SHIFT}
            WHERE {_IN_GRAPH} ORDER BY postings.rowid {order} LIMIT {_RANKED}"""
        sql = f"SELECT json_group_array(subject) FROM ({found})"
        return list(json.loads(index.execute(sql, {"words": expression, "prefix": prefix}).fetchone()[0]))

    # FTS5 reads all of a word's postings to give the newest, and only the first to give the oldest.
    words = map(expression_of, terms_of(query[:LONGEST_QUERY])[0][:_MOST_TERMS])
    terms = {each: having(each, "ASC")[::-1] for each in words}
    common = [term for term, subjects in terms.items() if len(subjects) == _RANKED]
    rare = [term for term, subjects in terms.items() if 0 < len(subjects) < _RANKED]
    weights = {term: math.log(1 + size / len(terms[term])) for term in (*common, *rare)}
    if rare:
        terms |= {term: having(f"{term} AND ({' OR '.join(rare)})") for term in common}
    else:
        together = having(" AND ".join(common)) if len(common) > 1 else []
        terms |= {term: together + having(term) for term in common}
    scores = defaultdict[str, float](float)
    for term, weight in weights.items():
        for subject in dict.fromkeys(terms[term]):
            scores[subject] += weight
    return scores


def _texts_of(entry: Stored, protected: Sequence[str]) -> tuple[str, str] | None:
    if not (entry.kind == "triple" and GRAPH.match(entry.subject, 1) and (fields := entry.fields())):
        return None
    said = without_form(fields)
    if said["predicate"] or not isinstance(said["object"], str):
        return None
    if has_any(fields["subject"], protected) or has_any(fields["predicate"], protected):
        return None
    name = said["subject"].replace("~:", ":") if fields["predicate"] == "mcp:type" else ""
    return _folded(name), _folded(said["object"])


def _folded(text: str) -> str:
    """SQLite's text ends at a NUL, so another character stands in for that."""
    return text.casefold().replace("\0", "\uf8ff")
