"""The recent history of crashes, restarts, recoveries and updates. It outlives the daemon."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import structlog

from cortex_supervisor.client import Incident
from cortex_supervisor.files import read_record, write_record

log = structlog.get_logger()

KEPT = 50


class Incidents:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.recent: deque[Incident] = deque(maxlen=KEPT)
        stored = (read_record(path) or {}).get("incidents")
        for incident in stored if isinstance(stored, list) else ():
            match incident:
                case {"at": float(at) | int(at), "kind": str(kind), "message": str(message)}:
                    self.recent.append({"at": at, "kind": kind, "message": message})

    def record(self, kind: str, message: str, *, bad: bool = False) -> None:
        (log.warning if bad else log.info)(kind, message=message)
        self.recent.append({"at": time.time(), "kind": kind, "message": message})
        with suppress(OSError):  # A full disk is reported by the journal, and must not hold up a restart.
            write_record(self._path, {"incidents": list(self.recent)}, durable=False)
