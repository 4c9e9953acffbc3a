"""What the tests of an outage share."""

import base64
import json
import os
import signal
from contextlib import contextmanager, suppress

from cortex_supervisor.cortex.triples import Triple
from tests.support.api import FALLBACK, TRIPLES, triple

BATCH = f"{TRIPLES}/batch"
FORGET = "/api/v1/memory"


def kind(answer):
    return answer.status, answer.headers[FALLBACK]


def queued(answer):
    assert kind(answer) == (202, "queued"), answer
    return answer.json


def queue_triples(daemon, *names):
    return [queued(daemon.http.post(TRIPLES, triple(name)))["id"] for name in names]


def path_of(name):
    return f"{TRIPLES}/{Triple(**triple(name)).id()}"


def bring_back(daemon, *faults):
    """Installs a stand-in that has these faults from each start."""
    daemon.install(standin_env={"STANDIN_FAULTS": json.dumps(faults)})
    daemon.wait_for_state("running")


def creates_received(daemon):
    return [json.loads(base64.b64decode(each["body"]))["object"] for each in daemon.received(TRIPLES, "POST")]


def listed(daemon):
    return daemon.control("GET", "queue").json["writes"]


def wait_for_queue(daemon, *, pending, rejected):
    def reached(status):
        return (status["journal"]["pending"], status["journal"]["rejected"]) == (pending, rejected)

    return daemon.wait_for(reached, f"{pending} waiting and {rejected} rejected writes")


def reasons_in(status):
    return {reason["code"]: reason["message"] for reason in status["reasons"]}


def wait_for_verdict(daemon, verdict, *codes):
    def reached(status):
        return status["status"] == verdict and reasons_in(status).keys() == set(codes)

    return reasons_in(daemon.wait_for(reached, f"{verdict} because of {codes}"))


NO_ARCHIVE_READS = {"archive": {"reads": False}}


def take_away(daemon):
    """Cortex dies and cannot come back until it is installed again."""
    pid = daemon.wait_for(lambda status: status["archive"]["state"] == "ready" and status["cortex"]["pid"])["cortex"][
        "pid"
    ]
    daemon.binary.unlink()
    os.kill(pid, signal.SIGKILL)
    daemon.wait_for_state("absent")


@contextmanager
def frozen(daemon):
    pid = daemon.child_pid
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
