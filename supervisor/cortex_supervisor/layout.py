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
    def good_snapshot(self) -> Path:
        return self.ours / "ineru.snapshot.good"

    @property
    def set_aside(self) -> Path:
        """Damaged files, kept for a person to look at."""
        return self.ours / "set-aside"

    @property
    def update(self) -> Path:
        """The candidate and the plan of an update under way."""
        return self.ours / "update"

    @property
    def backups(self) -> Path:
        return self.ours / "backups"

    def create(self) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        self.ours.mkdir(mode=0o700, exist_ok=True)
        self.ours.chmod(0o700)
