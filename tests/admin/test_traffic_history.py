from collections import Counter

import pytest

from cortex_supervisor.admin.traffic_history import DAY, MOST_CLIENTS, Sample, TrafficHistory

NOON = 1_800_000_000


@pytest.fixture
def path(tmp_path):
    return tmp_path / "traffic.jsonl"


def sample(client="agent", count=1, outcome="success", bucket="le0.001"):
    return Sample(
        Counter({outcome: count, bucket: count}), {client: Counter({outcome: count})}, 0.9 * float(bucket[2:])
    )


def loaded(path, now):
    history = TrafficHistory(path)
    history.load(now)
    return history


def test_a_slow_minute_can_be_found_hours_later_by_the_next_daemon(path):
    history = TrafficHistory(path)
    for at, each in [(1, sample(count=90)), (31, sample("other", 10, "fallback", "le5")), (61, sample())]:
        history.add(NOON + at, each)
        history.save()
    report = loaded(path, NOON + 20_000).report(NOON + 20_000, DAY)
    slow, usual = report["points"]
    assert (slow["at"], slow["requests"], slow["fallbacks"], usual["at"]) == (NOON, 100, 10, NOON + 60)
    assert (slow["p50"] <= 0.001, 2.5 < slow["p99"] <= 4.5, slow["slowest"], usual["slowest"]) == (
        True,
        True,
        4.5,
        0.0009,
    )
    assert [tuple(client.values()) for client in report["clients"]] == [("agent", 91, 0, 0), ("other", 10, 10, 0)]


def test_a_day_is_kept_and_rewriting_the_file_counts_nothing_twice(path, monkeypatch):
    monkeypatch.setattr("cortex_supervisor.admin.traffic_history.LINES_BEFORE_REWRITE", 50)
    history, moments = TrafficHistory(path), [*range(0, 2 * DAY, 600), *range(2 * DAY, 2 * DAY + 1500, 5)]
    for at in moments:
        history.add(NOON + at, sample())
        history.save()
    now = NOON + moments[-1]
    for seconds in (600, DAY):
        assert loaded(path, now).report(now, seconds) == history.report(now, seconds)
    assert history.report(now, DAY)["clients"][0]["requests"] == sum(at > moments[-1] - DAY - 60 for at in moments)
    assert len(path.read_text().splitlines()) < 144 + 25 + 132 + 50


def test_names_are_bounded_and_the_busiest_keeps_its_own(path):
    history = TrafficHistory(path)
    for number in range(500):
        history.add(NOON, sample(f"once-{number}"))
    history.add(NOON, sample("busy", 9))
    clients = history.report(NOON, DAY)["clients"]
    assert (len(clients), clients[0]["name"], clients[-1]["name"]) == (MOST_CLIENTS + 1, "busy", "(others)")
    assert sum(client["requests"] for client in clients) == 509


def test_damaged_lines_cost_only_themselves(path):
    history = TrafficHistory(path)
    history.add(NOON, sample())
    history.save()
    wrong = b'{"at":%d,"counts":{"success":"x"},"clients":{},"slowest":1.0}\n' % NOON
    path.write_bytes(path.read_bytes() + b"\xff\x00\n[]\n" + wrong + b'{"at":18')
    history = loaded(path, NOON)
    history.add(NOON, sample())
    history.save()
    assert loaded(path, NOON).report(NOON, DAY)["points"][0]["requests"] == 2


def test_a_newer_format_is_left_as_it_is(path):
    path.write_text('{"version": 2}\nsomething else\n')
    history = loaded(path, NOON)
    history.add(NOON, sample())
    history.save()
    assert path.read_text() == '{"version": 2}\nsomething else\n'
