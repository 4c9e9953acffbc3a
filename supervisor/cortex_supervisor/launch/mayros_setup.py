"""Turning `autoStart` off in Mayros's settings file. It is the one thing that we ever write there."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.errors import ConfigurationError, SupervisorError
from cortex_supervisor.files import if_supported, real, replacing, stamped
from cortex_supervisor.launch.json5_edit import with_value
from cortex_supervisor.settings.documents import parse, read_text
from cortex_supervisor.settings.mayros import SIDECAR_PLUGIN

KEYS = ("plugins", "entries", SIDECAR_PLUGIN, "config", "cortex", "autoStart")
SETTING = ".".join(KEYS)

_BOM = "\ufeff"


class Change(NamedTuple):
    file: Path
    old: str
    new: str
    line: int
    written: str
    """Only this may be shown, since the rest of its line may hold a token."""


def plan(file: Path) -> Change:
    """Keys beside an `$include` win over what it brings in, so the main file is the only one that has to change."""
    wanted = block = parse(read_text(file), file, last_key_wins=True)
    for depth, key in enumerate(KEYS):
        if not isinstance(block, dict):
            place = ".".join(KEYS[:depth]) or "the top level"
            raise ConfigurationError(f"{file}: {place} is not an object. Make it one, and run this again.")
        if key == KEYS[-1]:
            block[key] = False
        block = block.setdefault(key, {})
    old = file.read_bytes().decode()
    try:
        edited = with_value(old, KEYS, False)
        new = "".join(edited)
        if not _same(parse(new.removeprefix(_BOM), file, last_key_wins=True), wanted):
            raise ValueError("the edit would change more than that setting")
    except (ValueError, ConfigurationError) as error:
        raise SupervisorError(f"cannot edit {file}: {error}. Set {SETTING} to false there by hand.") from None
    return Change(file, old, new, len((edited.before + edited.written).splitlines()), edited.written.strip())


def carry_out(change: Change) -> Path:
    """Returns the copy of the old file. A link stays, and the file behind it changes."""
    file = real(change.file)
    try:
        if file.read_bytes().decode(errors="replace") != change.old:
            raise SupervisorError(f"{file} has been changed meanwhile, so it is left alone. Run this again.")
        file.open("r+b").close()  # Replacing it would get round a mode that forbids writing.
        copy = stamped(file.parent, f"{file.name}.before-setup")
        for path, text in ((copy, change.old), (file, change.new)):
            _write_like(file, path, text)
    except OSError as error:
        raise SupervisorError(
            f"cannot change {file}: {error.strerror}. Run this as a user who may write that file and its folder, "
            f"or set {SETTING} to false there by hand."
        ) from None
    return copy


def _write_like(model: Path, path: Path, text: str) -> None:
    status = model.stat()
    with replacing(path) as draft:
        draft.write_bytes(text.encode())
        if (draft.stat().st_uid, draft.stat().st_gid) != (status.st_uid, status.st_gid):
            os.chown(draft, status.st_uid, status.st_gid)
        with if_supported():
            shutil.copymode(model, draft)


def _same(one: object, other: object) -> bool:
    """As JSON, where NaN equals itself and false is not 0."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
