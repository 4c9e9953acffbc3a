"""The daemon: wiring, signals, and what it tells systemd."""

import asyncio
import ctypes
import gc
import resource
import secrets
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog
import uvloop

from cortex_supervisor import __version__, sqlite, systemd
from cortex_supervisor.admin.control import Control
from cortex_supervisor.admin.preload import preload
from cortex_supervisor.admin.routes import Admin
from cortex_supervisor.archive.formats import FORMATS as ARCHIVE_FORMATS
from cortex_supervisor.errors import ConfigurationError, SupervisorError
from cortex_supervisor.journal.file import FORMATS as JOURNAL_FORMATS
from cortex_supervisor.layout import Layout
from cortex_supervisor.logs import Logbook
from cortex_supervisor.ownership.address import Address, Sockets
from cortex_supervisor.ownership.contact import Contact
from cortex_supervisor.ownership.handover import TRIAL_SECONDS, Bequest, Invocation, Successor, on_trial, remove_trials
from cortex_supervisor.ownership.lock import sole_supervisor
from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.proxy import remote
from cortex_supervisor.proxy.idempotency import Idempotency
from cortex_supervisor.proxy.proxy import Proxy
from cortex_supervisor.proxy.server import Server
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.settings.changes import Reload, apply_reload
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.load import Loaded, load
from cortex_supervisor.supervise.checks import Checks
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.supervise.supervisor import Supervisor
from cortex_supervisor.upstream.pool import authority
from cortex_supervisor.waiting import cancel

log = structlog.get_logger()

READY_SECONDS = 3.0
"""How long dependants are kept waiting for Cortex before they start without it."""
HANDOVER_SECONDS = 0.5
_OBJECTS_BEFORE_COLLECTION = 10_000  # At the default, every few requests in flight set off a collection.
_SWITCH_SECONDS = 0.001  # How long a thread that parses may keep the loop waiting at each turn.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MOST_DESCRIPTORS = 10240  # The most that macOS grants.


def run(
    config: Path | None,
    flags: Mapping[str, object],
    *,
    log_file: Path | None = None,
    on_ready: Callable[[str], None] | None = None,
    replaceable: bool = True,
) -> None:
    """Blocks until a clean stop, or becomes another version. Raises SupervisorError if it cannot start."""
    bequest = Bequest.receive()
    flags = {**bequest.flags, **flags}
    inherited = systemd.inherited_sockets()
    load_all = partial(load, config, to_serve=True)
    loaded = load_all(flags)
    layout = Layout(loaded.settings.cortex.data_dir)
    if bequest.trial:
        bequest.check(loaded.settings)
        with on_trial(layout, Layout(Path(bequest.trial))):
            uvloop.run(_trial(load_all({**flags, "cortex.dataDir": bequest.trial}), log_file))
        return

    async def main() -> Daemon:
        invocation = Invocation(config, flags, log_file) if replaceable else None
        handed_over = bequest.listening_sockets()
        daemon = Daemon(loaded, lambda: load_all(flags), logbook, inherited, handed_over, invocation)
        await daemon.run(on_ready)
        return daemon

    with sole_supervisor(layout, bequest.guard) as guard:
        remove_trials(layout)
        logbook = Logbook(loaded.settings.supervisor.log, log_file)
        preload(loaded.settings)
        daemon = uvloop.run(main())
        if daemon.successor:
            daemon.successor.take_over(guard, daemon.address)


async def _trial(loaded: Loaded, log_file: Path | None) -> None:
    """A start on a scratch data folder, up to where it would listen, spawn Cortex or do anything else outside it."""
    quiet = loaded.settings.supervisor.log.model_copy(update={"level": "error"})
    preload(loaded.settings)
    Daemon(loaded, lambda: loaded, Logbook(quiet, log_file), ())


def _make_empty_stores(layout: Layout) -> None:
    layout.create()
    for path, formats in ((layout.journal, JOURNAL_FORMATS), (layout.archive, ARCHIVE_FORMATS)):
        sqlite.open_file(path, formats, layout.set_aside)[0].close()


class Daemon:
    def __init__(
        self,
        loaded: Loaded,
        load_again: Callable[[], Loaded],
        logbook: Logbook,
        inherited: Sockets,
        handed_over: Mapping[str, Sockets] | None = None,
        invocation: Invocation | None = None,
    ) -> None:
        self.successor: Successor | None = None
        """Is to take over once `run` has returned."""
        self._invocation = invocation
        settings = loaded.settings
        self._current = current = Current(settings, loaded.secrets_dir)
        layout = Layout(settings.cortex.data_dir)
        self._load_again = load_again
        self._logbook = logbook
        self._token = secrets.token_urlsafe(32)
        self._stop_requested = asyncio.Event()
        self._reload_requested = asyncio.Event()
        self._reloading = asyncio.Lock()
        self._contact = Contact(layout, self._token)
        self._contact.describe(settings, loaded.fingerprint)
        logbook.conceal([self._token])
        self._take_note_of(loaded)

        self.address = Address(settings, inherited, handed_over)
        if self.address.port != settings.cortex.port:
            log.warning("the socket unit's port is used, not cortex.port; run `service install` again to change it")
        self._supervisor = supervisor = Supervisor(current, layout, self.address, logbook)
        self._checks = Checks(current, supervisor.incidents)
        self._report = report = Report(current, layout, self.address, supervisor, self._checks, loaded)
        self._notifier = systemd.Notifier(lambda: report.verdict().summary)
        traffic = Traffic()
        control = Control(supervisor, logbook, self._request_stop, self._reload, self._hand_over)
        proxy = Proxy(current, report, traffic)
        admin = Admin(report, traffic, control, self._token)
        self._monitor = admin.monitor
        self._memory_view = admin.memory
        remote_routes = partial(remote.own_routes, lambda: report.verdict().status, supervisor)
        idempotency = Idempotency(supervisor.journal, supervisor.view.watch, proxy)
        self._server = Server(current, proxy, idempotency, admin.answer, remote_routes, traffic)

    async def run(self, on_ready: Callable[[str], None] | None) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._request_stop)
        loop.add_signal_handler(signal.SIGHUP, self._reload_requested.set)
        gc.freeze()  # What start-up made lives for ever, so the collector need not keep looking at it.
        gc.set_threshold(_OBJECTS_BEFORE_COLLECTION)
        sys.setswitchinterval(_SWITCH_SECONDS)
        _give_large_blocks_back()

        async with self._supervisor.running() as tasks:
            tasks.create_task(self._accept(self.address.take_remote_port()))
            tasks.create_task(self._contact.keep(self._supervisor.folder.displacement))
            tasks.create_task(self._checks.run())
            tasks.create_task(self._supervisor.restorer.run())
            tasks.create_task(self._memory_view.run())
            tasks.create_task(self._supervisor.purge.run())
            tasks.create_task(self._supervisor.backups.run())
            tasks.create_task(self._supervisor.trace_expiry.run())
            tasks.create_task(self._supervisor.witness.run())
            tasks.create_task(self._supervisor.search.run())
            tasks.create_task(self._reload_on_signal())
            tasks.create_task(self._notifier.run())
            opening = tasks.create_task(self._supervisor.ownership.listen())
            stopping = tasks.create_task(self._stop_requested.wait())
            await asyncio.wait([opening, stopping], return_when=asyncio.FIRST_COMPLETED)
            await cancel(opening)
            if not stopping.done():
                supervising = tasks.create_task(self._supervisor.lifecycle.run())
                monitoring = tasks.create_task(self._monitor.run())
                announcing = tasks.create_task(self._announce(on_ready))
                await stopping
                await cancel(announcing)
                await self._stop(supervising, monitoring)
        if not self.successor:
            self.address.close()

    async def _announce(self, on_ready: Callable[[str], None] | None) -> None:
        await self._supervisor.lifecycle.settled(READY_SECONDS)
        self._report.ready = True
        self._notifier.ready()
        if on_ready:
            on_ready(self.address.url)

    async def _stop(self, supervising: "asyncio.Task[None]", monitoring: "asyncio.Task[None]") -> None:
        server = self._server
        if self.successor:
            log.info("handing over", to=self.successor.version)
        else:
            log.info("stopping")
            self._notifier.stopping(self._supervisor.lifecycle.longest_stop())
        if self.successor or self.address.inherited:
            await server.hand_over(HANDOVER_SECONDS)
        await self._supervisor.lifecycle.stop()
        await supervising
        await server.close(timeout=2.0)
        await monitoring
        await self._supervisor.witness.look()
        log.info("stopped", pending=self._supervisor.journal.pending)
        if self.successor:
            self._notifier.handing_over()

    def _request_stop(self) -> None:
        self.successor = None
        self._report.stopping = True
        self._stop_requested.set()

    async def _hand_over(self, python: str) -> dict[str, object]:
        """Returns once `python`'s installation has passed its trial. The stop that makes way for it follows."""
        if not self._invocation:
            raise SupervisorError("a demo cannot be replaced. End it with Ctrl-C, and start it again.")
        self._refuse_if_busy()
        try:
            successor = await Successor.after_trial(
                python, self._invocation, self._current.settings, _make_empty_stores
            )
        except SupervisorError as error:
            log.error("the daemon was not replaced", error=str(error))
            raise SupervisorError(self._logbook.mask(str(error))) from None
        self._refuse_if_busy()
        self.successor = successor
        self._report.ready = False
        self._stop_requested.set()
        longest = self._supervisor.lifecycle.longest_stop() + TRIAL_SECONDS
        return {"from": __version__, "to": successor.version, "withinSeconds": longest}

    def _refuse_if_busy(self) -> None:
        if self._stop_requested.is_set() or not self._report.ready:
            raise SupervisorError("the daemon is starting, stopping or being replaced already. See `status`.")
        if self._supervisor.view.phase is Phase.UPDATING:
            raise SupervisorError("Cortex is being updated. Try again when that is done.")
        if fault := self._supervisor.folder.displacement():
            raise SupervisorError(f"{fault}. Put it back, or stop the daemon and start it again.")

    async def _accept(self, remote_sockets: Sockets) -> None:
        while sockets := await self.address.bound.get():
            for listener in remote_sockets:
                self._server.listen_remotely(listener)
                log.info("listening for remote clients", address=authority(*listener.getsockname()[:2]))
            remote_sockets = ()
            for listener in sockets:
                self._server.listen(listener)
            log.info("listening", url=self.address.url, version=__version__)
            self._contact.publish(self.address.url)

    async def _reload(self) -> Reload:
        async with self._reloading:
            try:
                loaded = await asyncio.to_thread(self._load_again)
                await asyncio.to_thread(preload, loaded.settings)
                reload = apply_reload(self._current.settings, loaded.settings)
                self._server.gate = await asyncio.to_thread(remote.Gate, reload.settings.supervisor.remote)
            except ConfigurationError as error:
                log.error("the settings were not reloaded; the old ones stay", error=str(error))
                stay = "The old settings stay in force."
                if revoked := await asyncio.to_thread(self._server.gate.drop_revoked):
                    log.warning("tokens that are no longer in their files were revoked", clients=revoked)
                    stay += f" Tokens that are no longer in their files are revoked: {', '.join(revoked)}."
                raise SupervisorError(f"{error}\n{stay}") from error
            self._current.settings = settings = reload.settings
            self._contact.describe(settings, None if reload.need_daemon_restart else loaded.fingerprint)
            self._take_note_of(loaded)
            self._logbook.set_level(settings.supervisor.log)
            self._supervisor.breakers.configure(settings.cortex.resilience)
            self._checks.configure()
            self._supervisor.view.watch.notify()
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
        supervisor = loaded.settings.supervisor
        listeners = 2 if supervisor.remote.host else 1
        _allow_descriptors(2 * listeners * supervisor.limits.connections + 1024)
        for note in loaded.notes:
            log.warning("settings", note=note)


def _give_large_blocks_back() -> None:
    """Once glibc has seen a large block freed, it keeps later ones of up to 32 MiB for itself, unless it is told."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 512 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 2 * 1024**2)


def _allow_descriptors(wanted: int) -> None:
    """Each client connection may need one to Cortex too, and Cortex inherits the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = min(wanted, _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
