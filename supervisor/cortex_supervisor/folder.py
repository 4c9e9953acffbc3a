"""Notices when files in use are no longer at their paths.

SQLite and Cortex both go on writing to a file that has been moved or deleted, where no later start would find it.
"""

from pathlib import Path

from cortex_supervisor.files import identity
from cortex_supervisor.layout import Layout


class FolderWatcher:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._opened: dict[Path, dict[Path, object]] = {}

    def opened(self, *stores: Path) -> None:
        """Each is one of our SQLite files, or one of Cortex's folders."""
        for store in stores:
            files = (store / "db",) if store.suffix == ".sled" else (store, store.with_name(f"{store.name}-wal"))
            self._opened[store] = {file: found for file in files if (found := identity(file))}

    def moved(self, *stores: Path) -> str | None:
        for store in stores:
            for file, opened in self._opened.get(store, {}).items():
                if identity(file) != opened:
                    return f"{file} has been moved, deleted or replaced"
        return None

    def displacement(self) -> str | None:
        """Why the folder at our path is not ours. Then no write is acknowledged, and nothing is written there."""
        return self.moved(self._layout.journal)
