"""`daemon.json`, by which commands find the daemon."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

import structlog

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.files import identity, read_record, real, write_record
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.load import shown
from cortex_supervisor.settings.models import Settings

log = structlog.get_logger()

LOOK_SECONDS = 1.0


class Contact:
    """The file is kept open, so that `presence` can still read it if it is moved or deleted."""

    def __init__(self, layout: Layout, token: str) -> None:
        self._path = layout.contact
        self._record: dict[str, object] = {
            "pid": os.getpid(),
            "token": token,
            "dataDir": str(real(layout.data)),
            "folder": list(identity(layout.data) or ()),
        }
        self._descriptor: int | None = None

    def publish(self, url: str) -> None:
        self._record["url"] = url
        try:
            self._write()
        except OSError as error:
            log.error("cannot write the contact file, so commands will not find us", error=error.strerror)

    def describe(self, settings: Settings, fingerprint: str | None) -> None:
        """`fingerprint` is that of the sources which give exactly these settings."""
        self._record |= {"settings": shown(settings), "fingerprint": fingerprint}
        if self._is_in_place():
            with suppress(OSError):
                self._write()

    async def keep(self, is_displaced: Callable[[], object]) -> None:
        """Keeps the file true until cancelled, and then removes it. A folder that has replaced ours is left alone."""
        try:
            while True:
                await asyncio.sleep(LOOK_SECONDS)
                with suppress(OSError, ConfigurationError):
                    if "url" in self._record and read_record(self._path) != self._record and not is_displaced():
                        self._write()
        finally:
            self._withdraw()

    def _write(self) -> None:
        write_record(self._path, self._record, durable=False)
        earlier, self._descriptor = self._descriptor, os.open(self._path, os.O_RDONLY)
        if earlier is not None:
            os.close(earlier)

    def _is_in_place(self) -> bool:
        return self._descriptor is not None and identity(self._path) == identity(self._descriptor)

    def _withdraw(self) -> None:
        if self._is_in_place():
            with suppress(OSError):
                self._path.unlink()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
