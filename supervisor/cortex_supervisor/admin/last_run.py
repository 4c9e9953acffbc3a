"""What one daemon leaves for the next: whether it was stopped, and the trouble that had not ended."""

import os
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt, ValidationError

from cortex_supervisor.files import read_record, write_record


class Exposed(BaseModel):
    """What is at risk in an attached Cortex."""

    writes: NonNegativeInt = 0
    remedy: str = ""


class Account(BaseModel):
    """What one target of notifications knows, and is yet to hear."""

    told: list[str] = []
    """As in `policy.alarm`. The messages that say so may still be `waiting`."""
    untold: list[tuple[str, str]] = []
    waiting: list[str] = []


class Run(BaseModel):
    stopped: bool = False
    told: list[str] = []
    """What 0.2.0 had told all its targets. It is only read."""
    accounts: dict[str, Account] = {}
    """By a digest of the target, which is a secret."""
    outage_began: NonNegativeFloat | None = None
    outage_counts: dict[str, NonNegativeInt] = {}
    outage_causes: list[str] = []
    outage_slowest: NonNegativeFloat = 0.0
    exposed: Exposed = Exposed()


class LastRun:
    """The file's time of change is when its daemon was last seen."""

    def __init__(self, path: Path) -> None:
        self.found: Run | None = None
        self.seen_at = time.time()
        self._path = path
        self._written: Run | None = None
        with suppress(OSError, ValidationError):
            # A power cut can leave the file empty, and its time still tells when that was.
            self.found, self.seen_at = Run(), path.stat().st_mtime
            self.found = Run.model_validate(read_record(path))

    def keep(self, run: Run) -> None:
        written, self._written = self._written, None
        with suppress(OSError):  # A full disk is reported by the journal.
            if run == written:
                os.utime(self._path)
            else:
                write_record(self._path, run.model_dump(), durable=run.stopped)
            self._written = run
