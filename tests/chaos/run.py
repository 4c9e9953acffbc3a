"""One run: rounds of faults under load, each followed by a comparison with the model."""

import random
import time
from typing import NamedTuple

from tests.chaos.clients import Load
from tests.chaos.contents import read_contents, read_history
from tests.chaos.model import Model
from tests.chaos.targets import PATIENCE, VERSION
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import wait_until

FAULTS_PER_ROUND = 15


class Strike(NamedTuple):
    at: float
    fault: str
    state: str
    """What the daemon said of Cortex just before."""


class Run:
    def __init__(self, target, seed):
        self.target = target
        self.seed = seed
        self.model = Model()
        self.strikes = []
        self.comparisons = 0
        self._refills, self._history_since = 0, 0.0
        self.started = time.monotonic()
        self._load = Load(seed, target.http, self.model)
        target.vandalise = self._load.vandalise

    def carry_out(self, faults, seconds):
        target, deadline = self.target, self.started + seconds
        target.start()
        target.settle()
        self._load.store_many_memories()
        while len(self.strikes) < faults and time.monotonic() < deadline:
            until = min(faults, len(self.strikes) + FAULTS_PER_ROUND)
            with self._load.running():
                time.sleep(0.2)
                while len(self.strikes) < until and time.monotonic() < deadline:
                    self._strike(random.Random(f"{self.seed} fault {len(self.strikes)}"))
                target.wait_until_serving()
            target.settle()
            self._compare_history()
            self._load.delete_strays(self._compare(target.http, f"the check after fault {len(self.strikes)}"))
            elapsed, findings = time.monotonic() - self.started, len(self.model.findings) + len(target.problems)
            print(f"{elapsed:5.0f} s: {len(self.strikes)} faults, {findings} findings", flush=True)
        target.stop()
        with BareCortex(real_cortex(VERSION), target.data) as cortex:
            self._compare(cortex.http, "a bare Cortex after the clean stop")

    def _strike(self, random):
        target = self.target
        (fault,) = random.choices(list(target.FAULTS), list(target.FAULTS.values()))
        self._wait_for_a_moment(random)

        def struck():
            strike = Strike(state=target.state(), at=time.monotonic(), fault=fault)
            if getattr(target, fault)(random):
                return strike
            target.wait_for_a_child()
            return None

        self.strikes.append(wait_until(struck, timeout=PATIENCE, what=f"a chance to {fault}"))

    def _wait_for_a_moment(self, random):
        (moment,) = random.choices(("at once", "start-up", "recovery", "service"), (2, 2, 2, 4))
        if random.random() < 0.5 and self.target.wait_for_an_order():
            moment = "at once"
        match moment:
            case "at once":
                time.sleep(0.4 * random.random() ** 2)
            case "start-up":
                self.target.wait_for_a_child()
                time.sleep(random.uniform(0, 0.08))
            case "recovery":
                self.target.wait_until_serving()
                time.sleep(random.uniform(0, 0.03))
            case "service":
                self.target.wait_until_serving()
                time.sleep(0.05 + 1.2 * random.random() ** 3)

    def _compare(self, http, where):
        contents = read_contents(http)
        self.model.check([(each.store, each.name) for each in contents], where, at=time.monotonic())
        self.comparisons += 1
        return contents

    def _compare_history(self):
        if (lines := self.target.history()) is None:
            return
        refills = sum(count for damage, count in self.target.damages.items() if "archive" in damage)
        refills += sum(strike.fault == "purge" for strike in self.strikes)
        if refills != self._refills:
            self._refills, self._history_since = refills, time.monotonic()
        self.model.check_history(read_history(lines), whole_since=self._history_since, at=time.monotonic())
