"""What only the stand-in does: fail on request, and tell what it saw."""

import base64
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.contract.samples import TRIPLE
from tests.standin import install
from tests.support.binaries import BareCortex
from tests.support.net import Http, wait_until

HEALTH = "/api/v1/health"


def standin_in(folder, **env):
    launcher = install(folder / "a b" / "aingle-cortex", env={f"STANDIN_{key}": value for key, value in env.items()})
    return BareCortex(launcher, folder)


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    with standin_in(tmp_path_factory.mktemp("faults"), VERSION="0.5.0") as server:
        yield server


def inject(server, *rules):
    assert server.http.post("/_standin/faults", rules).status == 200


def create(server, subject):
    return server.http.post(TRIPLE, {"subject": subject, "predicate": "p", "object": 1})


def exists(server, subject):
    return server.http.get(f"{TRIPLE}?subject={subject}").json["total"] == 1


def test_a_rule_answers_the_requests_that_it_matches_so_many_times(standin, name):
    inject(
        standin,
        {"method": "POST", "path": TRIPLE, "bodyContains": name, "times": 2, "status": 503, "headers": {"X-A": "b"}},
        {"path": HEALTH, "status": 200, "body": {"status": "degraded"}},
    )
    assert create(standin, "another").status == 201
    answers = [create(standin, name) for _ in range(3)]
    assert [(answer.status, answer.headers["x-a"]) for answer in answers] == [(503, "b"), (503, "b"), (201, None)]
    assert standin.http.get(HEALTH).json == {"status": "degraded"}


@pytest.mark.parametrize("apply", [False, True])
def test_a_reset_or_a_hang_applies_the_write_only_if_told_to(standin, name, apply):
    inject(standin, {"method": "POST", "apply": apply, "reset": True})
    with pytest.raises(ConnectionResetError):
        create(standin, name)
    assert exists(standin, name) == apply

    inject(standin, {"method": "POST", "apply": apply, "hang": True})
    with pytest.raises(TimeoutError):
        Http(standin.port, timeout=0.1).post(TRIPLE, [f"{name}2", "p", 1])
    assert exists(standin, f"{name}2") == apply


def test_a_gate_holds_a_request_until_it_is_opened(standin, name):
    def seen():
        requests = standin.http.get("/_standin/requests").json
        return [request for request in requests if name.encode() in base64.b64decode(request["body"])]

    inject(standin, {"method": "POST", "gate": "g", "delayMs": 1})
    with ThreadPoolExecutor() as pool:
        held = pool.submit(create, standin, name)
        (request,) = wait_until(seen)
        applied_early = exists(standin, name)
        standin.http.post("/_standin/open/g")
    assert (applied_early, held.result().status) == (False, 201)
    assert (request["method"], request["target"], request["source"][:4]) == ("POST", TRIPLE, "127.")
    assert ["Content-Type", "application/json"] in request["headers"]


def test_raw_bytes_are_sent_as_they_are(standin):
    inject(standin, {"raw": "not \xff HTTP"})
    with socket.create_connection(("127.0.0.1", standin.port), 20) as client:
        client.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert client.makefile("rb").read() == b"not \xff HTTP"


def test_a_misspelt_rule_is_refused(standin):
    answer = standin.http.post("/_standin/faults", [{"staus": 500}])
    assert (answer.status, "staus" in answer.json["error"]) == (400, True)


def test_it_describes_its_process_floods_its_output_and_leaves_an_orphan(standin):
    inject(standin)
    process = standin.http.get("/_standin/process").json
    assert (process["pid"], process["argv"][1:3]) == (standin.pid, ["--host", "127.0.0.1"])
    assert process["environment"]["STANDIN_VERSION"] == standin.http.get("/api/v1/stats").json["server"]["version"]
    assert {"0", "1", "2"} < process["descriptors"].keys()

    standin.http.post("/_standin/spew", {"bytes": 1000, "lineBytes": 50})
    assert standin.output.count("spew \ufffd") == 40

    orphan = standin.http.post("/_standin/orphan").json["pid"]
    session = os.getsid(orphan)
    os.kill(orphan, signal.SIGKILL)
    assert session == orphan


def test_rules_from_the_environment_outlive_the_deaths_that_they_cause(tmp_path):
    rules = '[{"path": "/exit", "exit": 7}, {"path": "/kill", "kill": true}]'
    server = standin_in(tmp_path, FAULTS=rules)
    for path, code in [("/exit", 7), ("/kill", -signal.SIGKILL)]:
        with server:
            with pytest.raises(ConnectionError):
                server.http.get(path)
            assert server.process.wait(20) == code


def test_it_can_panic_at_start_or_die_after_a_health_check(tmp_path):
    panicking = standin_in(tmp_path, EXIT_AT_START="101").spawn()
    assert (panicking.process.wait(20), "panicked" in panicking.output) == (101, True)

    with standin_in(tmp_path, START_DELAY_MS="1", DIE_AFTER_HEALTH_MS="1") as server:
        assert server.http.get(HEALTH).status == 200
        assert (server.process.wait(20), "died after" in server.output) == (3, True)


def test_it_can_ignore_sigterm_and_traces_what_happens_to_it(tmp_path):
    trace = tmp_path / "trace"
    with standin_in(tmp_path, IGNORE_SIGTERM="1", TRACE=str(trace)) as server:
        server.process.terminate()
        wait_until(lambda: "signal" in trace.read_text())
        assert server.http.get(HEALTH).status == 200
        assert "SIGTERM received" not in server.output
    lines = [f"start {server.pid}", "request GET /api/v1/memory/stats", "signal SIGTERM", f"request GET {HEALTH}"]
    assert trace.read_text().splitlines() == lines


def test_it_can_forget_one_kind_of_data_at_start(tmp_path):
    for forget, expected in [("", (False, 0)), ("triples", (False, 1)), ("memories", (True, 0))]:
        with standin_in(tmp_path, FORGET=forget) as server:
            assert (exists(server, "s"), server.http.get("/api/v1/memory/stats").json["stm_count"]) == expected
            create(server, "s")
            server.http.post("/api/v1/memory/remember", {"entry_type": "t", "data": 1})
            server.terminate()
