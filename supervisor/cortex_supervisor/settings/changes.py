"""What a reload changes, and when each change takes effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel

from cortex_supervisor.settings.keys import KEYS, is_under
from cortex_supervisor.settings.models import Settings

AT_DAEMON_START = (
    "cortex.host",
    "cortex.port",
    "cortex.dataDir",
    "supervisor.upstreamPort",
    "supervisor.sparePort",
    "supervisor.lanes",
    "supervisor.remote.host",
    "supervisor.remote.port",
    "supervisor.log.format",
)
AT_SPAWN = (
    "cortex.binaryPath",
    "cortex.p2p",
    "cortex.strictVersionCheck",
    "supervisor.extraArgs",
    "supervisor.env",
    "supervisor.memories",
)
_TLS = ("supervisor.remote.certFile", "supervisor.remote.keyFile")

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Reload:
    settings: Settings
    """The new values, except that keys in `need_daemon_restart` keep their old ones."""
    changed: list[str]
    """Every key whose value differs, those in the two lists below included."""
    need_daemon_restart: list[str]
    need_cortex_restart: list[str]


def apply_reload(old: Settings, new: Settings) -> Reload:
    changed = [name for name, key in KEYS.items() if key.value_in(old) != key.value_in(new)]
    held_back = [name for name in changed if is_under(name, AT_DAEMON_START)]
    if "supervisor.remote.host" in held_back and new.supervisor.remote.cert_file is None:
        held_back += [name for name in changed if name in _TLS]  # The old address must not go on in the clear.
    for name in held_back:
        new = _with_value(new, KEYS[name].attributes, KEYS[name].value_in(old))
    return Reload(new, changed, held_back, [name for name in changed if is_under(name, AT_SPAWN)])


def _with_value(model: Model, attributes: Sequence[str], value: object) -> Model:
    first, *rest = attributes
    return model.model_copy(update={first: _with_value(getattr(model, first), rest, value) if rest else value})
