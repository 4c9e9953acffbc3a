"""The settings in force. A reload replaces them here, so read them at each use."""

from dataclasses import dataclass
from pathlib import Path

from cortex_supervisor.settings.models import Settings


@dataclass(slots=True)
class Current:
    settings: Settings
    secrets_dir: Path
