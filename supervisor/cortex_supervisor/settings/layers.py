"""Layers of raw values, before validation. Client commands import this, so it stays clear of pydantic."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.documents import Unusable, parse

PREFIX = "CORTEX_SUPERVISOR_"
CONFIG_VARIABLE = f"{PREFIX}CONFIG"
DATA_DIR = ("cortex", "dataDir")
PATH_KEYS = (DATA_DIR, ("cortex", "binaryPath"))
DATA_DIR_VARIABLE = f"{PREFIX}CORTEX__DATA_DIR"
PATH_VARIABLES = (DATA_DIR_VARIABLE, f"{PREFIX}CORTEX__BINARY_PATH")
VARIABLE = re.compile(r"\$\{(\w+)\}|(?<![^/])\$([A-Za-z_]\w*)", re.ASCII)
"""Without braces, it counts only at the start of a name."""
_OUR_PATH_KEYS = (
    ("supervisor", "backup", "folder"),
    ("supervisor", "remote", "certFile"),
    ("supervisor", "remote", "keyFile"),
    ("supervisor", "remote", "clients", "tokenFile"),
)
_WITH_COMMANDS = (("supervisor", "checks"), ("supervisor", "notify"))

Values = dict[str, Any]


@dataclass(frozen=True)
class Layer:
    origin: str
    """A file's path, a variable's name, "flag" or "default"."""
    values: Values


@dataclass(frozen=True)
class Unexpanded(Unusable):
    """A path that needs a variable which this process lacks."""

    literal: str


def mayros_dir() -> Path:
    """The home of the binary, the data and the secrets. Mayros's path variables do not move it."""
    return Path.home() / ".mayros"


def default_layer() -> Layer:
    return Layer("default", nest(DATA_DIR, str(mayros_dir() / "cortex-data")))


def find_file(config: Path | None, environ: Mapping[str, str]) -> Path | None:
    """Our settings file. One that was asked for by name must exist."""
    named = config or environ.get(CONFIG_VARIABLE)
    if not named:
        default = mayros_dir() / "cortex-supervisor.json5"
        return default if os.path.lexists(default) else None
    file = absolute(str(named))
    if not os.path.lexists(file):
        raise ConfigurationError(f"{file}: no such file; it was named by {'--config' if config else CONFIG_VARIABLE}")
    return file


def file_layer(file: Path, text: str) -> Layer:
    values = parse(text, file)
    if not isinstance(values, dict):
        raise ConfigurationError(f"{file}: expected an object such as {{ cortex: {{ port: 19090 }} }}")
    values.pop("$schema", None)
    return Layer(str(file), anchor_paths(values, file.parent))


def anchor_paths(values: Values, base: Path = Path()) -> Values:
    """Makes the paths in `values` absolute, in place. Whatever is no path is left for validation to refuse."""
    for *section, key in (*PATH_KEYS, *_OUR_PATH_KEYS):
        for block in _blocks_at(values, section):
            if isinstance(value := block.get(key), str | Path) and is_path(str(value)):
                block[key] = setting_path(str(value), base)
    for listed in _WITH_COMMANDS:
        for block in _blocks_at(values, listed):
            match block:
                case {"command": [str(program), *arguments]} if "/" in program and is_path(program):
                    block["command"] = [setting_path(program, base), *arguments]
    return values


def _blocks_at(values: Values, section: Sequence[str]) -> list[Values]:
    """The object there, or each one in the list there."""
    found = lookup(values, section)
    return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, dict)]


def path_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Those that name the data folder or the binary, with values that mean the same from any folder."""
    named = {name: setting_path(environ[name]) for name in PATH_VARIABLES if is_path(environ.get(name, ""))}
    return {name: path if isinstance(path, str) else environ[name] for name, path in named.items()}


def setting_path(text: str, base: Path = Path()) -> str | Unusable:
    """Absolute, with ~ and variables expanded, unless there is something at the path as it is written."""
    if os.path.lexists(literal := absolute(text, base)):
        return str(literal)
    for found in VARIABLE.finditer(text):
        if not os.environ.get(name := found[1] or found[2]):
            reason = f"needs the variable {name}, which is unset or empty; set it, or write the path out"
            return Unexpanded(reason, str(literal))
    if os.path.expanduser(text).startswith("~"):  # noqa: PTH111
        return Unusable(f"{text.partition('/')[0]} is no user's home; write ~/ for your own")
    return if_encodable(absolute(VARIABLE.sub(lambda found: os.environ[found[1] or found[2]], text), base))


def if_encodable(path: Path) -> str | Unusable:
    try:
        os.fsencode(path)
    except UnicodeEncodeError as error:
        return Unusable(f"cannot be a file's name in this locale ({error.encoding}); set LC_ALL=C.UTF-8")
    return str(path)


def is_path(text: str) -> bool:
    """Control characters come from unescaped backslashes, as in "C:\\new", and are never meant."""
    return bool(text.strip()) and not re.search(r"[\0-\x1f\ud800-\udc7f\udd00-\udfff]", text)


def absolute(path: str, base: Path = Path()) -> Path:
    # Path.expanduser raises on an unknown user, and Path.resolve would follow links that an update has to keep.
    return Path(os.path.abspath(base / os.path.expanduser(path)))  # noqa: PTH100, PTH111


def nest(keys: Sequence[str], value: object) -> Values:
    return {keys[0]: nest(keys[1:], value) if len(keys) > 1 else value}


def lookup(values: object, keys: Sequence[str | int], default: object = None) -> Any:
    for key in keys:
        if not isinstance(values, dict) or key not in values:
            return default
        values = values[key]
    return values


def merge(trees: Iterable[Values]) -> Values:
    """Later values win. Objects merge key by key, and lists are replaced whole."""
    result: Values = {}
    for tree in trees:
        for key, value in tree.items():
            both_objects = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merge([result[key], value]) if both_objects else value
    return result


def origin_of(layers: Sequence[Layer], keys: Sequence[str | int]) -> str:
    unset = object()
    return next((one.origin for one in reversed(layers) if lookup(one.values, keys, unset) is not unset), "default")
