"""Starting and stopping one Cortex at a time."""

import asyncio
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from cortex_supervisor.archive.keeper import Keeper
from cortex_supervisor.cortex import binary, sled
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.secrets import child_secrets
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import set_aside
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.layout import Layout
from cortex_supervisor.logs import Logbook
from cortex_supervisor.ownership.orphan import record_child
from cortex_supervisor.ownership.ownership import UPSTREAM_HOST
from cortex_supervisor.policy.liveness import Liveness, Sign
from cortex_supervisor.policy.restart import StartLimit
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.child import Child, Exit
from cortex_supervisor.supervise.health import Prober
from cortex_supervisor.supervise.phases import Event, Phases
from cortex_supervisor.supervise.snapshot_guard import SnapshotGuard
from cortex_supervisor.update.binaries import Binaries
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.contents import read_memory_stats
from cortex_supervisor.upstream.enclosure import Enclosure, Refused, needs_network, random_address
from cortex_supervisor.upstream.lanes import usable_lanes
from cortex_supervisor.upstream.pool import UNREADABLE_PROOFS, ErrorAnswer, Pool
from cortex_supervisor.waiting import in_thread

log = structlog.get_logger()

SHORTEST_FLUSH_TIMEOUT = 5.0


class StartFailed(SupervisorError):
    """The message continues a sentence that begins with "Cortex"."""

    def __init__(self, what: str, output: Sequence[str] = ()) -> None:
        super().__init__(what)
        self.output = list(output)


class Unfit(SupervisorError):
    """This binary must not be run, so trying again is of no use."""


class Runner:
    def __init__(
        self,
        current: Current,
        layout: Layout,
        phases: Phases,
        journal: Journal,
        keeper: Keeper,
        incidents: Incidents,
        logbook: Logbook,
    ) -> None:
        self.child: Child | None = None
        self.pool: Pool | None = None
        self.prober: Prober | None = None
        self.version: binary.Version | None = None
        self.serving_since: float | None = None
        self.liveness = Liveness()
        self.binaries = Binaries(layout)
        self.lanes = usable_lanes(current.settings.supervisor.lanes)
        self.open_because: str | None = None
        """Why other accounts can reach the latest Cortex, if they can."""
        self._enclosure: Enclosure | Refused | None = None
        self._current = current
        self._layout = layout
        self._phases = phases
        self._journal = journal
        self._keeper = keeper
        self._incidents = incidents
        self._logbook = logbook
        self._start_limit = StartLimit()
        self._proofs_are_unreadable = False

    async def check_binary(self, path: Path) -> binary.Version | None:
        """Raises Unfit."""
        try:
            version = await in_thread(self.binaries.version, path)
        except SupervisorError as error:
            raise Unfit(str(error)) from error
        if version and version < binary.MINIMUM and self._current.settings.cortex.strict_version_check:
            raise Unfit(f"version {version} is older than {binary.MINIMUM}, and cortex.strictVersionCheck is on")
        return version

    async def start(self, path: Path, *, mend: bool = True) -> Pool:
        """Spawns a child and verifies it. It gets no traffic until `serve`. Raises StartFailed or Unfit.

        Without `mend`, data that it cannot load is taken to be the fault of the binary.
        """
        version = await self.check_binary(path)
        if version is None or version != self.version:
            _warn_about(version, path)
        self.version = version
        archive, layout = self._keeper.archive, self._layout
        is_cluster = "--cluster" in self._current.settings.supervisor.extra_args
        amendment = None if is_cluster else await self._keeper.before_spawn()
        guard = SnapshotGuard(layout, amendment, all_archived=archive.is_filled(Store.MEMORIES))
        mendable = {store for store in Store if mend and not is_cluster and archive.is_filled(store)}
        try:
            if self._proofs_are_unreadable and mend and layout.proofs.exists():
                await self._set_aside(layout.proofs, "read")
            self._proofs_are_unreadable = False
            report = await in_thread(guard.prepare)
            while True:
                if report:
                    self._incidents.record("snapshot", report, bad=True)
                report, (child, pool) = None, self._spawn(path, layout.database)
                try:
                    await self._until_healthy(child)
                except StartFailed as failure:
                    if not (mendable and sled.blames_a_store(failure.output) and await self._mend(path, mendable)):
                        raise
                    continue
                if Store.PROOFS in mendable and sled.blames_proofs(child.output):
                    if not await self._mend(path, mendable, proofs_only=True):
                        mendable.discard(Store.PROOFS)
                elif await self._has_its_memories(guard, child, pool):
                    return pool
                elif mend:
                    await self.reap(kill_after=0)  # On SIGTERM it would overwrite the file.
                    report = await in_thread(guard.try_another)
                else:
                    raise StartFailed("did not load its memories", child.output)
        except OSError as error:
            raise StartFailed(f"could not be started: {error}") from error

    async def attach(self, host: str, port: int) -> None:
        pool, prober = self._connect(host, port)
        self.open_because = "the supervisor did not start it"
        self.liveness.observe((await prober.scan()).sign, requests_succeeded=True)
        self.version = None
        with suppress(Failure, KeyError, TypeError):
            self.version = binary.Version.parse((await pool.ask("GET", "stats")).fields()["server"]["version"])
            _warn_about(self.version, "attached")

    def serve(self) -> None:
        assert self.pool
        self.serving_since = self.serving_since or time.monotonic()
        self._journal.try_now()
        self._phases.fire(Event.SERVE, pool=self.pool)

    async def stop(self, order: Event) -> None:
        """The one stop sequence."""
        journal, pool = self._journal, None
        try:
            pool = await self.quiesce(order, insist=False)
        except Failure as failure:
            log.warning("Cortex does not answer, so it is stopped without a flush", error=str(failure))
        is_whole = journal.triples.is_verified and journal.proofs.has_delivered(journal.file.next_seq)
        is_saved = pool is not None and not journal.triples.flush_error
        ended = await self.reap()
        if order is Event.EXIT:
            await self._keeper.after_last_stop(clean=is_whole and is_saved and ended is not None and ended.code == 0)

    async def quiesce(self, order: Event, *, insist: bool) -> Pool | None:
        """Holds new requests, lets the rest finish, drains the queue and has Cortex save it all.

        Returns the pool if Cortex was there for it. With `insist`, even one that fails its probes is asked,
        and a flush that it refuses raises ErrorAnswer.
        """
        phases, pool = self._phases, self._phases.pool
        phases.fire(order)
        if pool is None or (self.liveness.is_silent and not insist):
            return None
        deadline = time.monotonic() + self._current.settings.supervisor.stop.drain_ms / 1000

        def is_quiet() -> bool:
            return pool.closed.is_set() or not pool.attempts_under_way

        await phases.watch.until(is_quiet, deadline - time.monotonic())
        await self._flush(pool, insist)
        phases.fire(Event.DRAIN)
        try:
            await self._journal.drain(pool, deadline - time.monotonic())
        finally:
            phases.fire(Event.DRAINED)
        await phases.watch.until(is_quiet, max(1.0, deadline - time.monotonic()))
        await self._flush(pool, insist)
        return pool

    async def reap(self, kill_after: float | None = None) -> Exit | None:
        """Closes our connections and ends the child, if there is one. An attached Cortex gets no signal."""
        if self.pool:
            self.pool.close()
            self._proofs_are_unreadable |= self.pool.fault == UNREADABLE_PROOFS
        ended = None
        if self.child:
            patience = self._current.settings.supervisor.stop.kill_ms / 1000
            ended = await self.child.end(patience if kill_after is None else kill_after)
            with suppress(OSError):
                self._layout.child_record.unlink()
        self.child = self.pool = self.prober = self.serving_since = None
        return ended

    def close(self) -> None:
        """After the last `reap`."""
        if isinstance(self._enclosure, Enclosure):
            self._enclosure.close()
        self._enclosure = None

    async def _flush(self, pool: Pool, insist: bool) -> None:
        if not pool.owned:
            return
        timeout = max(SHORTEST_FLUSH_TIMEOUT, self._current.settings.cortex.resilience.timeout_ms / 1000)
        try:
            await self._journal.triples.flush(pool, timeout)
        except ErrorAnswer as refusal:
            if insist:
                raise
            self._journal.triples.flush_error = str(refusal)
            log.warning("Cortex refuses to flush; its writes stay in the journal", error=str(refusal))

    async def _mend(self, path: Path, mendable: set[Store], *, proofs_only: bool = False) -> bool:
        """Cortex blames its files. It is believed only if the same binary starts without them."""
        await self.reap(kill_after=0)
        layout = self._layout
        if not await self._starts_on_trial(path, with_proofs=False):
            return False
        if not await self._starts_on_trial(path, with_proofs=True):
            store, damaged = Store.PROOFS, layout.proofs
        elif proofs_only:
            return False
        else:
            store, damaged = Store.TRIPLES, layout.database
        if store not in mendable:
            return False
        mendable.remove(store)
        await self._set_aside(damaged, "open")
        return True

    async def _set_aside(self, damaged: Path, verb: str) -> None:
        kept = await in_thread(set_aside, damaged, self._layout.set_aside)
        message = f"Cortex could not {verb} {damaged.name}, so it is rebuilt from the archive. It is kept in {kept}."
        self._incidents.record("repair", f"{message} Whatever the archive never had is only there.", bad=True)
        if damaged == self._layout.proofs:
            self._journal.proofs.at_risk = 0  # So that all that is put back counts as a repair.

    async def _starts_on_trial(self, path: Path, *, with_proofs: bool) -> bool:
        """In a folder that is empty, or has only a copy of the proofs. Raises StartFailed if that shows nothing."""
        folder, proofs = self._layout.trial_data, self._layout.proofs
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            if with_proofs and proofs.exists():
                await in_thread(shutil.copytree if proofs.is_dir() else shutil.copy, proofs, folder / proofs.name)
            child, _ = self._spawn(path, folder / self._layout.database.name)
            await self._until_healthy(child)
            return not sled.blames_proofs(child.output)
        except StartFailed as failure:
            if not sled.blames_a_store(failure.output):
                raise
            return False
        finally:
            await self.reap(kill_after=0)
            shutil.rmtree(folder, ignore_errors=True)

    def _spawn(self, path: Path, database: Path) -> tuple[Child, Pool]:
        settings = self._current.for_child()
        secrets = child_secrets(self._current.secrets_dir, os.environ)
        self._logbook.conceal(secrets.values())
        enclosure = self._enclose()
        address = random_address() if self._current.hides_cortex else (UPSTREAM_HOST, settings.supervisor.upstream_port)
        command = [str(path), *binary.arguments(settings, database, address)]
        environment = binary.environment(settings, secrets, os.environ)
        self.child = child = Child(command, environment, self._logbook.mask, enclosure.entrance if enclosure else ())
        record_child(self._layout, child.pid, *address)
        pool, _ = self._connect(*address, lanes=self.lanes, owned=True, enclosure=enclosure)
        child.exited.add_done_callback(lambda ended: pool.close(f"it {ended.result().description}"))
        return child, pool

    def _enclose(self) -> Enclosure | None:
        current = self._current
        self.open_because = (
            needs_network(current.settings) if current.hides_cortex else "supervisor.upstreamPort is set"
        )
        if self.open_because:
            return None
        try:
            self._enclosure = self._enclosure or Enclosure.make()
        except Refused as refusal:
            self._enclosure = refusal
            log.warning("other accounts can reach Cortex, on a random loopback address", because=str(refusal))
        if isinstance(self._enclosure, Enclosure):
            return self._enclosure
        self.open_because = str(self._enclosure)
        return None

    def _connect(
        self, host: str, port: int, *, lanes: int = 1, owned: bool = False, enclosure: Enclosure | None = None
    ) -> tuple[Pool, Prober]:
        triples = partial(self._keeper.archive.count, Store.TRIPLES)
        pool = Pool(
            self._current,
            host,
            port,
            self._phases.watch,
            lanes=lanes,
            owned=owned,
            triples=triples,
            enclosure=enclosure,
        )
        self.pool, self.prober = pool, Prober(pool, self._current, self.liveness)
        self.liveness.failures = 0
        return self.pool, self.prober

    async def _until_healthy(self, child: Child) -> None:
        assert self.prober
        limit = self._start_limit.seconds(self._current.settings.supervisor.health.start_timeout_ms / 1000)
        started = time.monotonic()
        while not (scan := await self.prober.scan()).sign.serving:
            waited = time.monotonic() - started
            if scan.sign is Sign.UNHEALTHY:
                self.liveness.said = scan.sign
            if child.exited.done():
                raise StartFailed(f"{child.exited.result().description} while starting", child.output)
            if waited >= limit:
                what = f"did not become healthy within {round(limit, 3):g} s (supervisor.health.startTimeoutMs)"
                if scan.sign is not Sign.UNHEALTHY:  # One that says so is not merely slow.
                    self._start_limit.missed(limit)
                    what += ", so the next start gets twice as long"
                raise StartFailed(what, child.output)
            longest = 0.5 if scan.answer else 0.05  # To be refused costs nothing.
            await asyncio.wait([child.exited], timeout=min(longest, max(0.004, waited / 25)))
        self._start_limit.met(time.monotonic() - started)
        self.liveness.said = None
        self.liveness.observe(scan.sign, requests_succeeded=True)

    async def _has_its_memories(self, guard: SnapshotGuard, child: Child, pool: Pool) -> bool:
        try:
            held = (await read_memory_stats(pool)).held if guard.given else 0
        except Failure as failure:
            if await pool.is_dead():
                raise StartFailed("stopped while starting", child.output) from failure
            log.warning("cannot tell whether Cortex loaded its memories", error=str(failure))
            return True
        if loaded := guard.has_loaded(held, child.output):
            await in_thread(guard.confirm)
        return loaded


def _warn_about(version: binary.Version | None, path: Path | str) -> None:
    if version is None:
        log.warning("cannot tell which version of Cortex this is", binary=str(path))
    elif fault := binary.known_fault(version):
        log.warning("this version of Cortex has a known fault", version=str(version), fault=fault)
    elif version > binary.NEWEST_KNOWN:
        log.warning("this version of Cortex is newer than we know", version=str(version), so=binary.UNKNOWN_ROUTES)
    elif version < binary.MINIMUM:
        log.warning(
            "this version of Cortex is older than Mayros needs", version=str(version), needs=str(binary.MINIMUM)
        )
