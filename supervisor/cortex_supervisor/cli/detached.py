"""The daemon as `ensure` starts it: `python -m cortex_supervisor.cli.detached DATA_DIR [CONFIG]`.

It tells the launcher how the start went in one line of JSON on stdout, and then lets go of that pipe.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from cortex_supervisor.errors import AlreadyRunning, ConfigurationError, SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.settings.locate import data_dir


def main(data: Path, config: Path | None = None) -> None:
    if os.fork():
        os._exit(0)
    # Both outlive exec. With the caller's choices we might never hear SIGTERM, or learn how Cortex exited.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    launcher = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def report(**outcome: object) -> None:
        if not launcher.closed:
            with launcher, suppress(BrokenPipeError):  # The launcher may have given up waiting.
                launcher.write(json.dumps(outcome).encode() + b"\n")

    from cortex_supervisor import daemon

    try:
        if (found := data_dir(config)) != data:
            raise ConfigurationError(
                f"cortex.dataDir is {data} only in this working directory, and {found} elsewhere. "
                "Move what the .env file here sets for Mayros to ~/.mayros/.env."
            )
        daemon.run(config, {}, log_file=Layout(data).log, on_ready=lambda url: report(url=url))
    except AlreadyRunning:
        report(alreadyRunning=True)
    except SupervisorError as error:
        print(error, file=sys.stderr)
        report(error=str(error), exitCode=error.exit_code)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
