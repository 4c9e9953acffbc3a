"""The data folder, found quickly and whatever is wrong with other settings, so that `status` and `stop` work."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings import layers
from cortex_supervisor.settings.documents import Unusable, read_text
from cortex_supervisor.settings.layers import CONFIG_VARIABLE, DATA_DIR, DATA_DIR_VARIABLE, PREFIX, Layer
from cortex_supervisor.settings.mayros import MayrosConfig

_MAY_SET_IT = re.compile(r"^(?![ \t]*//).*(dataDir|\\u)", re.MULTILINE)


def data_dir(config: Path | None = None) -> Path:
    """The `cortex.dataDir` that `load` gives."""
    unset = object()
    for layer in _highest_first(layers.find_file(config, os.environ)):
        if isinstance(block := layer.values.get("cortex"), Unusable):
            raise ConfigurationError(f"{layer.origin}: cortex: {block.reason}")
        value = layers.lookup(layer.values, DATA_DIR, unset)
        if isinstance(value, str) and layers.is_path(value):
            return Path(value)
        if value is not unset:
            reason = value.reason if isinstance(value, Unusable) else "expected a path"
            raise ConfigurationError(f"{layer.origin}: cortex.dataDir: {reason}")
    return Path(layers.lookup(layers.default_layer().values, DATA_DIR))


def fingerprint(config: Path | None) -> str:
    """Changes when the settings file, our variables or Mayros's main file does. Empty if there are none of them."""
    file = layers.find_file(config, os.environ)
    ours = sorted(item for item in os.environ.items() if item[0].startswith(PREFIX) and item[0] != CONFIG_VARIABLE)
    sources = (file and (file, read_text(file)), ours, MayrosConfig(os.environ).text)
    return hashlib.sha256(ascii(sources).encode()).hexdigest() if any(sources) else ""


def _highest_first(file: Path | None) -> Iterator[Layer]:
    """Leaves a file unparsed if it does not mention the key, which saves time and gets past bad syntax."""
    if value := os.environ.get(DATA_DIR_VARIABLE):
        yield Layer(DATA_DIR_VARIABLE, layers.anchor_paths(layers.nest(DATA_DIR, value)))
    if file and _MAY_SET_IT.search(text := read_text(file)):
        yield layers.file_layer(file, text)
    mayros = MayrosConfig(os.environ)
    if mayros.may_set("dataDir"):
        yield from mayros.layers()
