"""Cortex's two secrets, kept where Mayros keeps them so that tokens stay valid whichever of us spawns it."""

import base64
import contextlib
import json
import secrets
from collections.abc import Mapping
from pathlib import Path

from cortex_supervisor.files import real, replacing
from cortex_supervisor.settings.layers import mayros_dir

FILE_NAME = "cortex-secrets.json"

_VARIABLES = {"jwtSecret": "AINGLE_JWT_SECRET", "adminPassword": "AINGLE_ADMIN_PASSWORD"}


def child_secrets(secrets_dir: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Each secret comes from the environment, else from the file, else it is made and saved."""
    values = {key: value for key, variable in _VARIABLES.items() if (value := environ.get(variable, "").strip())}
    if len(values) < len(_VARIABLES):
        stored = _read(secrets_dir / FILE_NAME)
        if "jwtSecret" not in stored:
            stored |= _read(mayros_dir() / FILE_NAME)
        values = _generate() | stored | values
        if values != stored:
            # Unsaved secrets cost only the tokens of this run, which is no reason to go without Cortex.
            with contextlib.suppress(OSError):
                secrets_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                with replacing(real(secrets_dir / FILE_NAME)) as draft:
                    draft.write_text(json.dumps(values, indent=2))
    return {variable: values[key] for key, variable in _VARIABLES.items()}


def _generate() -> dict[str, str]:
    return {"jwtSecret": base64.b64encode(secrets.token_bytes(48)).decode(), "adminPassword": secrets.token_urlsafe(15)}


def _read(file: Path) -> dict[str, str]:
    try:
        stored = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    if not isinstance(stored, dict):
        return {}
    return {
        key: value for key in _VARIABLES if isinstance(value := stored.get(key), str) and value and "\0" not in value
    }
