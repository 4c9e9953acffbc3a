"""Starts the stand-in with the faults that its environment names."""

import os
import sys

from cortex_supervisor.standin import options

options.VERSION = os.environ["STANDIN_VERSION"]
if not options.tell_version():
    from tests.standin.lifetime import run

    run(options.parse_flags(sys.argv[1:]))
