import json
import stat

import pytest

from tests.support.api import STRICT, TRIPLES


def test_the_child_gets_the_flags_and_secrets_that_mayros_would_give_it(make_daemon):
    def restarted_with(p2p):
        daemon.configure(cortex={"p2p": p2p})
        assert [daemon.control("POST", order).status for order in ("reload", "restart")] == [200, 200]
        return daemon.upstream.get("/_standin/process").json

    daemon = make_daemon().start(env={"AINGLE_ADMIN_PASSWORD": " from-the-environment "})
    plain = ["--host", "127.0.0.1", "--port", str(daemon.upstream_port), "--db", str(daemon.layout.database)]
    first = daemon.upstream.get("/_standin/process").json
    secrets = daemon.layout.data / "cortex-secrets.json"
    assert first["argv"][1:] == plain
    assert first["environment"]["AINGLE_ADMIN_PASSWORD"] == "from-the-environment"
    assert first["environment"]["AINGLE_JWT_SECRET"] == json.loads(secrets.read_text())["jwtSecret"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (secrets, daemon.layout.ours)] == [0o600, 0o700]

    peers = ["127.0.0.1:1111", "127.0.0.1:2222"]
    second = restarted_with({"enabled": True, "port": 3333, "seed": "a-seed", "mdns": True, "manualPeers": peers})
    flags = f"--p2p --p2p-port 3333 --p2p-seed a-seed --p2p-mdns --p2p-peer {peers[0]} --p2p-peer {peers[1]}"
    assert second["argv"][1:] == plain + flags.split()
    assert second["environment"]["AINGLE_JWT_SECRET"] == first["environment"]["AINGLE_JWT_SECRET"]
    assert restarted_with({"enabled": False})["argv"][1:] == plain


def test_an_old_version_is_refused_under_the_strict_check_and_otherwise_runs_with_a_warning(make_daemon):
    daemon = make_daemon(standin_env={"STANDIN_VERSION": "0.5.0"}, cortex={"strictVersionCheck": True}).start("failed")
    assert (daemon.status()["status"], daemon.trace) == ("unhealthy", [])
    assert daemon.http.get(TRIPLES, headers=STRICT).status == 503
    assert any('"error"' in line and "0.5.0 is older than 0.6.2" in line for line in daemon.log.splitlines())

    daemon.configure(cortex={"strictVersionCheck": False})
    assert daemon.control("POST", "reload").status == 200
    assert daemon.wait_for_state("running")["cortex"]["version"] == "0.5.0"
    assert "older than Mayros needs" in daemon.log


def test_a_version_that_is_newer_than_we_know_runs_with_a_warning(make_daemon):
    daemon = make_daemon(standin_env={"STANDIN_VERSION": "9.0.0"}).start()
    assert daemon.status()["status"] == "healthy"
    for told in (daemon.log, daemon.run("status").stdout):
        assert "newer than we know" in told and "not journaled" in told


def test_a_child_that_never_listens_is_ended_after_the_start_timeout(make_daemon):
    limits = {"health": {"startTimeoutMs": 200}, "restart": {"maxAttempts": 0}}
    daemon = make_daemon(standin_env={"STANDIN_START_DELAY_MS": "600000"}, supervisor=limits).start("failed")
    assert "did not become healthy within 0.2 s" in daemon.status()["reasons"][0]["message"]
    assert daemon.children() == []
    daemon.stop()


@pytest.mark.slow
def test_a_child_that_needs_twice_the_start_timeout_is_served_and_not_cut_short_again(make_daemon):
    limits = {"health": {"startTimeoutMs": 700}}
    daemon = make_daemon(standin_env={"STANDIN_START_DELAY_MS": "1400"}, supervisor=limits, quick=False).start()
    crashes = daemon.incidents("crash")
    assert len(crashes) >= 2 and all("supervisor.health.startTimeoutMs" in each for each in crashes)
    assert daemon.control("POST", "restart").status == 200
    assert daemon.incidents("crash") == crashes


@pytest.mark.slow
def test_bad_settings_exit_78_naming_the_file_and_the_place(make_daemon):
    daemon = make_daemon()
    for text, named in [
        ('{cortex: {port: "high"}}', "cortex.port"),
        ("{supervisor: {holdMS: 1}}", "holdMs"),
        ("{\n  cortex: {\n    port 1\n  }\n}", "line 3"),
    ]:
        daemon.config.write_text(text)
        result = daemon.run("run")
        assert result.returncode == 78
        assert str(daemon.config) in result.stderr
        assert named in result.stderr
    assert daemon.trace == []


def test_a_peer_that_is_given_by_name_reaches_cortex_as_an_address(make_daemon):
    p2p = {"enabled": True, "manualPeers": ["localhost:1111", "[::1]:2222"]}
    daemon = make_daemon(cortex={"p2p": p2p}).start()
    arguments = daemon.upstream.get("/_standin/process").json["argv"]
    assert arguments[-4:] == ["--p2p-peer", "127.0.0.1:1111", "--p2p-peer", "[::1]:2222"]
