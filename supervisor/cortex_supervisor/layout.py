"""Where each file lives in the data folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    data: Path

    @property
    def database(self) -> Path:
        return self.data / "graph.sled"

    @property
    def snapshot(self) -> Path:
        return self.data / "ineru.snapshot"

    @property
    def lock(self) -> Path:
        """Shared with Mayros, so it holds a bare PID."""
        return self.data / ".cortex.lock"

    @property
    def guard(self) -> Path:
        """Locked for a supervisor's whole life, to keep a second one away."""
        return self.data / ".cortex.lock.guard"

    @property
    def ours(self) -> Path:
        return self.data / "supervisor"

    @property
    def contact(self) -> Path:
        """The running daemon's PID, URL and control token."""
        return self.ours / "daemon.json"

    @property
    def child_record(self) -> Path:
        return self.ours / "child.json"

    @property
    def journal(self) -> Path:
        return self.ours / "journal.sqlite"

    @property
    def incidents(self) -> Path:
        return self.ours / "incidents.json"

    @property
    def log(self) -> Path:
        """Where a daemon started by `ensure` logs."""
        return self.ours / "daemon.log"

    @property
    def loaded_snapshot(self) -> Path:
        """A copy of the last snapshot that Cortex is known to have loaded."""
        return self.ours / "snapshot-loaded.zip"

    @property
    def saved_snapshot(self) -> Path:
        """A copy of the snapshot as the last child left it: newer, but not yet known to load."""
        return self.ours / "snapshot-saved.zip"

    @property
    def trial_snapshot(self) -> Path:
        """A copy of the snapshot that a starting child was given, until we know whether it loaded."""
        return self.ours / "snapshot-trial.zip"

    @property
    def proven_binary(self) -> Path:
        """A copy of the last binary that ran well: the way back from one that does not."""
        return self.ours / "proven-binary"

    @property
    def proven_record(self) -> Path:
        return self.ours / "proven-binary.json"

    @property
    def set_aside(self) -> Path:
        """Damaged files, kept for a person to look at."""
        return self.ours / "set-aside"

    @property
    def update_plan(self) -> Path:
        """Exists while an update has changed things and is not yet verified."""
        return self.ours / "update.json"

    @property
    def backups(self) -> Path:
        return self.ours / "backups"

    def create(self) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        self.ours.mkdir(mode=0o700, exist_ok=True)
        self.ours.chmod(0o700)
