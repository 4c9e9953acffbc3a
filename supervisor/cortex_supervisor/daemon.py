"""The daemon: wiring, signals, and what it tells systemd."""

import asyncio
import gc
import resource
import secrets
import signal
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import structlog
import uvloop

from cortex_supervisor import __version__, systemd
from cortex_supervisor.admin.control import Control
from cortex_supervisor.admin.preload import preload
from cortex_supervisor.admin.routes import Admin
from cortex_supervisor.errors import ConfigurationError, SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.logs import Logbook
from cortex_supervisor.ownership.address import Address
from cortex_supervisor.ownership.contact import Contact
from cortex_supervisor.ownership.lock import sole_supervisor
from cortex_supervisor.proxy.proxy import Proxy
from cortex_supervisor.proxy.server import Server
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.settings.changes import Reload, apply_reload
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.load import Loaded, load
from cortex_supervisor.supervise.checks import Checks
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.supervise.supervisor import Supervisor
from cortex_supervisor.waiting import cancel

log = structlog.get_logger()

READY_SECONDS = 3.0
"""How long dependants are kept waiting for Cortex before they start without it."""
HANDOVER_SECONDS = 0.5
_OBJECTS_BEFORE_COLLECTION = 10_000  # At the default, every few requests in flight set off a collection.
_SWITCH_SECONDS = 0.001  # How long a thread that parses may keep the loop waiting at each turn.
_MOST_DESCRIPTORS = 10240  # The most that macOS grants.


def run(
    config: Path | None,
    flags: Mapping[str, object],
    *,
    log_file: Path | None = None,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Blocks until a clean stop. Raises SupervisorError if it cannot start."""
    inherited = systemd.inherited_sockets()
    loaded = load(config, flags)
    layout = Layout(loaded.settings.cortex.data_dir)

    async def main() -> None:
        await Daemon(loaded, lambda: load(config, flags), logbook, inherited).run(on_ready)

    with sole_supervisor(layout):
        logbook = Logbook(loaded.settings.supervisor.log, log_file)
        preload()
        uvloop.run(main())


class Daemon:
    def __init__(
        self, loaded: Loaded, load_again: Callable[[], Loaded], logbook: Logbook, inherited: Sequence[socket.socket]
    ) -> None:
        settings = loaded.settings
        self._current = current = Current(settings, loaded.secrets_dir)
        layout = Layout(settings.cortex.data_dir)
        self._load_again = load_again
        self._logbook = logbook
        self._activated = bool(inherited)
        self._token = secrets.token_urlsafe(32)
        self._stop_requested = asyncio.Event()
        self._reload_requested = asyncio.Event()
        self._reloading = asyncio.Lock()
        self._contact = Contact(layout, self._token)
        self._contact.describe(settings, loaded.fingerprint)
        logbook.conceal([self._token])
        self._take_note_of(loaded)

        self._address = Address(settings, inherited)
        if self._address.port != settings.cortex.port:
            log.warning("the socket unit's port is used, not cortex.port; run `service install` again to change it")
        self._supervisor = supervisor = Supervisor(current, layout, self._address, logbook)
        self._checks = Checks(settings.supervisor.checks, supervisor.incidents)
        self._report = report = Report(current, layout, self._address, supervisor, self._checks)
        self._notifier = systemd.Notifier(lambda: report.verdict().summary)
        traffic = Traffic()
        control = Control(supervisor, logbook, self._request_stop, self._reload)
        proxy = Proxy(current, report, traffic)
        self._server = Server(current, proxy, Admin(report, traffic, control, self._token).answer, traffic)

    async def run(self, on_ready: Callable[[str], None] | None) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._request_stop)
        loop.add_signal_handler(signal.SIGHUP, self._reload_requested.set)
        gc.freeze()  # What start-up made lives for ever, so the collector need not keep looking at it.
        gc.set_threshold(_OBJECTS_BEFORE_COLLECTION)
        sys.setswitchinterval(_SWITCH_SECONDS)

        async with self._supervisor.running() as tasks:
            tasks.create_task(self._accept())
            tasks.create_task(self._contact.keep(self._supervisor.journal.database.displacement))
            tasks.create_task(self._checks.run())
            tasks.create_task(self._reload_on_signal())
            tasks.create_task(self._notifier.run())
            opening = tasks.create_task(self._supervisor.ownership.listen())
            stopping = tasks.create_task(self._stop_requested.wait())
            await asyncio.wait([opening, stopping], return_when=asyncio.FIRST_COMPLETED)
            await cancel(opening)
            if not stopping.done():
                supervising = tasks.create_task(self._supervisor.lifecycle.run())
                announcing = tasks.create_task(self._announce(on_ready))
                await stopping
                await cancel(announcing)
                await self._stop(supervising)

    async def _announce(self, on_ready: Callable[[str], None] | None) -> None:
        await self._supervisor.lifecycle.settled(READY_SECONDS)
        self._report.ready = True
        self._notifier.ready()
        if on_ready:
            on_ready(self._address.url)

    async def _stop(self, supervising: "asyncio.Task[None]") -> None:
        server = self._server
        log.info("stopping")
        self._notifier.stopping(self._supervisor.lifecycle.longest_stop())
        if self._activated:
            await server.hand_over(HANDOVER_SECONDS)
        await self._supervisor.lifecycle.stop()
        await supervising
        await server.close(timeout=2.0)
        log.info("stopped", pending=self._supervisor.journal.pending)

    def _request_stop(self) -> None:
        self._report.stopping = True
        self._stop_requested.set()

    async def _accept(self) -> None:
        while sockets := await self._address.bound.get():
            for listener in sockets:
                self._server.listen(listener)
            log.info("listening", url=self._address.url, version=__version__)
            self._contact.publish(self._address.url)

    async def _reload(self) -> Reload:
        async with self._reloading:
            try:
                loaded = await asyncio.to_thread(self._load_again)
            except ConfigurationError as error:
                log.error("the settings were not reloaded; the old ones stay", error=str(error))
                raise SupervisorError(f"{error}\nThe old settings stay in force.") from error
            reload = apply_reload(self._current.settings, loaded.settings)
            self._current.settings = settings = reload.settings
            self._contact.describe(settings, None if reload.need_daemon_restart else loaded.fingerprint)
            self._take_note_of(loaded)
            self._logbook.set_level(settings.supervisor.log)
            self._supervisor.breakers.configure(settings.cortex.resilience)
            self._checks.configure(settings.supervisor.checks)
        log.info("settings reloaded", changed=reload.changed)
        for keys, what in ((reload.need_daemon_restart, "the supervisor"), (reload.need_cortex_restart, "Cortex")):
            if keys:
                log.warning(f"some settings take effect only when {what} is restarted", keys=keys)
        return reload

    async def _reload_on_signal(self) -> None:
        while True:
            await self._reload_requested.wait()
            self._reload_requested.clear()
            with suppress(SupervisorError):
                await self._reload()

    def _take_note_of(self, loaded: Loaded) -> None:
        self._logbook.conceal(loaded.secrets())
        _allow_descriptors(2 * loaded.settings.supervisor.limits.connections + 1024)
        for note in loaded.notes:
            log.warning("settings", note=note)


def _allow_descriptors(wanted: int) -> None:
    """Each client connection may need one to Cortex too, and Cortex inherits the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = min(wanted, _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
