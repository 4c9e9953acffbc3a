"""The settings in force: defaults, Mayros's block, our file, variables and flags, lowest first."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from pydantic import ValidationError

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.documents import Unusable, read_text
from cortex_supervisor.settings.faults import explain, unknown_key
from cortex_supervisor.settings.hosts import is_loopback
from cortex_supervisor.settings.keys import KEYS, SECTIONS, is_under
from cortex_supervisor.settings.layers import (
    VARIABLE,
    Layer,
    Unexpanded,
    anchor_paths,
    default_layer,
    file_layer,
    find_file,
    lookup,
    mayros_dir,
    nest,
    origin_of,
)
from cortex_supervisor.settings.locate import fingerprint
from cortex_supervisor.settings.mayros import MayrosConfig
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.settings.variables import variable_layers

_MASK = "**********"
_SECRET_FLAG = r"--[\w-]*(?:secret|token|seed|password|api-key)"
SECRET_NAME = r"secret|token|seed|pass|key|credential|auth"
_PORTS = ("cortex.port", "supervisor.upstreamPort", "supervisor.sparePort")
_ONLY_TO_SERVE = ("remote", "checks", "notify")
_NO_EFFECT = {
    "cortex.requireAuth": "it tells Mayros to insist on authToken",
    "cortex.dag": "it tells Mayros whether to use the DAG routes",
}
_MAYROS_ALONE = _NO_EFFECT | {"cortex.autoStart": "there it tells Mayros whether to spawn a Cortex of its own"}


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    file: Path | None
    """Our settings file, if there is one."""
    origins: dict[str, str]
    """For each dotted key: "default", a file's path, a variable's name or "flag"."""
    notes: list[str]
    """Warnings, each complete in itself."""
    secrets_dir: Path
    """Where Mayros keeps Cortex's secrets, given these settings."""
    fingerprint: str | None = None
    """That of their sources, unless flags are among them."""

    def rows(self) -> list[tuple[str, object, str]]:
        """Each key, its value as JSON with secrets masked, and its origin."""
        return [(name, value, self.origins[name]) for name, value in shown(self.settings).items()]

    def secrets(self) -> list[str]:
        """The values that must never be logged."""
        return secrets_in(self.settings)


def secrets_in(settings: Settings) -> list[str]:
    cortex, supervisor = settings.cortex, settings.supervisor
    named = (value for name, value in supervisor.env.items() if re.search(SECRET_NAME, name, re.IGNORECASE))
    tokens = (client.token for client in supervisor.remote.clients)
    values = [secret.get_secret_value() for secret in (cortex.auth_token, cortex.p2p.seed, *named, *tokens) if secret]
    values += [value for flag, value in itertools.pairwise(supervisor.extra_args) if re.fullmatch(_SECRET_FLAG, flag)]
    return [*values, *(value.removeprefix("Bearer ") for value in values)]


def load(
    config: Path | None = None, flags: Mapping[str, object] = MappingProxyType({}), *, to_serve: bool = False
) -> Loaded:
    """Raises ConfigurationError with one line for each fault. `flags` has dotted keys, such as "cortex.port".

    A variable that only a daemon uses must be set `to_serve`. Otherwise its lack leaves a note.
    """
    sources = None if flags else fingerprint(config)
    file = find_file(config, os.environ)
    ours = [
        *([file_layer(file, read_text(file))] if file else []),
        *variable_layers(os.environ),
        *(Layer("flag", anchor_paths(nest(name.split("."), value))) for name, value in flags.items()),
    ]
    notes = [] if to_serve else [note for layer in ours for note in _excuse_variables(layer)]
    # Each of ours must be right on its own. A fault in Mayros's block matters only if nothing overrides it.
    _refuse([fault for layer in ours for fault in _faults([layer])])
    mayros = MayrosConfig(os.environ)
    layers = [default_layer(), *_usable_layers(mayros), *ours]
    _refuse(_faults(layers))

    settings = Settings.layered([layer.values for layer in layers])
    origins = {name: origin_of(layers, key.path) for name, key in KEYS.items()}
    _refuse([*_port_clashes(settings, origins), *_remote_faults(settings, origins)])
    for number, client in enumerate(settings.supervisor.remote.clients):
        if client.lack:
            fault = f"{origins['supervisor.remote.clients']}: supervisor.remote.clients[{number}]: {client.lack.reason}"
            if client.token_file:
                fault += f". So {client.name} is not admitted"
            elif to_serve:
                raise ConfigurationError(fault)
            notes.append(fault)
    secrets_dir = mayros_dir() if origins["cortex.dataDir"] == "default" else settings.cortex.data_dir
    return Loaded(
        settings,
        file,
        origins,
        [*mayros.notes, *notes, *_warnings(settings, origins), *_inherited_p2p(settings, origins, ours)],
        secrets_dir,
        sources,
    )


def shown(settings: Settings) -> dict[str, object]:
    """Each key's value as JSON, with secrets masked."""
    values = settings.model_dump(mode="json", by_alias=True)
    return {name: _masked(lookup(values, key.path)) for name, key in KEYS.items()}


def _refuse(faults: list[str]) -> None:
    if faults:
        raise ConfigurationError("\n".join(faults))


def _faults(layers: Sequence[Layer]) -> list[str]:
    faults = []
    try:
        Settings.layered([layer.values for layer in layers])
    except ValidationError as invalid:
        errors = invalid.errors()
        for error in errors:
            place = error["loc"]
            if any(other["loc"][:-1] == place for other in errors) and error["type"] == "too_short":
                continue  # A list looks empty once its bad items are left out.
            keys = list(itertools.takewhile(lambda part: isinstance(part, str) and part != "[key]", place))
            faults.append(f"{origin_of(layers, keys)}: {explain(error)}")
    return faults


def _excuse_variables(layer: Layer) -> list[str]:
    """Puts each path that only a daemon uses, and that lacks its variable, back as it was written. Returns notes."""
    notes = []

    def excused(value: object, name: str) -> object:
        match value:
            case Unexpanded():
                notes.append(f"{layer.origin}: {name}: {value.reason}")
                return value.literal
            case dict():
                return {key: excused(item, f"{name}.{key}") for key, item in value.items()}
            case list():
                return [excused(item, f"{name}[{number}]") for number, item in enumerate(value)]
        return value

    if isinstance(block := layer.values.get("supervisor"), dict):
        block |= {key: excused(block[key], f"supervisor.{key}") for key in _ONLY_TO_SERVE if key in block}
    return notes


def _usable_layers(mayros: MayrosConfig) -> Iterator[Layer]:
    """Mayros's values, less those that have no effect here. Each of those leaves a note."""
    for layer in mayros.layers():
        path, value = _only_value(layer)
        name = ".".join(path)
        if reasons := [why for key, why in _MAYROS_ALONE.items() if is_under(name, [key])]:
            mayros.note(f"{layer.origin}: {name} has no effect on the supervisor: {reasons[0]}")
        elif name not in SECTIONS and not is_under(name, KEYS):
            known = 2 if ".".join(path[:2]) in SECTIONS else 1
            mayros.note(f"{layer.origin}: {name} has no effect: {unknown_key(path[: known + 1])}")
        elif name == "cortex.authToken" and isinstance(value, Unusable):
            # A service rarely has the shell's variables, and Cortex serves our requests without a token.
            mayros.note(f"{layer.origin}: {name} has no effect: it {value.reason}")
        else:
            yield layer


def _only_value(layer: Layer) -> tuple[list[str], object]:
    path: list[str] = []
    value: object = layer.values
    while isinstance(value, dict) and len(value) == 1:
        [(key, value)] = value.items()
        path.append(key)
    return path, value


def _port_clashes(settings: Settings, origins: Mapping[str, str]) -> Iterator[str]:
    ports = (*_PORTS, "supervisor.remote.port") if settings.supervisor.remote.host else _PORTS
    for one, other in itertools.combinations(ports, 2):
        if (port := KEYS[one].value_in(settings)) == KEYS[other].value_in(settings):
            yield f"{one} ({origins[one]}) and {other} ({origins[other]}) are both {port}; expected different ports"


def _remote_faults(settings: Settings, origins: Mapping[str, str]) -> Iterator[str]:
    for given, needed in (("clients", "host"), ("keyFile", "certFile")):
        given, needed = f"supervisor.remote.{given}", f"supervisor.remote.{needed}"
        if KEYS[given].value_in(settings) and not KEYS[needed].value_in(settings):
            yield f"{origins[given]}: {needed}: is missing, and {given} needs it"


def _warnings(settings: Settings, origins: Mapping[str, str]) -> Iterator[str]:
    for name, key in KEYS.items():
        for unused, why in _NO_EFFECT.items():
            if is_under(name, [unused]) and key.value_in(settings) != key.field.default:
                yield f"{origins[name]}: {name} has no effect on the supervisor: {why}"
    if not is_loopback(host := settings.cortex.host):
        yield (
            f"{origins['cortex.host']}: cortex.host is {host}, beyond loopback. Cortex has no authentication, "
            "so whoever can reach that address can read and change all its data"
        )
    if (variable := VARIABLE.search(str(data := settings.cortex.data_dir))) and data.exists():
        yield (
            f"{origins['cortex.dataDir']}: cortex.dataDir: {variable[0]} is not expanded, because {data} exists. "
            "Stop the daemon and move that folder if you meant the variable"
        )
    p2p = settings.cortex.p2p
    if p2p.enabled and p2p.mdns:
        yield (
            f"{origins['cortex.p2p.mdns']}: cortex.p2p.mdns does nothing in Cortex's published builds; "
            "list the peers in cortex.p2p.manualPeers"
        )
    if "--cluster" in settings.supervisor.extra_args:
        yield (
            f"{origins['supervisor.extraArgs']}: supervisor.extraArgs: with --cluster, Cortex does not replicate "
            "batches, events or proofs, and doubles its memories at each restart. The archive repairs nothing there"
        )
    for argument in settings.supervisor.extra_args:
        if argument.startswith("--") and "=" in argument:
            yield (
                f"{origins['supervisor.extraArgs']}: supervisor.extraArgs: Cortex ignores "
                f"{argument.partition('=')[0]}=VALUE; give the flag and its value as two items"
            )


def _inherited_p2p(settings: Settings, origins: Mapping[str, str], ours: Sequence[Layer]) -> Iterator[str]:
    own = {layer.origin for layer in ours}
    if settings.cortex.p2p.enabled and origins["cortex.p2p.enabled"] not in own and origins["cortex.dataDir"] in own:
        yield (
            f"{origins['cortex.p2p.enabled']}: cortex.p2p.enabled also applies to {settings.cortex.data_dir}, which "
            "then syncs with the same peers. Set it to true or false beside that cortex.dataDir"
        )


def _masked(value: object) -> object:
    """Also hides the secrets that plain strings tend to carry: in a URL, or after a flag that names one."""
    match value:
        case dict():
            return {key: _masked(item) for key, item in value.items()}
        case list():
            return [
                _MASK if isinstance(before, str) and re.fullmatch(_SECRET_FLAG, before) else _masked(item)
                for before, item in itertools.pairwise([None, *value])
            ]
        case str():
            value = re.sub(r"(?<=://)[^/\s]+(?=@)", _MASK, value)
            return re.sub(rf"(://[^?\s]+\?|{_SECRET_FLAG}=|(?i:authorization: *)).+", rf"\1{_MASK}", value)
        case _:
            return value
