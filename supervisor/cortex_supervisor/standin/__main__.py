import sys

from cortex_supervisor.standin.options import parse_flags, version

if {"--version", "-V"} & set(sys.argv):
    print(f"AIngle Cortex v{version()}\nThis is the stand-in from cortex-supervisor, not the real server.")
else:
    # Imported late, so that a version check does not pay for it.
    from cortex_supervisor.standin.lifetime import run

    run(parse_flags(sys.argv[1:]))
