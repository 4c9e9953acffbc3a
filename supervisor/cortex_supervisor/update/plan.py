"""The record of an update that has changed things and is not yet verified. Everything here blocks.

Whoever finds a plan undoes the update, so a kill at any step leaves the old binary with the old data, or a verified
new one.
"""

import filecmp
import stat
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import copy_file, read_record, sync, write_record
from cortex_supervisor.layout import Layout
from cortex_supervisor.update.rollback import RollbackCopy


class Plan(NamedTuple):
    layout: Layout
    rollback: RollbackCopy
    target: Path
    link: str | None = None
    """What `target` pointed to, if it was a symbolic link."""

    @classmethod
    def find(cls, layout: Layout) -> "Plan | None":
        if not layout.update_plan.exists():
            return None
        match read_record(layout.update_plan):
            case {"backup": str(name), "target": str(target), **rest}:
                link = rest.get("link")
                return cls(
                    layout,
                    RollbackCopy(layout, layout.rollback_copies / name),
                    Path(target),
                    str(link) if link else None,
                )
        raise _cannot_undo(layout, "its plan cannot be read")

    def write(self) -> None:
        write_record(
            self.layout.update_plan,
            {"backup": self.rollback.folder.name, "target": str(self.target), "link": self.link},
        )

    def remove(self) -> None:
        self.layout.update_plan.unlink(missing_ok=True)
        sync(self.layout.ours)

    def undo(self) -> None:
        try:
            self.rollback.restore_data()
            self._restore_binary()
            self.remove()
        except OSError as error:
            raise _cannot_undo(self.layout, str(error)) from error

    def _restore_binary(self) -> None:
        """What a link points to is never written: it may be a package manager's."""
        old, linked = self.rollback.binary, self.target.parent / self.link if self.link else None
        if old.exists() and not (linked and linked.is_file() and filecmp.cmp(linked, old, shallow=False)):
            copy_file(old, self.target, mode_for(self.target))
            return
        self.target.unlink(missing_ok=True)
        if self.link:
            self.target.symlink_to(self.link)
            sync(self.target.parent)


def mode_for(target: Path) -> int:
    """Of a binary that takes the place of `target`."""
    return stat.S_IMODE(target.stat().st_mode) | stat.S_IXUSR if target.is_file() else 0o755


def _cannot_undo(layout: Layout, why: str) -> SupervisorError:
    return SupervisorError(
        f"cannot undo an unfinished update: {why}. The old binary and data are in {layout.rollback_copies}. "
        f"Mend the cause, or restore them yourself and remove {layout.update_plan}; then run `restart`"
    )
