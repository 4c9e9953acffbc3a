"""The log: readable on a terminal and JSON elsewhere, with no secrets and no floods."""

import logging
import logging.handlers
import sys
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.policy.flood import FloodGate
from cortex_supervisor.settings.models import MIB, Log

KEPT_ENTRIES = 1000
SHORTEST_SECRET = 6  # Masking anything shorter would garble ordinary words.


class Logbook:
    """Sets up logging for the process, and keeps the latest entries for the `logs` command."""

    def __init__(self, settings: Log, file: Path | None) -> None:
        self.entries: deque[dict[str, Any]] = deque(maxlen=KEPT_ENTRIES)
        self.count = 0
        self._secrets: list[str] = []
        self._floods = FloodGate(time.monotonic)

        on_terminal = file is None and sys.stderr.isatty()
        as_text = settings.format == "text" or (settings.format == "auto" and on_terminal)
        common: list[Processor] = [
            structlog.stdlib.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            self._mask_entry,
        ]
        handler = _rotated(file) if file else logging.StreamHandler()
        handler.addFilter(self._admit_foreign)
        handler.setFormatter(
            structlog.stdlib.ProcessorFormatter(
                foreign_pre_chain=common,
                processor=structlog.dev.ConsoleRenderer(colors=on_terminal, repr_native_str=True, sort_keys=False)
                if as_text
                else structlog.processors.JSONRenderer(),
            )
        )
        logging.raiseExceptions = False  # A full disk or a closed pipe must not stop supervision.
        logging.basicConfig(handlers=[handler], force=True)
        structlog.configure(
            processors=[
                structlog.stdlib.filter_by_level,
                self._admit,
                *common,
                self._keep,
                structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
            ],
            logger_factory=structlog.stdlib.LoggerFactory(),
            wrapper_class=structlog.stdlib.BoundLogger,
        )
        self.set_level(settings)

    def set_level(self, settings: Log) -> None:
        logging.getLogger("cortex_supervisor").setLevel(settings.level.upper())

    def conceal(self, secrets: Iterable[str]) -> None:
        known = {*self._secrets, *(secret for secret in secrets if len(secret) >= SHORTEST_SECRET)}
        self._secrets = sorted(known, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def _admit(self, _logger: object, _method: str, entry: EventDict) -> EventDict:
        suppressed = self._floods.admit(entry["event"])
        if suppressed is None:
            raise structlog.DropEvent
        if suppressed:
            entry["suppressed"] = suppressed
        return entry

    def _admit_foreign(self, record: logging.LogRecord) -> bool:
        return isinstance(record.msg, dict) or self._floods.admit(record.name) is not None

    def _mask_entry(self, _logger: object, _method: str, entry: EventDict) -> EventDict:
        return {key: self.mask(value) if isinstance(value, str) else value for key, value in entry.items()}

    def _keep(self, _logger: object, _method: str, entry: EventDict) -> EventDict:
        self.count += 1
        self.entries.append({"n": self.count, **entry})
        return entry


def _rotated(file: Path) -> logging.Handler:
    try:
        return logging.handlers.RotatingFileHandler(file, maxBytes=5 * MIB, backupCount=2, encoding="utf-8")
    except OSError as error:
        raise ConfigurationError(f"cannot log to {file}: {error.strerror}. Name a file that can be written.") from error
