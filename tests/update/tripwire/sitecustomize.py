"""On PYTHONPATH, this kills a process just before the file operation that `~/tripwire` describes.

That file holds a pattern for the name of an audit event followed by its arguments.
"""

import os
import signal
import sys
from fnmatch import fnmatchcase
from pathlib import Path

TRIPWIRE = Path.home() / "tripwire"


def _watch(event, arguments):
    if event in ("os.rename", "os.remove", "shutil.copyfile") and TRIPWIRE.exists():
        paths = [str(argument) for argument in arguments if isinstance(argument, str | Path)]
        if fnmatchcase(" ".join([event, *paths]), TRIPWIRE.read_text()):
            os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(_watch)
