import contextlib
import json
import os
import pty
import re

import psutil

from tests import standin
from tests.support.api import STRICT, TRIPLES
from tests.support.net import wait_until

MIB = 1024 * 1024


def entries(daemon):
    return [json.loads(line) for line in daemon.log.splitlines()]


def test_the_log_is_json_with_no_secret_and_no_flood(make_daemon, tmp_path):
    indiscreet = tmp_path / "indiscreet"
    indiscreet.write_text(
        '#!/bin/sh\necho "given $AINGLE_JWT_SECRET $AINGLE_ADMIN_PASSWORD $API_KEY $*" >&2\n'
        f'exec "{standin.install(tmp_path / "standin")}" "$@"\n'
    )
    indiscreet.chmod(0o755)
    resilience = {"circuitThreshold": 10_000, "maxRetries": 400, "retryDelayMs": 0}
    daemon = make_daemon(
        indiscreet,
        cortex={
            "authToken": "Bearer hush-own",
            "p2p": {"enabled": True, "seed": "hush-seed"},
            "resilience": resilience,
        },
        supervisor={"env": {"API_KEY": "hush-key"}, "log": {"level": "debug"}},
    ).start()
    daemon.fault({"path": TRIPLES, "status": 500})
    theirs = {"Authorization": "Bearer hush-client", **STRICT}
    assert daemon.http.post(f"{TRIPLES}?key=hush-query", {"a": "hush-body"}, headers=theirs).status == 500
    assert len(daemon.received(TRIPLES, "POST")) == 401
    assert daemon.http.get(TRIPLES, headers={"Authorization": "hush-malformed" * 2000}).status in (400, 431)
    status = json.dumps(daemon.signal_child())
    stored = json.loads((daemon.layout.data / "cortex-secrets.json").read_text())
    secrets = ["hush-", daemon.contact["token"], *stored.values()]
    shown = daemon.run("logs").stdout
    daemon.stop()

    for text in (daemon.log, status, shown):
        assert "given *** *** ***" in text
        assert [secret for secret in secrets if secret in text] == []
    assert all({"event", "level", "timestamp"} <= entry.keys() for entry in entries(daemon))
    assert 0 < sum(entry["event"] == "an attempt failed" for entry in entries(daemon)) < 150


def test_on_a_terminal_the_log_is_text(make_daemon):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    seen = bytearray()

    def has_shown_a_line():
        with contextlib.suppress(BlockingIOError):
            seen.extend(os.read(ours, 65536))
        return b"\n" in seen

    try:
        daemon = make_daemon(False).start("absent", stderr=theirs)
        wait_until(has_shown_a_line)
        daemon.stop()
    finally:
        os.close(ours)
        os.close(theirs)
    line = re.sub(r"\x1b\[\d+m", "", seen.decode()).splitlines()[0]
    assert re.search(rf"\[info *\] listening +url='?http://127.0.0.1:{daemon.port}", line)


def test_a_torrent_of_output_stalls_nothing_and_leaves_our_memory_and_log_small(make_daemon):
    daemon = make_daemon(supervisor={"health": {"intervalMs": 600_000}}).start()
    process = psutil.Process(daemon.process.pid)
    before = process.memory_info().rss
    for line_bytes in (MIB, 20 * MIB, 1000):
        assert daemon.upstream.post("/_standin/spew", {"bytes": 20 * MIB, "lineBytes": line_bytes}).status == 200
        assert daemon.http.get(TRIPLES, headers=STRICT).status == 200
    assert process.memory_info().rss - before < 15 * MIB
    assert daemon.status()["cortex"]["restarts"] == 0
    daemon.stop()
    assert daemon.log_path.stat().st_size < MIB
    assert any(entry.get("line", "").startswith("spew \ufffd\ufffd") for entry in entries(daemon))


def test_a_log_file_that_cannot_be_opened_exits_78(make_daemon, tmp_path):
    path = tmp_path / "a file" / "daemon.log"
    path.parent.touch()
    result = make_daemon().run("run", "--log-file", path)
    assert (result.returncode, "Traceback" in result.stderr) == (78, False)
    assert str(path) in result.stderr
