"""What the routes that need the token say to bad input."""

PATHS = ["/\ud83d", "/\udc80", "/a\0b", "relative", "", 7, None]
BAD_BODIES = {
    "update": [{"candidate": path} for path in PATHS],
    "handover": [{"python": path} for path in PATHS],
    "restore": [{"plan": name} for name in ("\ud83d", "../journal", "", 7)],
    "queue/retry": [{"all": "\ud83d"}],
    "queue/drop": [{"\ud83d": 1}],
    "archive/catch-up": [{"whole": "\ud83d"}],
}


def test_bad_input_gets_400_and_a_path_to_nothing_gets_409(make_daemon):
    daemon = make_daemon().start()
    for route, bodies in BAD_BODIES.items():
        for body in [*bodies, [], "text"]:
            answer = daemon.control("POST", route, body)
            assert (answer.status, answer.json["code"]) == (400, "INVALID_INPUT"), (route, body)
    for target in ("queue?limit=-1", "queue?limit=%ED%A0%BD", "logs?wait=nan", f"logs?after={'9' * 400}"):
        assert daemon.control("GET", target).status == 400, target
    too_long = str(daemon.home / ("x" * 5000))
    for route, body in {
        "update": {"candidate": too_long},
        "handover": {"python": too_long},
        "restore": {"plan": "no"},
    }.items():
        assert daemon.control("POST", route, body).status == 409, route
    assert daemon.status()["cortex"]["restarts"] == 0
