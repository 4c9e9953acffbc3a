"""Requests written by hand, and what reached the stand-in."""

import base64
import http.client
import socket

from tests.support.net import Answer, wait_until


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def send(daemon, data=b""):
    """`daemon` is anything with a `port`."""
    connection = socket.create_connection(("127.0.0.1", daemon.port), timeout=20)
    connection.sendall(data)
    return connection


def read(connection, method="GET"):
    with http.client.HTTPResponse(connection, method=method) as response:
        response.begin()
        return Answer(response.status, response.headers, response.read())


def exchange(daemon, data):
    with send(daemon, data) as connection:
        return read(connection)


def chunked(*parts):
    return b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (*parts, b""))


def arrivals(daemon, name):
    """The requests that the present stand-in got with `name` in their target, headers or body."""
    requests = daemon.upstream.get("/_standin/requests").json
    decoded = [each | {"body": base64.b64decode(each["body"])} for each in requests]
    return [each for each in decoded if name in f"{each['target']} {each['headers']}" or name.encode() in each["body"]]


def wait_for_arrivals(daemon, name, count=1):
    wait_until(lambda: len(arrivals(daemon, name)) >= count, what=f"{count} requests to reach Cortex")
