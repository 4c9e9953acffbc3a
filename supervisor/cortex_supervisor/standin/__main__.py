import sys

from cortex_supervisor.standin.options import parse_flags, tell_version

if not tell_version():
    # Imported late, so that a version check does not pay for it.
    from cortex_supervisor.standin.lifetime import run

    run(parse_flags(sys.argv[1:]))
