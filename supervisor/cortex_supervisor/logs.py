"""The log: readable on a terminal and JSON elsewhere, with no secrets and no floods."""

import logging
import logging.handlers
import os
import queue
import stat
import sys
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.files import identity
from cortex_supervisor.policy.flood import FloodGate
from cortex_supervisor.settings.models import MIB, Log

KEPT_ENTRIES = 1000
SHORTEST_SECRET = 6  # Masking anything shorter would garble ordinary words.
BACKLOG_LINES = 1000
FLUSH_SECONDS = 1.0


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
        handler = _handler_for(file)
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
        logging.captureWarnings(True)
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


class _Stream(logging.Handler):
    """Writes to a descriptor. What Python's own buffer failed to write would turn our exit code into 120."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):
            data = f"{self.format(record)}\n".encode(errors="backslashreplace")
            while data:
                data = data[os.write(self._descriptor, data) :]


class _Writer(logging.handlers.QueueListener):
    def handle(self, record: logging.LogRecord) -> None:
        """Without the handler's lock, which an exit would wait for while the reader stalls."""
        self.handlers[0].emit(record)


class _Unhurried(logging.handlers.QueueHandler):
    """For a terminal, pipe or socket, whose reader may stop at any time. Lines past the backlog are dropped."""

    def __init__(self, stream: _Stream) -> None:
        self._backlog: queue.Queue[logging.LogRecord] = queue.Queue(BACKLOG_LINES)
        self._dropped = 0
        super().__init__(self._backlog)
        _Writer(self._backlog, stream).start()

    def flush(self) -> None:
        with self._backlog.all_tasks_done:
            self._backlog.all_tasks_done.wait_for(lambda: not self._backlog.unfinished_tasks, FLUSH_SECONDS)

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._backlog.full():
            self._dropped += 1
            return
        if self._dropped:
            notice = {"msg": f"{self._dropped} lines were dropped, as the log was not read", "levelname": "WARNING"}
            record.msg, self._dropped = f"{self.format(logging.makeLogRecord(notice))}\n{record.msg}", 0
        super().enqueue(record)


class _File(logging.handlers.RotatingFileHandler):
    """Begins anew if the file has been moved or deleted."""

    def emit(self, record: logging.LogRecord) -> None:
        if self.stream and identity(self.stream.fileno()) != identity(Path(self.baseFilename)):
            with suppress(OSError):
                earlier, self.stream = self.stream, self._open()
                earlier.close()
        super().emit(record)


def _handler_for(file: Path | None) -> logging.Handler:
    try:
        if file and (file.is_file() or not file.exists()):
            return _File(file, maxBytes=5 * MIB, backupCount=2, encoding="utf-8")
        # Opened for reading too, a named pipe does not wait for a reader.
        descriptor = os.open(file, os.O_RDWR | os.O_NOCTTY) if file else sys.stderr.fileno()
    except OSError as error:
        raise ConfigurationError(f"cannot log to {file}: {error.strerror}. Name a file that can be written.") from error
    return _Stream(descriptor) if stat.S_ISREG(os.fstat(descriptor).st_mode) else _Unhurried(_Stream(descriptor))
