"""What the page shows of the archive. Everything here blocks.

SQLite does the scanning, which needs no GIL, and only one page of rows comes into Python. Every entry leaves through
`Contents._shown`, which hides protected values. A `+` before a column keeps SQLite off an index that would be slower.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from cortex_supervisor.admin.memory.runs import Run, Runs
from cortex_supervisor.archive.traces import IS_NAMED_AS_TRACE, IS_TRACE
from cortex_supervisor.backup.records import Records
from cortex_supervisor.backup.stored import Stored
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.search.source import STORED_BY

Document = dict[str, Any]

PAGE = 50
LONGEST_TEXT = 400
MOST_LINKS = 8
MOST_GROUPS = 100
_WRITES_AT_ONCE = 2000

_ENTRY = "store, id, subject, predicate, content, created_at"
_KIND = f"""CASE store WHEN 'memories' THEN 'memory' WHEN 'proofs' THEN 'proof'
    ELSE iif({IS_TRACE}, 'trace', 'triple') END"""
# A subject is JSON text, so this is a quotation mark and all up to the first colon, or else empty.
_NAMESPACE = "iif(store = 'triples', substr(subject, 1, instr(subject, ':')), NULL)"
_TYPE = "iif(store = 'memories', subject, NULL)"
_FILTERS = {
    "kind": f"{_KIND} = :kind",
    "namespace": f"{_NAMESPACE} = :namespace",
    "type": f"{_TYPE} = :type",
    "client": f"n IN (SELECT entry FROM changes WHERE client = :client) AND {STORED_BY} = :client",
}
_PAGED = f"LIMIT {PAGE + 1} OFFSET :page * {PAGE}"
_IS_ABOUT = "store = 'triples' AND subject = :subject"
_LINKS_TO = f"live AND store = 'triples' AND content = :node AND +content >= '{{' AND NOT ({IS_TRACE})"
_NEWEST_FIRST = "ORDER BY number DESC, entry DESC"
# Numbers at the end of predicates sort by value, so that an entity's tenth observation follows its ninth.
_BY_PREDICATE = """ORDER BY rtrim(predicate, '0123456789"'), length(predicate), predicate, n"""
_IS_NAMED = "store = :store AND id = coalesce((SELECT latest FROM earlier_ids WHERE id = :id), :id)"


class Contents:
    def __init__(self, records: Records, protected: Collection[str]) -> None:
        self._records = records
        self._select = records.select
        self._protected = protected

    def counts(self) -> Document:
        """The largest groups of each sort. As in `browse`, traces count only as a kind."""
        cube = f"""SELECT {_KIND} AS kind, {_NAMESPACE} AS namespace, {_TYPE} AS type, {STORED_BY} AS client,
            count(*) AS size FROM entries NOT INDEXED WHERE live GROUP BY 1, 2, 3, 4"""
        largest = " UNION ALL ".join(
            f"""SELECT * FROM (SELECT '{sort}', {sort}, sum(size), count(*) OVER () FROM cube
            WHERE {sort} NOT NULL AND ('{sort}' = 'kind' OR kind != 'trace')
            GROUP BY {sort} ORDER BY 3 DESC, 2 LIMIT {MOST_GROUPS})"""
            for sort in _FILTERS
        )
        counts: Document = {sort: {"groups": [], "total": 0} for sort in _FILTERS}
        for sort, name, size, total in self._select(f"WITH cube AS MATERIALIZED ({cube}) {largest}"):
            if sort in ("namespace", "type") and name:
                name = json.loads(f'{name}"' if sort == "namespace" else name)
            counts[sort]["groups"].append({"name": name[:LONGEST_TEXT], "count": size})
            counts[sort]["total"] = total
        return counts

    def browse(self, given: Mapping[str, str], page: int) -> Document:
        """Newest first. Traces would drown the rest, so they are listed only as a kind of their own."""
        if "to" in given:
            condition, names = self._unprotected(_LINKS_TO)
            node = as_json({"node": given["to"]})
            found = self._entries(f"{condition} ORDER BY n DESC", node=node, page=page, **names)
            return found | {"items": [item for item in found["items"] if "node" in item]}
        chosen = {sort: given[sort] for sort in _FILTERS if sort in given}
        conditions = [_FILTERS[sort] for sort in chosen] + [f"{_KIND} != 'trace'"] * ("kind" not in chosen)
        if chosen.get("namespace"):
            chosen["namespace"] = as_json(chosen["namespace"])[:-1]
        if "type" in chosen:
            chosen["type"] = as_json(chosen["type"])
        return self._entries(f"+live AND {' AND '.join(conditions)} ORDER BY n DESC", page=page, **chosen)

    def named(self, names: Iterable[tuple[str, str]]) -> list[Document]:
        """For each store and id, in that order. What has been erased meanwhile has only its id."""
        found = ((each, self._entries(_IS_NAMED, store=store, id=each, page=0)["items"]) for store, each in names)
        return [items[0] if items else {"kind": "erased", "id": each} for each, items in found]

    def find(self, store: str, entry_id: str) -> tuple[Stored, bool] | None:
        """The entry, and whether it is live."""
        sql = f"SELECT live, {_ENTRY} FROM entries WHERE content NOT NULL AND {_IS_NAMED}"
        return next(((Stored(*row[1:]), bool(row[0])) for row in self._select(sql, store=store, id=entry_id)), None)

    def facts_about(self, name: str) -> list[Stored]:
        rows = self._select(f"SELECT {_ENTRY} FROM entries WHERE live AND {_IS_ABOUT}", subject=as_json(name))
        return [Stored(*row) for row in rows]

    def whole(self, store: str, entry_id: str, *, even_deleted: bool) -> Document | None:
        if (found := self.find(store, entry_id)) is None or not (found[1] or even_deleted):
            return None
        return self.named([(store, entry_id)])[0] | self._shown(found[0], longest=None) | {"live": found[1]}

    def subject(self, name: str, page: int) -> Document:
        subject = as_json(name)
        (total,) = self._select(f"SELECT count(*) FROM entries WHERE live AND {_IS_ABOUT}", subject=subject)[0]
        facts = self._entries(f"live AND {_IS_ABOUT} {_BY_PREDICATE}", subject=subject, page=page)
        links = {
            "out": self._links(f"live AND {_IS_ABOUT} AND content GLOB '{{*'", subject=subject),
            "in": self._links(_LINKS_TO, node=as_json({"node": name})),
        }
        return {"facts": facts | {"total": total}, "links": links}

    def history_of_subject(self, name: str, page: int) -> Document:
        return self._history(_IS_ABOUT.replace("store", "+store"), subject=as_json(name), page=page)

    def history_of_entry(self, store: str, entry_id: str, page: int) -> Document:
        return self._history(_IS_NAMED, store=store, id=entry_id, page=page)

    def changes_in_run(self, client: str | None, first: int, last: int, page: int, limit: str = _PAGED) -> Document:
        """Newest first, but traces come after all the rest. `LIMIT -1` makes SQLite keep the order of each half."""
        halves = (
            f"""SELECT * FROM (SELECT changes.* FROM changes CROSS JOIN entries ON n = entry WHERE {condition}
            AND number BETWEEN :first AND :last AND client IS :client AND NOT repeats {_NEWEST_FIRST} LIMIT -1)"""
            for condition in (f"NOT ({IS_NAMED_AS_TRACE})", IS_NAMED_AS_TRACE)
        )
        return self._changes(f"{' UNION ALL '.join(halves)} {limit}", client=client, first=first, last=last, page=page)

    def is_outdated(self, runs: Runs) -> bool:
        """Whether changes that it has taken in have since been withdrawn, erased or expired."""
        sql = "SELECT coalesce(sum(number), 0) FROM changes WHERE number BETWEEN 1 AND :last AND NOT repeats"
        return bool(self._select(sql, last=runs.last)[0][0] != runs.checksum)

    def extend(self, runs: Runs) -> None:
        writes = f"""SELECT json_array(client, number, number, min(at), max(at), sum(stores), sum(NOT stores)) AS write
            FROM changes WHERE number > :last AND NOT repeats GROUP BY number ORDER BY number LIMIT {_WRITES_AT_ONCE}"""
        while text := self._select(f"SELECT group_concat(write) FROM ({writes})", last=runs.last)[0][0]:
            for write in json.loads(f"[{text}]"):
                runs.take(Run._make(write))

    def runs(self, runs: list[Run], page: int) -> Document:
        """Each with the first change that it would list, as a sample."""
        items = []
        for run in runs[page * PAGE : (page + 1) * PAGE]:
            latest = self.changes_in_run(run.client, run.first, run.last, 0, "LIMIT 1")["items"]
            items.append(run._asdict() | {"latest": next(iter(latest), None), "canUndo": self._can_undo(*run[:2])})
        return {"items": items, "more": len(runs) > (page + 1) * PAGE}

    def _entries(self, condition: str, **arguments: object) -> Document:
        sql = f"SELECT {STORED_BY}, {_ENTRY} FROM entries WHERE content NOT NULL AND {condition} {_PAGED}"
        rows = self._select(sql, **arguments)
        items = [self._shown(Stored(*entry)) | {"client": client} for client, *entry in rows[:PAGE]]
        return {"items": items, "more": len(rows) > PAGE}

    def _links(self, condition: str, **arguments: object) -> Document:
        """The newest few."""
        condition, names = self._unprotected(condition)
        found = f"SELECT n, count(*) OVER () AS total FROM entries WHERE {condition} ORDER BY n DESC"
        sql = f"SELECT total, {_ENTRY} FROM ({found} LIMIT {MOST_LINKS}) JOIN entries USING (n) ORDER BY predicate, n"
        rows = self._select(sql, **arguments, **names)
        links = [shown for row in rows if "node" in (shown := self._shown(Stored(*row[1:])))]
        return {"items": links, "total": rows[0][0] - len(rows) + len(links) if rows else 0}

    def _unprotected(self, condition: str) -> tuple[str, dict[str, str]]:
        """A protected link is left out altogether, since to list it under its far end would give its value away."""
        names = {f"name{at}": name for at, name in enumerate(self._protected)}
        lacks = (f"NOT instr(lower(subject || predicate || content), lower(:{name}))" for name in names)
        return " AND ".join([condition, *lacks]), names

    def _history(self, of_entries: str, **arguments: object) -> Document:
        """It includes repeated stores, since those show which other clients said the same."""
        condition = f"entry IN (SELECT n FROM entries WHERE {of_entries}) AND (stores OR NOT repeats)"
        return self._changes(f"SELECT * FROM changes WHERE {condition} {_NEWEST_FIRST} {_PAGED}", **arguments)

    def _changes(self, chosen: str, **arguments: object) -> Document:
        sql = f"""SELECT number, at, client, stores, repeats, {_ENTRY} FROM ({chosen}) CROSS JOIN entries ON n = entry
            WHERE content NOT NULL ORDER BY ({IS_NAMED_AS_TRACE}), number DESC, entry DESC"""
        rows = self._select(sql, **arguments)
        items = [
            {
                "change": number,
                "at": at,
                "client": client,
                "action": "deleted" if not stores else "stored again" if repeats else "stored",
                "canUndo": not repeats and self._can_undo(client, number),
                "entry": self._shown(Stored(*entry)),
            }
            for number, at, client, stores, repeats, *entry in rows[:PAGE]
        ]
        return {"items": items, "more": len(rows) > PAGE}

    def _can_undo(self, client: str | None, number: int) -> bool:
        return client is not None and self._records.begins.number <= number

    def _shown(self, entry: Stored, longest: int | None = LONGEST_TEXT) -> Document:
        """A value goes out as text, since a browser would round a long number."""
        fields = entry.document(self._protected)
        shown: Document = {"kind": entry.kind, "store": entry.store, "id": entry.id, "at": entry.created_at}
        texts: dict[str, str] = {name: fields[name] for name in ("subject", "predicate") if name in fields}
        if entry.kind != "triple":
            texts["type"] = fields.get("entry_type", fields.get("proof_type", ""))
        value = next((fields[name] for name in ("object", "data", "proof_data", "label") if name in fields), ...)
        if "protected" in fields or value is ...:
            shown["hidden"] = "protected" if "protected" in fields else "not shown by Cortex"
        elif entry.kind == "triple" and isinstance(value, dict):
            texts["node"] = value["node"]
        elif isinstance(value, str):
            texts["text"] = value
        else:
            texts["json"] = json.dumps(value, ensure_ascii=False, indent=None if longest else 2)
        if tags := fields.get("tags"):
            texts["tags"] = ", ".join(tags)
        cut = [name for name, text in texts.items() if longest and len(text) > longest]
        return shown | {name: text[:longest] for name, text in texts.items()} | {"cut": cut}
