"""Mayros's own `cortex` blocks, read from its configuration file by its rules. Only `setup mayros` writes it.

Includes and variables are resolved only along the keys that are asked for, so a fault elsewhere costs nothing.
"""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.documents import Unusable, parse, read_text
from cortex_supervisor.settings.layers import PATH_KEYS, Layer, Values, absolute, if_encodable, is_path, merge, nest

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 19090
SIDECAR_PLUGIN = "memory-semantic"
"""The plugin whose block Mayros spawns Cortex from."""

_TRACES_PLUGIN = "semantic-observability"
_NAMESPACE_KEY, _NAMESPACE = "agentNamespace", re.compile(r"[a-zA-Z][a-zA-Z0-9_-]*")
_INCLUDE = "$include"
_MAX_INCLUDE_DEPTH = 10
_PLUGINS = ("plugins", "entries")
_REFERENCE = re.compile(r"\$(?P<escaped>\$?)\{(?P<name>[A-Z_][A-Z0-9_]*)\}")
_TOKEN_REFERENCE = re.compile(r"\$(?P<escaped>)\{(?P<name>[^}]+)\}")


class _Part(NamedTuple):
    """One file's contribution to a value."""

    value: Any
    files: tuple[Path, ...]
    """The chain of includes that led here, ending with the file that holds the value."""


class Namespaces(NamedTuple):
    """Those that Mayros's settings name."""

    every: frozenset[str] = frozenset()
    of_traces: str | None = None


@dataclass(frozen=True)
class PluginBlocks:
    file: Path | None
    """None when Mayros has no configuration file."""
    blocks: dict[str, Values]
    """By plugin id, for every plugin with an entry that is not disabled. No `cortex` block gives an empty one."""
    notes: list[str]
    """What could not be read. A value that names an unset variable is left out of its block."""
    disabled: list[str]
    """A plugin with no entry may still be on by default."""


def plugin_blocks(environ: Mapping[str, str] = os.environ) -> PluginBlocks:
    config = MayrosConfig(environ)
    blocks: dict[str, Values] = {}
    for plugin in config.plugins():
        usable = []
        for keys, value, file in config.cortex_values(plugin):
            if isinstance(value, Unusable):
                config.note(f"{file}: cortex.{'.'.join(keys)} of {plugin}: {value.reason}")
            else:
                usable.append(nest(keys, value))
        blocks[plugin] = merge(usable)
    return PluginBlocks(config.file, blocks, config.notes, config.plugins(enabled=False))


class MayrosConfig:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.notes: list[str] = []
        self._environ = _read_dotenv(Path(".env")) | dict(environ)
        self._environ = _read_dotenv(self._state_dir() / ".env") | self._environ
        self.file = self._find_file()

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def may_set(self, key: str) -> bool:
        """False only if no block can have this key. It needs no parsing, which is slow for JSON5."""
        return any(word in self.text for word in (key, _INCLUDE, "\\u"))

    def plugins(self, *, enabled: bool = True) -> list[str]:
        return [
            plugin
            for plugin, entry in self._children(self._find(_PLUGINS)).items()
            if (_combine(self._children(entry).get("enabled", [])) is not False) == enabled
        ]

    def namespaces(self) -> Namespaces:
        """Each plugin has a setting of its own. Mayros refuses a name of any other form."""
        named: dict[str, str] = {}
        for plugin in self.plugins() if self.may_set(_NAMESPACE_KEY) else ():
            value = _combine(self._find((*_PLUGINS, plugin, "config", _NAMESPACE_KEY)))
            with suppress(KeyError):
                if isinstance(value, str) and _NAMESPACE.fullmatch(name := self._substitute(value, _REFERENCE)):
                    named[plugin] = name
        return Namespaces(frozenset(named.values()), named.get(_TRACES_PLUGIN))

    def layers(self) -> list[Layer]:
        """The sidecar's block, one layer for each value, because includes can spread it over several files."""
        return [
            Layer(str(file), nest(("cortex", *keys), value)) for keys, value, file in self.cortex_values(SIDECAR_PLUGIN)
        ]

    def cortex_values(self, plugin: str) -> Iterator[tuple[tuple[str, ...], object, Path]]:
        """Each value in a plugin's block, with its keys and its file."""
        for keys, parts in self._leaves(self._find((*_PLUGINS, plugin, "config", "cortex")), ()):
            value, file = _combine(parts), parts[-1].files[-1]
            if value is None:
                continue
            if not keys:
                self.note(f"{file}: the cortex block of {plugin} is not an object, so it has no effect")
                continue
            try:
                yield keys, self._resolve(keys, value, file), file
            except KeyError as unset:
                reason = f"needs the variable {unset.args[0]}, which is unset or empty"
                yield keys, Unusable(f"{reason}; set it in {self._state_dir() / '.env'}"), file

    def _resolve(self, keys: tuple[str, ...], value: object, file: Path) -> object:
        if isinstance(value, list):
            return [self._substitute(item, _REFERENCE) if isinstance(item, str) else item for item in value]
        if not isinstance(value, str):
            return value
        text = self._substitute(value, _REFERENCE)
        if keys == ("authToken",):
            return self._substitute(text, _TOKEN_REFERENCE)
        if ("cortex", *keys) in PATH_KEYS and is_path(text):
            path = self._path(text, file.parent)
            if (bare := re.match(r"\$(\w+)", text)) and not os.path.lexists(path):
                return Unusable(f"Mayros does not expand {bare[0]}; write ${{{bare[1]}}}")
            return if_encodable(path)
        return text

    def _substitute(self, text: str, reference: re.Pattern[str]) -> str:
        return reference.sub(lambda found: found[0][1:] if found["escaped"] else self._variables[found["name"]], text)

    @cached_property
    def _variables(self) -> dict[str, str]:
        """The variables that have a value. The file's `env` fills in for the others."""
        declared = self._children(self._find(("env", "vars"))) | self._children(self._find(("env",)))
        values = [*((name, _combine(parts)) for name, parts in declared.items()), *self._environ.items()]
        return {name: value for name, value in values if isinstance(value, str) and value}

    # Where things are

    def _setting(self, name: str) -> str:
        return self._environ.get(name, "").strip()

    def _path(self, text: str, base: Path = Path()) -> Path:
        """An absolute path, where ~ is Mayros's idea of home."""
        if text.partition("/")[0] == "~":
            text = (self._setting("MAYROS_HOME") or "~") + text[1:]
        return absolute(text, base)

    def _state_dir(self) -> Path:
        return self._path(self._setting("MAYROS_STATE_DIR") or "~/.mayros")

    def _find_file(self) -> Path | None:
        if named := self._setting("MAYROS_CONFIG_PATH"):
            return self._path(named)
        candidates = (self._state_dir() / "mayros.json", self._path("~/.mayros/mayros.json"))
        return next((file for file in candidates if os.path.lexists(file)), None)

    # The tree, across includes

    @cached_property
    def text(self) -> str:
        try:
            return read_text(self.file) if self.file else ""
        except ConfigurationError as error:
            self._skip(error)
            return ""

    @cached_property
    def _root(self) -> list[_Part]:
        if self.file is None:
            return []
        try:
            return self._expand(_Part(parse(self.text, self.file, last_key_wins=True), (self.file,)))
        except ConfigurationError as error:
            self._skip(error)
            return []

    def _skip(self, error: ConfigurationError) -> None:
        self.note(f"{error} (Mayros's settings from there are not used)")

    def _find(self, keys: Sequence[str]) -> list[_Part]:
        parts = self._root
        for key in keys:
            parts = self._children(parts, only=key).get(key, [])
        return parts

    def _children(self, parts: list[_Part], only: str | None = None) -> dict[str, list[_Part]]:
        children: dict[str, list[_Part]] = {}
        for part in parts:
            if not isinstance(part.value, dict):
                children.clear()
                continue
            for key, value in part.value.items():
                if only in (None, key):
                    children.setdefault(key, []).extend(self._expand(_Part(value, part.files)))
        return children

    def _leaves(self, parts: list[_Part], keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[_Part]]]:
        # The block is two levels deep, so anything deeper is a wrong value, not more keys.
        if parts and isinstance(parts[-1].value, dict) and len(keys) < 2:
            for key, child in self._children(parts).items():
                yield from self._leaves(child, (*keys, key))
        elif parts:
            yield keys, parts

    def _expand(self, part: _Part) -> list[_Part]:
        """What `part` includes, then its own keys, which therefore win."""
        if not isinstance(part.value, dict) or _INCLUDE not in part.value:
            return [part]
        own = dict(part.value)
        names = own.pop(_INCLUDE)
        parts = []
        for name in names if isinstance(names, list) else [names]:
            try:
                parts += self._expand(_include(name, part.files))
            except ConfigurationError as error:
                self._skip(error)
        return [*parts, _Part(own, part.files)] if own else parts


def _include(name: object, files: tuple[Path, ...]) -> _Part:
    if not isinstance(name, str) or not is_path(name):
        raise ConfigurationError(f"{files[-1]}: {_INCLUDE}: expected a path or a list of paths")
    file, top = absolute(name, files[-1].parent), files[0].parent
    if not Path(os.path.realpath(file)).is_relative_to(os.path.realpath(top)):
        raise ConfigurationError(f"{file}: cannot be included, because it is outside {top}")
    if file in files:
        raise ConfigurationError(f"{file}: includes itself, by way of {files[-1]}")
    if len(files) > _MAX_INCLUDE_DEPTH:
        raise ConfigurationError(f"{file}: is more than {_MAX_INCLUDE_DEPTH} includes deep")
    return _Part(parse(read_text(file), file, last_key_wins=True), (*files, file))


def _combine(parts: list[_Part]) -> object:
    """The last value, except that lists are joined."""
    result: object = None
    for value, _ in parts:
        result = result + value if isinstance(result, list) and isinstance(value, list) else value
    return result


def _read_dotenv(file: Path) -> dict[str, str]:
    """A file that cannot be read sets nothing: the working directory's may well be another program's."""
    try:
        text = read_text(file) if file.is_file() else ""
    except (ConfigurationError, OSError):
        return {}
    if not text:
        return {}
    from dotenv.parser import parse_stream  # Unlike dotenv_values, it logs nothing about lines that it skips.

    return {line.key: line.value for line in parse_stream(io.StringIO(text)) if line.key and line.value is not None}
