"""Keeps root from leaving files in a user's data folder, which would lock that user out."""

import os
import pwd
import shlex
import stat
import sys
from pathlib import Path

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.layout import Layout

_PROGRAM = "cortex-supervisor"


def create_as_owner(layout: Layout) -> None:
    if os.geteuid() == 0:
        _refuse_root(layout)
    layout.create()


def _refuse_root(layout: Layout) -> None:
    # Where our own folder is root's already, root is who runs this installation, as in many containers.
    nearest = next(path for path in (layout.ours, *layout.ours.parents) if path.exists())
    status = nearest.stat()
    is_shared = nearest in layout.data.parents and status.st_mode & stat.S_IWOTH
    if status.st_uid == 0 or is_shared:
        return
    try:
        user = pwd.getpwuid(status.st_uid).pw_name
    except KeyError:
        user = f"#{status.st_uid}"
    is_command = Path(sys.argv[0]).name == _PROGRAM
    command = shlex.join(["sudo", "-H", "-u", user, *(sys.argv if is_command else sys.orig_argv)])
    raise ConfigurationError(
        f"cannot use {layout.data} as root: {nearest} belongs to {user}, whom root's files would lock out. "
        f"Run `{command}` instead, or make root the folder's owner."
    )
