"""What a machine's own rest leaves on record."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from cortex_supervisor.admin import outages
from cortex_supervisor.admin.last_run import Run
from cortex_supervisor.policy.outage import NO_DAEMON

NIGHT = 8 * 3600


@pytest.fixture
def machine(monkeypatch):
    machine = SimpleNamespace(booted=1e9, awake=20.0, asleep=0.0)

    def uptime():
        return machine.awake + machine.asleep

    clocks = SimpleNamespace(monotonic=lambda: machine.awake, time=lambda: machine.booted + uptime())
    monkeypatch.setattr(outages, "time", clocks)
    monkeypatch.setattr(outages, "uptime", uptime)
    monkeypatch.setattr(outages.psutil, "boot_time", lambda: machine.booted)
    return machine


@pytest.mark.parametrize(("still", "asleep", "frozen"), [(6, NIGHT, 0), (6, 0, 6), (600, NIGHT, 600)])
def test_falling_asleep_is_no_freeze(machine, still, asleep, frozen):
    recorder = outages.OutageRecorder(Mock(), Mock())
    machine.awake += still
    machine.asleep += asleep
    assert (recorder.unseen_wait(), recorder.outages.present is not None) == (frozen, frozen > 0)


@pytest.mark.parametrize(("stopped", "away"), [(True, 20), (False, NIGHT + 20)], ids=["shutdown", "power cut"])
def test_the_night_after_a_shutdown_is_no_outage(machine, stopped, away):
    recorder, seen_at = outages.OutageRecorder(Mock(), Mock()), machine.booted - NIGHT
    recorder.take_over(SimpleNamespace(found=Run(stopped=stopped, outage_began=seen_at - 3), seen_at=seen_at))
    outage = recorder.outages.present
    assert (outage.toll.counts[NO_DAEMON] / 1000, machine.awake - outage.began) == (away, away + 3)
