import pytest

from cortex_supervisor.policy.liveness import Liveness, Sign


def after(*signs, requests_succeeded=False):
    liveness = Liveness()
    for sign in signs:
        liveness.observe(sign, requests_succeeded=requests_succeeded)
    return liveness


def test_silence_and_unhealthy_add_up():
    assert after(Sign.SILENT, Sign.UNHEALTHY, Sign.SILENT).failures == 3


@pytest.mark.parametrize("sign", [Sign.HEALTHY, Sign.DEGRADED, Sign.ALIVE])
def test_any_sign_of_life_ends_a_run_of_failures(sign):
    assert after(Sign.SILENT, Sign.SILENT, sign).failures == 0


def test_requests_that_succeed_excuse_silence_but_not_unhealthy():
    assert after(Sign.SILENT, Sign.SILENT, requests_succeeded=True).failures == 0
    assert after(Sign.UNHEALTHY, Sign.UNHEALTHY, requests_succeeded=True).failures == 2


def test_cortexs_last_verdict_stands_until_it_gives_another():
    assert after(Sign.DEGRADED, Sign.ALIVE, Sign.SILENT).said is Sign.DEGRADED
    assert after(Sign.DEGRADED, Sign.HEALTHY).said is Sign.HEALTHY


def test_a_costly_health_route_is_spared_only_while_all_is_well():
    assert not after(Sign.HEALTHY).wants_scan(since_scan=5, scan_cost=0.2)
    assert after(Sign.HEALTHY).wants_scan(since_scan=41, scan_cost=0.2)
    assert after(Sign.DEGRADED).wants_scan(since_scan=5, scan_cost=0.2)
    assert after(Sign.HEALTHY, Sign.SILENT).wants_scan(since_scan=5, scan_cost=0.2)
