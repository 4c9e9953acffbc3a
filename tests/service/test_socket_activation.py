import http.client
import os
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import psutil

from tests.support.accounts import STRANGER, as_account
from tests.support.api import HEALTH, TRIPLES, stored_triples
from tests.support.net import wait_until

# systemd-socket-activate becomes its command, so this shell does what systemd would: it keeps the socket, and gives
# it to one daemon after another. Each line on its input starts the next.
KEEPER = """while sh -c 'LISTEN_PID=$$ exec "$@"' - "$@" </dev/null && read -r _; do :; done"""
SYSTEMD_VARIABLES = {"WATCHDOG_USEC": "30000000", "INVOCATION_ID": "0" * 32, "JOURNAL_STREAM": "8:1"}


def test_both_guards_hold_on_a_socket_from_systemd(own_loopback, make_daemon, systemd_program):
    daemon = make_daemon(hidden=True)
    activate = [systemd_program("systemd-socket-activate"), f"--listen=127.0.0.1:{daemon.port}", "--setenv=HOME"]
    assert daemon.start(prefix=activate).status()["cortex"]["openBecause"] is None
    with as_account(STRANGER):
        assert daemon.http.get(TRIPLES).status == 403


def test_connections_wait_while_the_daemon_restarts_and_cortex_inherits_nothing(
    make_daemon, make_manager, systemd_program, writing
):
    daemon = make_daemon()
    manager = make_manager(f"@cortex-supervisor-test-{daemon.port}")
    variables = SYSTEMD_VARIABLES | {"NOTIFY_SOCKET": manager.address}
    activate = [systemd_program("systemd-socket-activate"), f"--listen=127.0.0.1:{daemon.port}", "--fdname=front"]
    activate += [f"--setenv={name}={value}" for name, value in variables.items()]
    daemon.start(prefix=[*activate, "sh", "-c", KEEPER, "-"], stdin=subprocess.PIPE)
    first = psutil.Process(daemon.status()["pid"])

    assert {*variables, "LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES"} <= first.environ().keys()
    child = daemon.upstream.get("/_standin/process").json
    assert not [name for name in child["environment"] if name in variables or name.startswith("LISTEN_")]
    [listener] = [each.fd for each in first.net_connections() if each.status == psutil.CONN_LISTEN]
    ours = {
        str(Path(f"/proc/{first.pid}/fd/{listener}").readlink()),
        str(daemon.layout.guard),
        str(daemon.layout.journal),
    }
    assert not ours & set(child["descriptors"].values())

    with (
        writing(daemon.http) as written,
        closing(http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=60)) as early,
    ):
        first.send_signal(signal.SIGTERM)
        wait_until(lambda: not first.is_running(), timeout=60, what="the first daemon to exit")
        early.request("GET", HEALTH)
        daemon.process.stdin.write(b"\n")
        daemon.process.stdin.close()
        assert early.getresponse().status == 200

    assert daemon.status()["pid"] != first.pid
    assert stored_triples(daemon.http) == sorted(written)
    os.kill(daemon.status()["pid"], signal.SIGTERM)
    assert daemon.process.wait(timeout=60) == 0
