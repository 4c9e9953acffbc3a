"""Settings and clients for the `remote` listener."""

import http.client
import shutil
import ssl
import subprocess

import pytest

from tests.support.net import Answer, Http, free_port

WRITER, READER = "the-writers-own-token", "the-readers-own-token"
CLIENTS = [{"name": "laptop é", "token": WRITER}, {"name": "dashboard", "token": READER, "readOnly": True}]


def open_remote(daemon, **settings):
    """Adds the listener to the settings, and returns a client that has the writer's token."""
    remote = {"host": "127.0.0.1", "port": free_port(), "clients": CLIENTS} | settings
    daemon.configure(supervisor={"remote": remote})
    return Bearer(remote["port"], WRITER)


class Bearer(Http):
    def __init__(self, port, token):
        super().__init__(port)
        self.token = token

    def request(self, *arguments, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        return super().request(*arguments, headers=headers, **options)


def make_certificate(folder):
    """Writes cert.pem and key.pem, and returns a context that trusts this certificate alone."""
    openssl = shutil.which("openssl") or pytest.skip("openssl is missing")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 2"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *request.split(), *names.split()], cwd=folder, capture_output=True, check=True)
    return ssl.create_default_context(cafile=folder / "cert.pem")


def get_over_tls(port, context, path, token=WRITER):
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)
    try:
        connection.request("GET", path, headers={"Authorization": token})
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()
