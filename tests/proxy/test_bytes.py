import gzip
import json
import socket
import time
from email.utils import parsedate_to_datetime
from urllib.parse import quote

import pytest

from tests.proxy.wire import arrivals, chunked, exchange, head, read, send
from tests.support.api import FALLBACK, REMEMBER, TRIPLES, memory, triple
from tests.support.binaries import real_cortex
from tests.support.net import Http


def test_the_target_reaches_cortex_byte_for_byte(daemon, name):
    target = "/a%2Fb/%3A%7E//x?q=%2B+%25&q=2"
    assert daemon.http.get(target, headers={"X-Name": name}).status == 404
    assert [each["target"] for each in arrivals(daemon, name)] == [target]


@pytest.mark.slow
def test_long_targets_and_encoded_utf_8_get_the_answer_of_the_real_cortex(make_daemon):
    daemon = make_daemon(real_cortex()).start()
    assert daemon.http.post(TRIPLES, triple("é日本")).status == 201
    query = f"{TRIPLES}?subject=test:"
    targets = [query + quote("é日本"), quote("/é"), query.ljust(20_000, "x"), query.ljust(65_534, "x")]
    requests = [head(f"GET {target}") for target in targets]
    ours, bare = ([exchange(server, request) for request in requests] for server in (daemon, daemon.upstream))
    assert [(each.status, each.body) for each in ours] == [(each.status, each.body) for each in bare]
    assert [each.status for each in ours] == [200, 404, 200, 200]
    assert ours[0].json["total"] == 1
    assert [len(each.headers.get_all("Date")) for each in ours] == [1] * 4


@pytest.mark.parametrize("query", [b"caf\xe9", "café".encode(), b"x" * 65_535], ids=["not UTF-8", "raw", "too long"])
def test_a_target_that_the_parser_cannot_take_is_refused(daemon, name, query):
    assert exchange(daemon, head(f"GET /{name}?@").replace(b"@", query)).status == 400
    assert arrivals(daemon, name) == []


def test_every_answer_of_our_own_has_one_date(daemon):
    daemon.fault({"path": TRIPLES, "status": 503})
    started = int(time.time())
    paths = ["/health", "/_supervisor", "/_supervisor/", "/_supervisor/metrics", "/_supervisor/logs", TRIPLES]
    answers = [*map(daemon.http.get, paths), daemon.http.get("/", headers={"Host": "other.test"})]
    assert answers[-2].headers[FALLBACK]
    for answer in answers:
        [date] = answer.headers.get_all("Date")
        assert started <= parsedate_to_datetime(date).timestamp() <= time.time()


def test_bodies_pass_unchanged_both_ways_and_hop_by_hop_headers_do_not(daemon, name):
    question, reply = gzip.compress(b"question" * 99), gzip.compress(b"reply" * 99)
    lines = ["HTTP/1.1 200 OK", "Transfer-Encoding: chunked", "Content-Encoding: gzip", "Connection: X-Hop, close"]
    lines += ["X-Hop: 1", "Set-Cookie: a=1", "Set-Cookie: b=2", f"{FALLBACK}: empty", "", ""]
    daemon.fault({"path": "/zip", "raw": "\r\n".join(lines) + chunked(reply[:9], reply[9:]).decode("latin-1")})
    kept = ["Content-Encoding: gzip", "Accept-Encoding: gzip", "X-Twice: 1", "X-Twice: 2"]
    request = head(f"POST /zip/{name}", *kept, "Transfer-Encoding: chunked", "Connection: X-Hop", "X-Hop: 1")

    answer = exchange(daemon, request + chunked(question[:9], question[9:]))

    assert answer.body == reply
    assert [(key.lower(), value) for key, value in answer.headers.items()] == [
        ("content-encoding", "gzip"),
        ("set-cookie", "a=1"),
        ("set-cookie", "b=2"),
        ("content-length", str(len(reply))),
    ]
    [arrived] = arrivals(daemon, name)
    assert arrived["body"] == question
    assert list(map(": ".join, arrived["headers"])) == ["Host: localhost", *kept, f"content-length: {len(question)}"]


def test_an_answer_may_end_with_its_connection_but_one_cut_short_is_no_answer(daemon):
    daemon.fault(
        {"path": "/whole", "raw": "HTTP/1.1 200 OK\r\n\r\nall of it"},
        {"path": "/part", "raw": "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nsome of it"},
    )
    assert daemon.http.get("/whole").body == b"all of it"
    assert daemon.http.get("/part").status == 503


def test_one_connection_carries_head_and_get_in_turn(daemon, name):
    answers = []
    with send(daemon) as connection:
        for method in ("HEAD", "GET"):
            connection.sendall(head(f"{method} {TRIPLES}?subject={name}"))
            answers.append(read(connection, method))
    assert int(answers[0].headers["Content-Length"]) == len(answers[1].body)
    assert answers[1].json["triples"] == []


@pytest.mark.parametrize("header", [{"Host": "other.test"}, {"Origin": "http://other.test"}])
def test_a_foreign_host_or_origin_is_refused_until_a_setting_allows_it(daemon, name, header):
    for path in (f"{TRIPLES}?subject={name}", "/_supervisor/status"):
        answer = daemon.http.get(path, headers=header)
        assert answer.status == 403
        assert "allowedHosts" in answer.json["error"]
    assert arrivals(daemon, name) == []
    daemon.tune(allowedHosts=["other.test"])
    assert daemon.http.get(TRIPLES, headers=header).status == 200


def test_a_fragment_does_not_carry_a_write_past_the_route_table(daemon, name):
    body = json.dumps(memory(name) | {"importance": 1e39}).encode()
    request = head(f"POST {REMEMBER}#x", "Content-Type: application/json", f"Content-Length: {len(body)}")
    assert (exchange(daemon, request + body).status, arrivals(daemon, name)) == (400, [])


@pytest.mark.parametrize("host", ["localhost", "::1"])
def test_the_host_may_be_a_name_or_ipv6_and_cortex_is_given_an_ip_literal(make_daemon, host):
    if host == "::1":
        try:
            socket.create_server((host, 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    daemon = make_daemon(cortex={"host": host})
    daemon.http = Http(daemon.port, host)
    daemon.start()
    assert daemon.http.get(TRIPLES, headers={FALLBACK: "off"}).status == 200
    assert daemon.status()["url"] in (f"http://localhost:{daemon.port}", f"http://[::1]:{daemon.port}")
    assert daemon.upstream.get("/_standin/process").json["argv"][1:3] == ["--host", "127.0.0.1"]
