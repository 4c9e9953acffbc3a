import sys
from collections import Counter

import pytest

from tests.proxy.wire import arrivals
from tests.support.api import FALLBACK, HEALTH, TRIPLES
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import Http, wait_until

ORDINARY_PROBES = {"health": {"intervalMs": 1000}}


def read_until_throttled(http):
    """How many reads succeeded, and the answer that ended them."""
    for count in range(400):
        if (answer := http.get(TRIPLES)).status != 200 or answer.headers[FALLBACK]:
            return count, answer
    raise AssertionError("never throttled")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has many loopback addresses")
def test_requests_move_from_lane_to_lane_and_leave_the_default_address_alone(daemon, name):
    assert {daemon.http.get(f"{TRIPLES}?subject={name}").status for _ in range(250)} == {200}
    sources = Counter(each["source"] for each in arrivals(daemon, name))
    assert sources.total() == 250
    assert len(sources) > 1
    assert "127.0.0.1" not in sources


def test_a_429_is_resent_even_for_a_harmful_write_and_is_no_failure(daemon, name):
    daemon.tune({"maxRetries": 0, "circuitThreshold": 1})
    daemon.fault({"path": f"/{name}", "status": 429, "times": 2})
    assert (daemon.http.post(f"/{name}").status, len(arrivals(daemon, name))) == (404, 3)
    assert daemon.status()["breakers"]["other"] == "closed"


def test_on_one_lane_requests_are_paced_then_get_429_while_probes_get_through(make_daemon):
    daemon = make_daemon(real_cortex(), supervisor={"lanes": 1, "holdMs": 0, **ORDINARY_PROBES}).start()
    count, refused = read_until_throttled(daemon.http)
    assert count > 80
    assert (refused.status, refused.json["code"], refused.headers["Retry-After"]) == (429, "RATE_LIMIT_EXCEEDED", "1")
    assert "components" in Http(daemon.upstream_port).get(HEALTH).json, "nothing was left for probes"

    daemon.configure(supervisor={"holdMs": 15_000})
    assert daemon.control("POST", "reload").status == 200
    paced = [daemon.http.get(TRIPLES) for _ in range(2)]
    assert [(answer.status, answer.headers[FALLBACK]) for answer in paced] == [(200, None)] * 2
    status = daemon.status()
    assert (status["status"], status["cortex"]["restarts"], status["lanes"]) == ("healthy", 0, 1)


def test_an_attached_cortex_gets_one_lane_and_its_429s_are_signs_of_life(make_daemon):
    daemon = make_daemon(False, supervisor={"holdMs": 0, "health": {"intervalMs": 20, "failures": 1}})
    with BareCortex(real_cortex(), daemon.layout.data, port=daemon.upstream_port):
        daemon.start()
        assert read_until_throttled(daemon.http)[1].status == 429
        wait_until(lambda: Http(daemon.upstream_port).get(HEALTH).status == 429)
        since = daemon.status()["uptimeSeconds"]
        status = daemon.wait_for(lambda status: status["uptimeSeconds"] > since + 0.3, "many more probes")
        assert (status["status"], status["lanes"], daemon.incidents("detach")) == ("healthy", 1, [])
        assert daemon.http.get(HEALTH).json["status"] == "healthy"
