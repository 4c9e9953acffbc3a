"""Where each file lives in the data folder. docs/architecture.md says what each holds."""

from contextlib import suppress
from pathlib import Path


class Layout:
    def __init__(self, data: Path) -> None:
        self.data = data
        self.database = data / "graph.sled"
        self.proofs = data / "proofs.sled"
        self.snapshot = data / "ineru.snapshot"
        self.lock = data / ".cortex.lock"  # Shared with Mayros, so it holds a bare PID.
        self.guard = data / ".cortex.lock.guard"  # Locked for a supervisor's whole life, to keep a second one away.

        self.ours = ours = data / "supervisor"
        self.contact = ours / "daemon.json"
        self.child_record = ours / "child.json"
        self.journal = ours / "journal.sqlite"
        self.archive = ours / "archive.sqlite"
        self.search_index = ours / "search.sqlite"
        self.incidents = ours / "incidents.json"
        self.traffic = ours / "traffic.jsonl"
        self.last_run = ours / "last-run.json"
        self.log = ours / "daemon.log"
        self.snapshot_copy = ours / "snapshot-loaded.zip"  # The last that Cortex is known to have loaded.
        self.snapshot_on_trial = ours / "snapshot-on-trial"  # Exists until we know that a starting child has loaded it.
        self.proven_binary = ours / "proven-binary"
        self.proven_record = ours / "proven-binary.json"
        self.trial_data = ours / "trial"  # An empty data folder, to learn whether a binary starts at all.
        self.set_aside = ours / "set-aside"
        self.update_plan = ours / "update.json"  # Exists while an update has changed things and is not yet verified.
        self.rollback_copies = ours / "backups"  # Cortex's binary and files from before each update.
        self.scratch = ours / "scratch"  # Copies and plans that a backup, restore or import is working on.
        self.backup_series = ours / "backup-series.json"  # Tells this folder's scheduled backups from any other's.
        self.restore_plan = ours / "restore.sqlite"  # Exists until a restore or import is all in the journal.

    def snapshot_copies(self) -> list[Path]:
        """Newest first. There is one, unless a release that kept three ran last."""
        return sorted(self.ours.glob("snapshot-*.zip"), key=lambda copy: -copy.stat().st_mtime_ns)

    def create(self) -> None:
        self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.ours.mkdir(mode=0o700, exist_ok=True)
        with suppress(OSError):  # Some file systems have no modes. `doctor` says so if it is not private.
            self.ours.chmod(0o700)
