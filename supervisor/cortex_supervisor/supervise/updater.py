"""Moving to another binary, with a way back."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.cortex import binary
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import copy_file, sync
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.current import Current
from cortex_supervisor.supervise.phases import Event, View
from cortex_supervisor.supervise.runner import Runner, StartFailed, Unfit
from cortex_supervisor.update.plan import Plan, mode_for
from cortex_supervisor.update.rollback import RollbackCopy, prune
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.contents import Census, shortfall, take_census
from cortex_supervisor.waiting import in_thread

STORES_PROOFS = binary.Version(0, 6, 3)


class Moved(NamedTuple):
    message: str
    old: binary.Version | None
    new: binary.Version | None

    def document(self) -> dict[str, object]:
        return {"message": self.message, "from": self.old and str(self.old), "to": self.new and str(self.new)}


class Cancelled(SupervisorError):
    """Nothing was changed."""


class Updater:
    def __init__(self, current: Current, layout: Layout, view: View, runner: Runner, incidents: Incidents) -> None:
        self._current = current
        self._layout = layout
        self._view = view
        self._runner = runner
        self._incidents = incidents

    async def check(self, candidate: Path) -> binary.Version:
        try:
            version = await self._runner.check_binary(candidate)
        except Unfit as unfit:
            raise Cancelled(f"{unfit}. Nothing was changed.") from unfit
        if version is None:
            raise Cancelled("cannot update: that file gives no version for --version, so it is not a Cortex binary.")
        return version

    async def move(self, candidate: Path, target: Path) -> Moved:
        """Call it with the lock held. `candidate` is `target` itself if somebody has already swapped the file."""
        staged = target if candidate == target else self._staged_for(target)
        rollback = None
        try:
            try:
                old, rollback = await in_thread(self._get_ready, candidate, staged, target)
                before = await self._stop(old, self._runner.binaries.proven if staged == target else None)
                await in_thread(rollback.copy_data)
                plan = Plan(self._layout, rollback, target, await in_thread(_link_text, target))
                await in_thread(plan.write)
            except (OSError, Failure) as error:
                raise Cancelled(f"The update was cancelled, and nothing was changed: {error}") from error
            await self._try(staged, plan, before)
        except SupervisorError as error:
            self._incidents.record("update", str(error).splitlines()[0], bad=True)
            raise
        finally:
            await in_thread(self.clean_up, rollback)
        new = self._runner.version
        message = f"Updated Cortex from {old or 'an unknown version'} to {new}." if rollback.binary.exists() else None
        moved = Moved(message or f"Installed Cortex {new} at {target}.", old, new)
        self._incidents.record("update", moved.message)
        return moved

    def let_stand(self, interrupted: Plan) -> None:
        """Somebody else's Cortex has the data now, so going back would discard what is written to it."""
        interrupted.remove()
        message = f"An interrupted update was not undone, as another Cortex runs. See {self._layout.rollback_copies}."
        self._incidents.record("update", message, bad=True)

    async def undo(self, interrupted: Plan) -> None:
        """Call it with the lock held and no child."""
        await in_thread(interrupted.undo)
        message = "An interrupted update was undone: the binary and data are as before it."
        self._incidents.record("update", message, bad=True)

    def _staged_for(self, target: Path) -> Path:
        """Beside the target, so that the swap is one rename, and named for this data folder, as others share a binary.

        Mayros deletes names that start with the binary's.
        """
        return target.with_name(f".cortex-supervisor-candidate-{zlib.crc32(os.fsencode(self._layout.data)):08x}")

    def _get_ready(self, candidate: Path, staged: Path, target: Path) -> tuple[binary.Version | None, RollbackCopy]:
        """All that can be done while the old one still serves."""
        binaries, configured = self._runner.binaries, self._current.settings.cortex.binary_path
        old = binaries.proven if binaries.is_swapped(target, configured) else target if target.is_file() else None
        if staged != target:
            target.parent.mkdir(parents=True, exist_ok=True)
            copy_file(candidate, staged, mode_for(target))
        binaries.stage(staged, target, configured)
        version = None
        with suppress(SupervisorError):
            version = binaries.version(old) if old else None
        return version, RollbackCopy.begin(self._layout, old)

    async def _stop(self, old: binary.Version | None, stand_by: Path | None) -> Census | None:
        """What the old one held after the drain; None if it is down.

        `stand_by` is an old binary that is down only because it has not been started, and can be for the count.
        """
        runner, serving = self._runner, self._view.pool
        before = None
        try:
            pool = await runner.quiesce(Event.UPDATE, insist=True)
            if pool := pool or (await runner.start(stand_by) if stand_by else None):
                before = await take_census(pool, with_proofs=old is None or old >= STORES_PROOFS)
        except (Failure, StartFailed, Unfit):
            if serving and not await serving.is_dead():
                runner.serve()
                raise
        await runner.reap()
        return before

    async def _try(self, staged: Path, plan: Plan, before: Census | None) -> None:
        runner, target = self._runner, plan.target
        try:
            await in_thread(_swap, staged, target)
            pool = await runner.start(target, mend=not plan.rollback.binary.exists())
            if before and (missing := await shortfall(pool, before)):
                raise StartFailed(f"came up with {missing}")
            await in_thread(plan.remove)
        except (StartFailed, Unfit, Failure, OSError) as error:
            version = runner.version
            ended = await runner.reap(kill_after=0)
            await in_thread(plan.undo)
            what = f"Cortex {version} {error}" if isinstance(error, StartFailed) else str(error)
            output = ["Its last output:", *ended.output] if ended and ended.output else []
            raise SupervisorError("\n".join([f"The update was rolled back: {what}.", *output])) from error
        runner.serve()
        await in_thread(runner.binaries.prove, target)

    def clean_up(self, latest: RollbackCopy | None = None) -> None:
        """Removes what an update leaves behind, however it ended."""
        settings = self._current.settings
        with suppress(OSError):
            self._runner.binaries.unstage()
            self._staged_for(binary.install_path(settings.cortex.binary_path)).unlink(missing_ok=True)
        if not self._layout.update_plan.exists():
            prune(self._layout, settings.supervisor.update.keep_backups, latest.folder if latest else None)


def _link_text(path: Path) -> str | None:
    return str(path.readlink()) if path.is_symlink() else None


def _swap(staged: Path, target: Path) -> None:
    staged.replace(target)
    sync(target.parent)
