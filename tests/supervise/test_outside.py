"""What checks and notifications are given, and how they get out."""

import json
import os
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cortex_supervisor.supervise.outside import proxy_for
from tests.support.api import TRIPLES, triple
from tests.support.net import wait_until
from tests.support.remote import WRITER, open_remote

HOST = "hooks.invalid"
FAILING = {"name": "failing", "command": ["false"], "critical": True}


class _Proxy(BaseHTTPRequestHandler):
    """Plays the host behind it too, and so connects to nothing."""

    def do_CONNECT(self):
        self._answer(self.headers["Proxy-Authorization"])
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            _Proxy(tunnel, self.client_address, self.server)

    def do_POST(self):
        self._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["kind"])

    def do_GET(self):
        self._answer(None)

    def _answer(self, detail):
        self.server.seen.add((self.command, self.path, detail))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(tmp_path):
    openssl = shutil.which("openssl") or pytest.skip("openssl is missing")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 2"
    names = f"-subj /CN=test -addext subjectAltName=DNS:{HOST}"
    subprocess.run([openssl, *request.split(), *names.split()], cwd=tmp_path, capture_output=True, check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Proxy) as server:
        server.seen, server.tls = set(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        server.tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def test_webhooks_and_checks_off_the_machine_use_the_proxy_and_cortex_never_does(make_daemon, proxy, tmp_path):
    daemon = make_daemon(quick=False)
    near = {"name": "near", "url": f"http://127.0.0.1:{daemon.port}/api/v1/health"}
    checks = [FAILING, near, {"name": "far", "url": f"http://{HOST}/up"}]
    daemon.configure(supervisor={"checks": checks, "notify": [{"url": f"https://{HOST}/hook"}]})
    address = f"127.0.0.1:{proxy.server_port}"
    variables = {"HTTPS_PROXY": f"http://me:pw@{address}", "http_proxy": address}
    daemon.start(env=variables | {"SSL_CERT_FILE": str(tmp_path / "cert.pem")})
    daemon.wait_until_delivered()
    assert daemon.http.post(TRIPLES, triple("a")).status == 201
    daemon.wait_for(lambda status: all(check["passing"] for check in status["checks"][1:]) and len(proxy.seen) > 2)
    assert proxy.seen == {
        ("CONNECT", f"{HOST}:443", "Basic bWU6cHc="),
        ("POST", "/hook", "unhealthy"),
        ("GET", f"http://{HOST}/up", None),
    }


def test_loopback_and_the_hosts_of_no_proxy_are_reached_directly(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", ".lan.invalid")
    direct = ["https://localhost/", "https://[::1]:8/", "https://127.0.0.9/", "https://me@nas.lan.invalid:8/"]
    assert [proxy_for(url) for url in (*direct, f"http://{HOST}/")] == [None] * 5
    assert proxy_for(f"https://{HOST}/") == "http://127.0.0.1:1"


def test_checks_and_notify_commands_get_no_token_and_no_secret_of_cortex(make_daemon, tmp_path):
    files = tmp_path / "check", tmp_path / "notify"
    check, notify = ({"command": ["sh", "-c", 'env > "$0.new"; mv "$0.new" "$0"', str(file)]} for file in files)
    supervisor = {"checks": [FAILING, check | {"name": "env"}], "notify": [notify]}
    daemon = make_daemon(cortex={"authToken": "Bearer brief"}, supervisor=supervisor, quick=False)
    open_remote(daemon, clients=[{"name": "laptop", "token": "${LAPTOP}"}])
    secrets = {"LAPTOP": WRITER, "HEADER": f"Bearer {WRITER}", "OURS": "brief"}
    secrets |= {"AINGLE_JWT_SECRET": "j" * 48, "AINGLE_ADMIN_PASSWORD": "p" * 20}
    daemon.start(env=secrets | {"MAIL_PASSWORD": "its own"})
    for file in files:
        wait_until(file.exists, what=file.name)
        names = {line.partition("=")[0] for line in file.read_text().splitlines()}
        assert (names & secrets.keys(), {"PATH", "MAIL_PASSWORD"} <= names) == (set(), True)


def test_a_notify_command_may_send_in_the_background(make_daemon, tmp_path):
    sent = tmp_path / "sent"
    once_it_has_gone = 'said=$(cat); (while kill -0 $$; do sleep 0.05; done; sleep 0.3; echo "$said" > "$0") &'
    notify = [{"command": ["sh", "-c", once_it_has_gone, str(sent)]}]
    make_daemon(supervisor={"checks": [FAILING], "notify": notify}, quick=False).start()
    assert json.loads(wait_until(lambda: sent.exists() and sent.read_text(), what="the message"))["kind"] == "unhealthy"
