"""The settings as a flat list of dotted keys, derived from the models."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from cortex_supervisor.settings.layers import PREFIX
from cortex_supervisor.settings.models import Settings


@dataclass(frozen=True)
class Key:
    path: tuple[str, ...]
    """As files spell it."""
    attributes: tuple[str, ...]
    """As Python spells it."""
    field: FieldInfo

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def variable(self) -> str:
        return PREFIX + "__".join(self.attributes).upper()

    def value_in(self, settings: Settings) -> Any:
        return reduce(getattr, self.attributes, settings)


def keys_of(model: type[BaseModel], path: tuple[str, ...] = (), attributes: tuple[str, ...] = ()) -> Iterator[Key]:
    for attribute, field in model.model_fields.items():
        key = Key((*path, field.alias or attribute), (*attributes, attribute), field)
        if isinstance(field.default, BaseModel):
            yield from keys_of(type(field.default), key.path, key.attributes)
        else:
            yield key


KEYS = {key.name: key for key in keys_of(Settings)}
SECTIONS = {".".join(key.path[:depth]) for key in KEYS.values() for depth in range(1, len(key.path))}


def is_under(name: str, prefixes: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


def nearest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `word` is probably a misspelling of."""
    by_letters = {_letters(candidate): candidate for candidate in candidates}
    close = difflib.get_close_matches(_letters(word), by_letters, n=1, cutoff=0.7)
    return by_letters[close[0]] if close else None


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word)).lower()
