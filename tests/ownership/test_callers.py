"""The main port admits our own account, root and `accounts`."""

import http.client
import json
import os
import pwd
import signal
import socket
import subprocess
from contextlib import closing

import pytest

from cortex_supervisor.ownership.callers import UNKNOWN, Callers
from tests.support.accounts import STRANGER, as_account
from tests.support.api import TRIPLES, stored_triples
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.recovery import create

pytestmark = pytest.mark.usefixtures("own_loopback")


def test_another_account_gets_health_and_metrics_and_nothing_else(make_daemon):
    daemon = make_daemon(real_cortex(), quick=False, hidden=True).start()
    create(daemon.http, "secret")
    [stored] = daemon.http.get(TRIPLES).json["triples"]
    with as_account(STRANGER):
        refused = [
            daemon.http.get(TRIPLES),
            daemon.http.delete(f"{TRIPLES}/{stored['id']}"),
            daemon.http.post("/api/v1/health", {}),
            *map(daemon.http.get, ("/api/v1/health/../triples", "/_supervisor/status", "/_supervisor/events")),
            *map(daemon.http.get, ("/_supervisor/memory", "/_supervisor/memory/entries")),
        ]
        served = [daemon.http.get(path) for path in ("/health", "/api/v1/health", "/_supervisor/metrics")]
    assert {(each.status, "supervisor.accounts" in each.json["error"]) for each in refused} == {(403, True)}
    assert [each.status for each in served] == [200, 200, 200]
    assert stored_triples(daemon.http) == ["secret"]


def test_a_caller_that_has_left_before_it_is_accepted_is_not_taken_for_root(make_daemon):
    daemon = make_daemon(hidden=True).start()
    body = json.dumps({"subject": "a:b", "predicate": "a:c", "object": "smuggled"})
    head = f"POST {TRIPLES} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    daemon.process.send_signal(signal.SIGSTOP)
    with as_account(STRANGER), socket.create_connection(("127.0.0.1", daemon.port)) as caller:
        caller.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    daemon.process.send_signal(signal.SIGCONT)
    counted = b'"ACCOUNT_NOT_ALLOWED"} 1'
    wait_until(lambda: counted in daemon.http.get("/_supervisor/metrics").body, what="the refusal")
    assert stored_triples(daemon.http) == []


def test_a_reload_lets_an_account_in_and_puts_it_out_of_an_open_connection(make_daemon):
    daemon, nobody = make_daemon(hidden=True).start(), pwd.getpwnam("nobody").pw_uid
    with closing(http.client.HTTPConnection("127.0.0.1", daemon.port)) as connection:
        with as_account(nobody):
            connection.connect()
        for accounts, status in ((["nobody"], 200), ([nobody], 200), ("any", 200), ([STRANGER, "no-such"], 403)):
            daemon.configure(supervisor={"accounts": accounts})
            assert daemon.control("POST", "reload").status == 200
            connection.request("GET", TRIPLES)
            answer = connection.getresponse()
            assert answer.status == status, answer.read()
            answer.read()
    assert "no account named no-such" in daemon.run("doctor").stdout
    for wrong in ("nobody", [-1], [True], [""]):
        daemon.configure(supervisor={"accounts": wrong})
        assert "expected a list of names or uids" in daemon.control("POST", "reload").json["error"]


@pytest.mark.parametrize(
    ("listens", "called"), [("127.0.0.1",) * 2, ("::1",) * 2, ("::", "127.0.0.1"), ("0.0.0.0", "192.0.2.1")]
)
def test_the_account_is_told_on_every_local_address_and_another_host_has_none(listens, called):
    subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
    family = socket.AF_INET6 if ":" in listens else socket.AF_INET
    server = socket.create_server((listens, 0), family=family, dualstack_ipv6=listens == "::")
    with server, closing(Callers()) as callers:
        for uid, told in ((os.geteuid(), None), (STRANGER, STRANGER)):
            with as_account(uid):
                caller = socket.create_connection((called, server.getsockname()[1]))
            connection, peer = server.accept()
            with connection:
                caller.shutdown(socket.SHUT_WR)
                assert callers.other_account(connection, peer) == told
                caller.close()
                assert callers.other_account(connection, peer) == UNKNOWN
                with socket.create_server((peer[0], 0), family=family, dualstack_ipv6=listens == "::") as roots:
                    assert callers.other_account(connection, roots.getsockname()) == UNKNOWN
                if family == socket.AF_INET:
                    assert callers.other_account(connection, ("192.0.2.2", 5000)) is None
