"""The present contents as JSON Lines, and reading those, or Cortex's own listings, back in."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from json import dumps
from typing import Any

from cortex_supervisor.archive.changes import Change, of_memory, of_proof, of_triple
from cortex_supervisor.backup.json_items import BadInput, Item
from cortex_supervisor.backup.records import Keyed
from cortex_supervisor.backup.stored import JSON, NEVER_TOO_LARGE, Stored
from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.bodies import shapes
from cortex_supervisor.cortex.bodies.hazards import find_hazard
from cortex_supervisor.cortex.memories import snapshot_entry
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.numbers import I64_MAX
from cortex_supervisor.cortex.requests import body_for
from cortex_supervisor.cortex.routes import PROOF_TYPES, Kind, Store
from cortex_supervisor.cortex.triples import Triple, bare

VERSION = 1
LINE_START = b'{"version":%d,"kind":' % VERSION

_FIELDS = {
    "triple": ("subject", "predicate", "object"),
    "memory": ("entry_type", "data", "tags", "importance", "embedding"),
    "proof": ("proof_type", "proof_data", "metadata"),
    "checkpoint": ("label",),
}
_MEMORY_DEFAULTS: dict[str, object] = {"tags": [], "importance": 0.7, "embedding": None}
_ID = re.compile(r"[0-9a-f]{64}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DIGEST = re.compile(r"[0-9a-f]{64}|[0-9a-f]{16}")
_MICROSECONDS = re.compile(r"[0-9]{15,17}")
_METADATA = shapes.record(
    {
        "submitter": shapes.optional(shapes.text),
        "tags": shapes.list_of(shapes.text),
        "extra": shapes.map_of(shapes.anything),
    },
    submitter=None,
)
_PROOF = shapes.record(
    {"proof_type": shapes.text, "proof_data": shapes.anything, "metadata": shapes.optional(_METADATA)}, metadata=None
)
_CHECKPOINT = shapes.record({"label": shapes.optional(shapes.text)}, label=None)


def document_of(entry: Stored) -> dict[str, Any] | None:
    if (fields := entry.fields()) is None:
        return None
    created_at = datetime.fromtimestamp(entry.created_at, UTC).isoformat()
    document = {"version": VERSION, "kind": entry.kind, "id": entry.id, **fields, "created_at": created_at}
    if entry.store != Store.TRIPLES:
        document |= {"earlier_ids": entry.ids[1:], "checksum": _checksum(entry)}
    return document


def line_of(entry: Stored) -> str | None:
    if (document := document_of(entry)) is None:
        return None
    # Escaped where a character could act on a terminal, or pass for the end of a line.
    return line if (line := as_json(document)).isprintable() else dumps(document, separators=(",", ":"))


@contextmanager
def gathered(items: Iterable[Item]) -> Iterator[Keyed]:
    """Reads them all, so that a bad one raises BadInput before any is used."""
    with closing(sqlite3.connect("")) as sorter:
        sorter.execute("CREATE TABLE read (key, store, id, subject, predicate, content, created_at, earlier_ids)")
        sorter.executemany("INSERT INTO read VALUES (?, ?, ?, ?, ?, ?, ?, ?)", _rows(items))
        # Lines with one id are one entry, said twice. Those with none are twins.
        columns = "key, store, id, subject, predicate, content, min(created_at), earlier_ids"
        rows = sorter.execute(f"SELECT {columns} FROM read GROUP BY key, iif(id = '', rowid, id) ORDER BY key")
        yield ((row[0], Stored._make(row[1:])) for row in rows)


def _rows(items: Iterable[Item]) -> Iterator[tuple[object, ...]]:
    for item in items:
        try:
            entry = _checked(item.value)
        except bodies.InvalidBody as invalid:
            raise BadInput(f"{item.where}: {invalid.message.replace('The body', 'it', 1)}") from None
        except ValueError as error:
            raise BadInput(f"{item.where}: {error}") from None
        except RecursionError:
            raise BadInput(f"{item.where}: it {shapes.TOO_DEEP}") from None
        yield entry.key, *entry


def _checked(value: object) -> Stored:
    """A tool that a file has passed through may have rounded its numbers."""
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object")
    store, entry_id, subject, predicate, content, _, _ = _read(value)
    earlier = value.get("earlier_ids") or []
    if earlier and not (isinstance(earlier, list) and all(isinstance(it, str) and _ID.fullmatch(it) for it in earlier)):
        raise ValueError("earlier_ids must be a list of ids")
    entry = Stored(str(store), entry_id, subject or "", predicate, content or "", _date(value), ",".join(earlier))
    name, fitting = ("id", entry_id) if entry.kind == "triple" else ("checksum", _checksum(entry))
    if (given := value.get(name)) != fitting and isinstance(given, str) and _DIGEST.fullmatch(given):
        raise ValueError(
            f"it no longer fits its {name}. A tool may have changed its text, or a number as jq 1.6 does with "
            f'long ones and with 1.0. If you meant to change it, remove its "id"{" and checksum" * (name != "id")}'
        )
    return entry


def _checksum(entry: Stored) -> str:
    return entry.key[:16]


def _date(value: dict[str, Any]) -> float:
    """As an export or a listing of triples gives it, or in microseconds as a recall does. 0 if there is none."""
    if not (given := value.get("created_at")):
        return 0.0
    try:
        at = int(given) / 1e6 if _MICROSECONDS.fullmatch(str(given)) else datetime.fromisoformat(given).timestamp()
    except (TypeError, ValueError, OverflowError):
        raise ValueError("created_at must be a time such as 2026-05-01T14:30:00Z") from None
    return max(0.0, at)


def _read(value: dict[str, Any]) -> Change:
    if "kind" in value and (version := value.get("version", VERSION)) != VERSION:
        is_later = isinstance(version, int) and version > VERSION
        raise ValueError("a newer cortex-supervisor wrote it" if is_later else f"version must be the number {VERSION}")
    kind = value.get("kind") or next((kind for kind, names in _FIELDS.items() if names[0] in value), None)
    if not isinstance(kind, str) or kind not in _FIELDS:
        raise ValueError(
            'expected a triple ("subject", "predicate", "object"), a memory ("entry_type", "data"), a proof '
            '("proof_type", "proof_data") or a checkpoint ("label")' + (f", not the kind {kind!r:.40}" if kind else "")
        )
    fields = {name: value[name] for name in _FIELDS[kind] if name in value}
    if kind == "memory" and "data" in fields:  # Its place says what a value is, in the shortest form of a request.
        fields = {
            name: (_MEMORY_DEFAULTS | fields)[name] for name in _FIELDS[kind] if name in _MEMORY_DEFAULTS | fields
        }
    if kind == "triple" and "kind" not in value:
        fields = _with_bare_names(fields)
    if kind == "triple" and (triple := _if_plain(fields)):
        return of_triple(triple.id(), triple, 0, None)
    if (body := body_for(fields)) is None:
        raise ValueError("it is larger than the 1 MiB that Cortex takes")
    if kind == "triple":
        triple = bodies.parse_triple(JSON, body)
        return of_triple(triple.id(), triple, 0, None)
    entry_id = given if isinstance(given := value.get("id"), str) and _ID.fullmatch(given) else ""
    if kind == "memory":
        given = bodies.read(bodies.MEMORY, JSON, body)
        if hazard := find_hazard(given):
            raise ValueError(hazard)
        return of_memory(entry_id, snapshot_entry(given, 0), 0, None)
    if kind == "checkpoint":
        bodies.read(_CHECKPOINT, JSON, body)
    elif bodies.read(_PROOF, JSON, body)["proof_type"] not in PROOF_TYPES:
        raise ValueError(f"proof_type must be one of {', '.join(PROOF_TYPES)}")
    return of_proof(entry_id, Kind(kind), body.decode(), 0, None)


def _if_plain(fields: dict[str, Any]) -> Triple | None:
    """Most triples are ones that Cortex plainly takes as they are. Those need no trial as a request, which is slow."""
    subject, predicate, value = fields.get("subject"), fields.get("predicate"), fields.get("object")
    text = value
    if isinstance(value, dict) and len(value) == 1:
        text = value.get("node")
    elif isinstance(value, int) and abs(value) <= I64_MAX:
        text = ""
    if not (
        subject and predicate and isinstance(subject, str) and isinstance(predicate, str) and isinstance(text, str)
    ):
        return None
    # A surrogate, which Cortex refuses, is neither ASCII nor printable.
    is_plain = len(whole := subject + predicate + text) <= NEVER_TOO_LARGE and (whole.isascii() or whole.isprintable())
    return Triple(subject, predicate, fields["object"]) if is_plain else None


def _with_bare_names(fields: dict[str, Any]) -> dict[str, Any]:
    """Cortex lists every name in angle brackets, so a triple with both of its names in them is taken to be listed."""
    match fields:
        case {"subject": str(subject), "predicate": str(predicate)} if (
            bare(subject) != subject and bare(predicate) != predicate
        ):
            fields |= {"subject": bare(subject), "predicate": bare(predicate)}
            if isinstance(value := fields.get("object"), dict) and isinstance(value.get("node"), str):
                fields["object"] = {"node": bare(value["node"])}
    return fields
