"""What stands in for sled: a locked map whose changes reach the disk only when it is saved."""

import fcntl
import json
from pathlib import Path
from typing import Any

_HEADER = b"cortex-supervisor stand-in table, format 1\n"


class Table:
    """The file is a header, then one line of changes for each save. So a save is whole or absent."""

    def __init__(self, folder: Path | None) -> None:
        self.rows: dict[str, Any] = {}
        self._unsaved: dict[str, Any] = {}
        self._file = None
        if folder is None:
            return
        folder.mkdir(parents=True, exist_ok=True)
        self._file = (folder / "db").open("a+b")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f'could not acquire lock on "{folder / "db"}"') from None
        self._file.seek(0)
        content = self._file.read()
        if not content:
            self._file.write(_HEADER)
            self._file.flush()
            return
        if not content.startswith(_HEADER):
            raise OSError(f"{folder} was not written by the stand-in")
        *saves, torn = content.removeprefix(_HEADER).split(b"\n")
        self._file.truncate(len(content) - len(torn))
        for save in saves:
            self.rows |= json.loads(save)
        self.rows = {key: row for key, row in self.rows.items() if row is not None}

    def put(self, key: str, row: object) -> None:
        self.rows[key] = self._unsaved[key] = row

    def remove(self, key: str) -> None:
        del self.rows[key]
        self._unsaved[key] = None

    def save(self) -> None:
        if self._file and self._unsaved:
            self._file.write(json.dumps(self._unsaved).encode() + b"\n")
            self._file.flush()
        self._unsaved.clear()
