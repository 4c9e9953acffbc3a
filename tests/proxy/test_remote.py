import json
import os
import shutil
import sqlite3
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import pytest

from cortex_supervisor.cortex.readonly import only_reads
from cortex_supervisor.cortex.routes import API, ROUTES, Kind
from cortex_supervisor.proxy import remote as gate
from tests.proxy.conftest import SharedDaemon
from tests.proxy.wire import arrivals, exchange, head, read, send
from tests.support.api import PROOFS, RECALL, TRIPLES, triple
from tests.support.binaries import real_cortex
from tests.support.net import Http, free_port, wait_until
from tests.support.remote import CLIENTS, READER, WRITER, Bearer, get_over_tls, make_certificate, open_remote


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    daemon = SharedDaemon(tmp_path_factory.mktemp("remote"), supervisor={"log": {"level": "debug"}})
    daemon.writer = open_remote(daemon)
    daemon.reader, daemon.stranger = Bearer(daemon.writer.port, READER), Http(daemon.writer.port)
    try:
        yield daemon.start()
    finally:
        daemon.close()


def is_closed(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


@pytest.mark.parametrize("given", [None, "", "Bearer", WRITER[:-1], f"{WRITER}x", f"Basic {WRITER}", "Bearer caf\xe9"])
def test_without_a_clients_token_there_is_only_401(daemon, name, given):
    headers = {"X-Name": name} | ({} if given is None else {"Authorization": given})
    for method, path in [("GET", TRIPLES), ("POST", "/health"), ("GET", "/health/"), ("GET", "/_supervisor/status")]:
        answer = daemon.stranger.request(method, path, headers=headers)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert arrivals(daemon, name) == []


@pytest.mark.parametrize("given", [WRITER, f"Bearer {WRITER}", f"bearer  {WRITER}"])
def test_cortex_gets_the_name_of_the_token_and_neither_the_token_nor_a_name_that_was_claimed(daemon, name, given):
    claims = ["X-Cortex-Client: dashboard", "x-cortex-client: other", "Connection: X-Cortex-Client"]
    request = head(f"GET {TRIPLES}?subject={name}", f"Authorization: {given}", "Origin: http://any.test", *claims)
    assert exchange(daemon.stranger, request.replace(b"localhost", b"any.test")).status == 200
    [arrived] = arrivals(daemon, name)
    assert [key for key, _ in arrived["headers"]] == ["Host", "Origin", "x-cortex-client"]
    assert arrived["headers"][-1][1].startswith("laptop ")


@pytest.mark.slow
def test_the_archive_names_the_client_and_no_file_or_output_holds_its_token(daemon, name):
    def archived_clients():
        with closing(sqlite3.connect(f"file:{daemon.layout.archive}?mode=ro", uri=True)) as archive:
            return [line for line in archive.iterdump() if "laptop é" in line or "impostor" in line]

    daemon.fault({"path": TRIPLES, "method": "POST", "status": 503})
    assert daemon.writer.post(TRIPLES, triple(name), headers={"X-Cortex-Client": "impostor"}).status == 202
    stored = b"".join(file.read_bytes() for file in daemon.layout.ours.glob("journal.sqlite*"))
    assert name.encode() in stored and WRITER.encode() not in stored
    daemon.fault()
    assert "impostor" not in "".join(wait_until(archived_clients, timeout=60))

    shown = daemon.run("config").stdout
    assert "dashboard" in shown
    assert not any(token in shown + daemon.log for token in (WRITER, READER))


def test_health_needs_no_token_and_gives_no_reasons_and_no_other_route_of_ours_is_served(daemon):
    for client in (daemon.stranger, daemon.reader, daemon.writer):
        assert client.get("/health").json.keys() == {"status"}
    for route in ("", "status", "health", "metrics", "events", "logs", "memory", "memory/entries"):
        assert daemon.writer.get(f"/_supervisor/{route}").status == 404
    assert daemon.writer.post("/_supervisor/stop").status == 404
    assert Bearer(daemon.writer.port, daemon.contact["token"]).post("/_supervisor/stop").status == 401


def test_a_read_only_client_reads_and_nothing_else_of_its_reaches_cortex(daemon, name):
    assert [daemon.reader.get(TRIPLES).status, daemon.reader.post(RECALL, {}).status] == [200, 200]
    writes = [(route.method, route.path.replace("{id}", "1")) for route in ROUTES if route.kind is not Kind.READ]
    unknown = [("GET", "/api/v2/triples"), ("OPTIONS", TRIPLES), ("PUT", TRIPLES), ("GET", f"{TRIPLES}/../flush")]
    in_disguise = [("GET", f"{PROOFS}/1/verify"), ("HEAD", f"{PROOFS}/1/verify"), ("POST", f"{PROOFS}/verify/batch")]
    for method, path in [*writes, *unknown, *in_disguise, ("POST", f"{API}/memory/restore/1")]:
        assert daemon.reader.request(method, path, headers={"X-Name": name}).status == 403, (method, path)
    assert arrivals(daemon, name) == []


@pytest.mark.slow
def test_verifying_a_proof_changes_it_in_the_real_cortex(make_daemon):
    http = make_daemon(real_cortex()).start().http
    document = {
        "proof_type": "hashopening",
        "proof_data": {"type": "HashOpening", "commitment": [1] * 32, "salt": [2] * 32},
    }
    path = f"{PROOFS}/{http.post(PROOFS, document).json['proof_id']}"
    before = http.get(path).json
    assert http.get(f"{path}/verify").status == 200
    assert http.get(path).json != before
    assert only_reads("GET", path) and not only_reads("GET", f"{path}/verify")


def test_a_reload_changes_tokens_at_once_even_on_an_open_connection(daemon):
    file, new = daemon.home / "laptop.token", "a-token-from-a-file"
    file.write_text(f"{new}\r\n", encoding="utf-8-sig")
    with send(daemon.stranger, request := head(f"GET {TRIPLES}", f"Authorization: {WRITER}")) as connection:
        assert read(connection).status == 200
        daemon.tune(remote={"clients": [{"name": "laptop", "tokenFile": file.name}]})
        connection.sendall(request)
        assert read(connection).status == 401
    assert Bearer(daemon.writer.port, new).get(TRIPLES).status == 200

    file.write_text(f"{new}-2")
    assert daemon.control("POST", "reload").json["changed"] == ["supervisor.remote.clients"]
    assert [Bearer(daemon.writer.port, token).get(TRIPLES).status for token in (new, f"{new}-2")] == [401, 200]


def test_connections_with_no_token_crowd_out_nobody_and_those_with_one_are_limited(daemon):
    daemon.tune(limits={"connections": 4})
    with ExitStack() as connections:

        def connect(request=b""):
            return connections.enter_context(send(daemon.stranger, request))

        request = head(f"GET {TRIPLES}", f"Authorization: {WRITER}")
        known = connect(request)
        assert read(known).status == 200
        silent = [connect() for _ in range(20)]
        assert all(map(is_closed, silent[:17]))
        assert daemon.http.get(TRIPLES).status == 200
        known.sendall(request)
        assert [read(each).status for each in (known, *(connect(request) for _ in range(3)))] == [200] * 4
        assert read(connect(request)).json["code"] == "TOO_MANY_CONNECTIONS"
        assert daemon.http.get(TRIPLES).status == 200
    too_large = head(f"POST {TRIPLES}", f"Authorization: {WRITER}", "Content-Length: 2000000")
    wait_until(lambda: exchange(daemon.stranger, too_large).status == 413)


def test_a_connection_that_shows_no_token_in_time_is_closed(start_here, monkeypatch):
    monkeypatch.setattr(gate, "STRANGER_SECONDS", 1.0)
    remote = Http(port := free_port())
    start_here(False, supervisor={"remote": {"host": "127.0.0.1", "port": port, "clients": CLIENTS}})
    with send(remote, request := head("GET /health", f"Authorization: {WRITER}")) as known:
        assert read(known).status == 200
        with send(remote, b"GET /hea") as slow:
            assert is_closed(slow)
        known.sendall(request)
        assert read(known).status == 200


@pytest.mark.slow
def test_tls_with_a_certificate_that_a_reload_renews(make_daemon):
    daemon = make_daemon(False)
    first = make_certificate(daemon.home)
    remote = open_remote(daemon, certFile="cert.pem", keyFile="key.pem")
    daemon.configure(supervisor={"limits": {"connections": 3}})
    daemon.start("absent")
    with pytest.raises(OSError):
        remote.get("/health")
    with ExitStack() as connections:
        never_shake_hands = [connections.enter_context(send(remote)) for _ in range(4)]
        assert is_closed(never_shake_hands[0])
        assert [get_over_tls(remote.port, first, TRIPLES, token).status for token in (WRITER, "wrong")] == [200, 401]

    second = make_certificate(daemon.home)
    assert daemon.control("POST", "reload").status == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        get_over_tls(remote.port, first, TRIPLES)

    (daemon.home / "key.pem").write_text("no key")
    assert "expected a certificate and its own key" in daemon.control("POST", "reload").json["error"]
    assert get_over_tls(remote.port, second, TRIPLES).status == 200
    daemon.stop()


@pytest.fixture
def two_hosts():
    """Two network namespaces of our own, joined by a cable and to nothing else: the command prefix for each."""
    if os.geteuid() != 0 or not (ip := shutil.which("ip")):
        pytest.skip("a network namespace needs root and iproute2")
    server, agent = (f"cortex-test-{os.getpid()}-{role}" for role in ("server", "agent"))
    with ExitStack() as made:
        for host in (server, agent):
            if (added := subprocess.run([ip, "netns", "add", host], capture_output=True, text=True)).returncode:
                pytest.skip(f"cannot make a network namespace: {added.stderr}")
            made.callback(subprocess.run, [ip, "netns", "delete", host], check=True)
        steps = [f"-n {server} link add cable type veth peer name cable netns {agent}"]
        for host, address in ((server, "192.0.2.1"), (agent, "192.0.2.2")):
            steps += [f"-n {host} address add {address}/24 dev cable"]
            steps += [f"-n {host} link set {device} up" for device in ("lo", "cable")]
        for step in steps:
            subprocess.run([ip, *step.split()], check=True)
        yield [[ip, "netns", "exec", host] for host in (server, agent)]


AGENT = """
import collections, json, sys
from tests.support.api import STRICT, TRIPLES, triple
from tests.support.net import Http

http, headers = Http(int(sys.argv[1]), "192.0.2.1"), STRICT | {"Authorization": sys.argv[2]}
try:
    print(json.dumps(collections.Counter(http.post(TRIPLES, triple(n), headers=headers).status for n in range(150))))
except ConnectionRefusedError:
    print('"refused"')
"""


@pytest.mark.slow
def test_an_agent_on_another_host_needs_its_token_and_is_not_held_to_100_requests_a_minute(
    two_hosts, make_daemon, pytestconfig
):
    server, agent = two_hosts
    daemon = make_daemon(real_cortex())
    port = open_remote(daemon, host="192.0.2.1").port
    daemon.spawn(prefix=server)
    wait_until(lambda: "Cortex is running" in daemon.log, timeout=60)

    def write_150(port, token):
        command = [*agent, sys.executable, "-c", AGENT, str(port), token]
        return json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))

    assert write_150(daemon.port, WRITER) == "refused"
    assert write_150(port, "none") == {"401": 150}
    assert write_150(port, READER) == {"403": 150}
    assert write_150(port, WRITER) == {"201": 150}
    assert "192.0.2.2" in daemon.log
    daemon.stop()
