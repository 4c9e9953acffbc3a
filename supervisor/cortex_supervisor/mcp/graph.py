"""Entities, observations and relations as triples, in the form that docs/mcp.md describes. No I/O.

An entity exists while it has a type. That triple is stored last and deleted last, so a call that is cut off never
leaves what its repeat would take for finished.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cortex_supervisor.cortex.messages import BODY_LIMIT, as_json
from cortex_supervisor.cortex.triples import Triple, Value
from cortex_supervisor.errors import SupervisorError

_TYPE, _OBSERVATION, _RELATION = "mcp:type", "mcp:observation/", "mcp:relation/"
_NUMBERED = re.compile(f"{_OBSERVATION}[0-9]{{1,18}}")
_ADDED_LATER = 1_000_000
"""The observations that an entity is created with are numbered from 1, and those added later from above this."""
_LARGEST_TRIPLE = BODY_LIMIT - 1024
"""Bytes. The rest is for the request around it."""


class TooLarge(SupervisorError):
    pass


class Row(NamedTuple):
    """A triple that is stored."""

    subject: str
    predicate: str
    object: Value
    age: tuple[float, int] = (0, 0)
    """Sorts the oldest first."""
    is_ours: bool = True
    """Whether this client was the last to store it."""

    @property
    def triple(self) -> Triple:
        return Triple(self.subject, self.predicate, self.object)


class Relation(NamedTuple):
    source: str
    target: str
    type: str

    @classmethod
    def read(cls, given: dict[str, str]) -> "Relation":
        return cls(given["from"], given["to"], given["relationType"])

    def document(self) -> dict[str, str]:
        return {"from": self.source, "to": self.target, "relationType": self.type}


class Names:
    """The subjects of one graph."""

    def __init__(self, graph: str | None) -> None:
        self.prefix = f"mcp:v1/{_escaped(graph or 'default').replace('%', '%25').replace('/', '%2F')}/"

    def subject(self, name: str) -> str:
        return self.prefix + _escaped(name)

    def name(self, subject: str) -> str:
        return _unescaped(subject.removeprefix(self.prefix))


class Graph:
    """What some triples say, and the triples to store for what is added to that. It ignores any of another form.

    Clients that add at once can give an entity two types, or one observation two numbers. The first counts.
    """

    def __init__(self, names: Names, rows: Iterable[Row]) -> None:
        self.to_store: list[Triple] = []
        self.types: dict[str, list[Row]] = {}
        self.relations: dict[Relation, Row] = {}
        self._names = names
        self._observations: dict[str, dict[str, list[Row]]] = {}
        self._last_number: dict[str, int] = {}
        numbered = []
        for row in sorted(rows, key=lambda row: row.age):
            if not row.subject.startswith(names.prefix):
                continue
            name = names.name(row.subject)
            match row.object:
                case str() if row.predicate == _TYPE:
                    self.types.setdefault(name, []).append(row)
                case str(text) if _NUMBERED.fullmatch(row.predicate):
                    numbered.append((_number_of(row), name, text, row))
                case {"node": node} if row.predicate.startswith(_RELATION) and node.startswith(names.prefix):
                    kind = _unescaped(row.predicate.removeprefix(_RELATION))
                    self.relations[Relation(name, names.name(node), kind)] = row
        for number, name, text, row in sorted(numbered, key=lambda each: each[0]):
            self._observations.setdefault(name, {}).setdefault(text, []).append(row)
            self._last_number[name] = number

    def entity(self, name: str) -> dict[str, object]:
        return {"name": name, "entityType": self.types[name][0].object, "observations": self.observations(name)}

    def observations(self, name: str) -> list[str]:
        return list(self._observations.get(name, ()))

    def rows_of(self, name: str, observations: Iterable[str]) -> list[Row]:
        return [row for text in observations for row in self._observations.get(name, {}).get(text, ())]

    def add_entity(self, name: str, kind: str, observations: Iterable[str]) -> None:
        """An entity that exists keeps its type."""
        self.add_observations(name, observations)
        if name not in self.types:
            self.types[name] = [self._add(name, _TYPE, kind)]

    def drop_leftovers(self, name: str) -> list[Row]:
        """For a name with no type: what one client added to an earlier entity while another was deleting it.

        Observations with low numbers stay, since they may belong to a create that is still under way.
        """
        held, leftovers = self._observations.get(name, {}), list[Row]()
        for text, rows in list(held.items()):
            leftovers += [row for row in rows if _number_of(row) > _ADDED_LATER]
            if _number_of(rows[0]) > _ADDED_LATER:
                del held[text]
        numbers = (_number_of(row) for row in self.rows_of(name, held))
        self._last_number[name] = max((each for each in numbers if each <= _ADDED_LATER), default=0)
        return leftovers

    def add_observations(self, name: str, texts: Iterable[str]) -> list[str]:
        """Returns those that are new."""
        held = self._observations.setdefault(name, {})
        added = [text for text in dict.fromkeys(texts) if text not in held]
        last = max(self._last_number.get(name, 0), _ADDED_LATER if name in self.types else 0)
        for number, text in enumerate(added, last + 1):
            self._last_number[name] = number
            held[text] = [self._add(name, f"{_OBSERVATION}{number}", text)]
        return added

    def add_relation(self, relation: Relation) -> bool:
        """Says whether it is new."""
        if is_new := relation not in self.relations:
            node = {"node": self._names.subject(relation.target)}
            self.relations[relation] = self._add(relation.source, _RELATION + _escaped(relation.type), node)
        return is_new

    def claim_entity(self, name: str, observations: Iterable[str]) -> None:
        self.claim([self.types[name][0], *self.rows_of(name, observations)])

    def claim(self, rows: Iterable[Row]) -> None:
        """Stores another client's triples again, so that they stay if that client's writes are undone."""
        self.to_store += [row.triple for row in rows if not row.is_ours]

    def _add(self, name: str, predicate: str, value: Value) -> Row:
        row = Row(self._names.subject(name), predicate, value)
        if len(as_json(row.triple).encode()) > _LARGEST_TRIPLE:
            raise TooLarge(
                f"{name[:60]!r} and one of its texts are together larger than the 1 MiB that Cortex takes. "
                "Shorten the name, or split the text"
            )
        self.to_store.append(row.triple)
        return row


def whole_characters(text: str) -> str:
    """With U+FFFD for each half of a surrogate pair, which is no character, so that Cortex cannot store it."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _number_of(observation: Row) -> int:
    return int(observation.predicate.removeprefix(_OBSERVATION))


def _escaped(text: str) -> str:
    """So that no name can pass for a protected one such as `:secret:`, or for a trace."""
    return text.replace(":", "~:")


def _unescaped(text: str) -> str:
    return text.replace("~:", ":")
