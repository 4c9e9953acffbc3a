"""The scheduled backups."""

import time
from collections.abc import Iterator

from cortex_supervisor.backup.schedule import last_in
from cortex_supervisor.doctor.findings import Finding, Installation, ok, warning
from cortex_supervisor.policy.timetable import LONGEST_GRACE
from cortex_supervisor.words import duration


def examine(installation: Installation) -> Iterator[Finding]:
    settings = installation.settings.supervisor.backup
    if settings.folder is None:
        yield ok("None is scheduled. Set supervisor.backup.folder to have them made.")
        return
    mend = "The daemon makes one while it runs. If it is running, see `cortex-supervisor status`."
    if (last := last_in(settings.folder, installation.layout)) is None:
        yield warning("backup_missing", f"There is none of this data folder in {settings.folder}.", mend)
        return
    message = f"The last was made {duration(age := time.time() - last)} ago, in {settings.folder}."
    yield warning("backup_old", message, mend) if age > settings.interval_ms / 1000 + LONGEST_GRACE else ok(message)
