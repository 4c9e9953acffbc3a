"""Random histories of several clients, with clock steps, undos, undos of undos, moves and purges, against a model."""

import json
import random
import time

import pytest
from click.testing import CliRunner

from cortex_supervisor.backup.records import reading
from cortex_supervisor.cli import archive, cli
from cortex_supervisor.cli import restore as restore_command
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.journal import feed
from tests.support import api
from tests.support.archive import wait_until_archived
from tests.support.backup import Client
from tests.support.recovery import MEMORY

CLIENTS = ("ada", "bob", "rogue")
STEPS = 60


class Clock:
    """The wall clock of the daemon's feed and of the command."""

    ahead = 0.0

    def time(self):
        return time.time() + self.ahead


class Model:
    """Every change as a client, a name and whether it stores. A point in the history is a length of that list."""

    def __init__(self):
        self.log = []

    def live(self, point=None):
        return {name for name, stores in {name: stores for _, name, stores in self.log[:point]}.items() if stores}

    def become(self, client, wanted):
        self.log += [(client, name, name in wanted) for name in sorted(wanted ^ self.live())]

    def undo(self, point, client):
        undoer = client if client.startswith("restore") else f"restore:{client}"
        wanted = self.live()
        for name in {name for _, name, _ in self.log}:
            places = [place for place in range(point, len(self.log)) if self.log[place][1] == name]
            by_others = [place for place in places if self.log[place][0] not in (client, undoer, "restore")]
            own = [place for place in places if self.log[place][0] == client and place > max(by_others, default=-1)]
            if own := [place for place in own if self.live(place) != self.live(place + 1)]:
                wanted = wanted - {name} | self.live(own[0]) & {name}
        self.become(undoer, wanted)


class History:
    def __init__(self, start_here, seed, clock):
        self.start_here, self.random, self.clock = start_here, random.Random(seed), clock
        self.model, self.ids, self.dates = Model(), {}, {}
        self.start()

    def start(self):
        self.daemon = self.start_here(supervisor={"journal": {"flushMs": 20}})
        wait_until_archived(self.daemon)
        self.points, self.last_undo = [], None

    def command(self, *arguments):
        result = CliRunner().invoke(cli, [*map(str, arguments), "--config", str(self.daemon.config)])
        assert result.exit_code == 0, (arguments, result.output, result.exception)
        return result.stdout

    def note_point(self):
        self.daemon.control("POST", "archive/catch-up")
        with reading(self.daemon.layout.archive) as records:
            self.points.append((len(self.model.log), records.last_change + 1, self.clock.time()))

    def write(self):
        self.note_point()
        name = self.random.choice(CLIENTS)
        client, live = Client(self.daemon.http, name), self.model.live()
        memories = sorted(each for each in live if each.startswith("m"))
        if self.random.random() < 0.6:
            entry, stores = f"t{self.random.randrange(4)}", self.random.random() < 0.6
            if stores:
                self.daemon.http.post(api.TRIPLES, api.triple(entry), headers={"X-Cortex-Client": name})
            elif entry in live:
                client.delete(Triple(**api.triple(entry)).id())
            else:
                return self.points.pop()
        elif stores := not memories or self.random.random() < 0.5:
            entry = f"m{len(self.ids)}"
            self.ids[entry] = [client.remember(entry)]
            self.dates[entry] = max(time.time(), self.clock.time())  # Cortex's clock is not stepped.
        else:
            client.forget(self.random.choice(self.ids[entry := self.random.choice(memories)]))
        return self.model.log.append((name, entry, stores))

    def step_the_clock(self):
        self.clock.ahead += self.random.choice((-7200, 7200))
        self.points = [(point, number, None) for point, number, _ in self.points]

    def undo(self):
        if not self.points:
            return
        point, number, at = self.random.choice(self.points)
        client = self.random.choice((None, *CLIENTS))
        # By time, a point before a step of the clock is the subject of other tests.
        where = ("--to", archive.exact_time(at)) if at and self.is_unambiguous(at) else ("--before", number)
        before = len(self.model.log)
        self.model.undo(point, client) if client else self.model.become("restore", self.model.live(point))
        shown = json.loads(
            self.command("restore", *where, *(("--client", client) if client else ()), "--yes", "--json")
        )
        assert sum(shown["add"].values()) + sum(shown["delete"].values()) == len(self.model.log) - before
        self.last_undo = shown["undo"] and (before, shown["undo"])

    def is_unambiguous(self, at):
        with reading(self.daemon.layout.archive) as records:
            times = [dated for _, dated in records.times()]
        return at > records.begins.at and times == sorted(times, reverse=True)

    def undo_the_undo(self):
        if self.last_undo:
            point, command = self.last_undo
            self.model.undo(point, command[-1])
            self.command(*command, "--yes")

    def purge(self):
        self.command("history", "purge", "--yes")
        self.points, self.last_undo = [], None

    def move(self):
        self.command("backup", backup := self.daemon.home / "backup.gz", "--force")
        self.start()
        self.command("restore", backup, "--yes")
        live, self.model = self.model.live(), Model()
        self.model.become("restore", live)

    def check(self):
        http = self.daemon.http
        assert sorted(api.stored_triples(http) + api.stored_memories(http)) == sorted(self.model.live())
        for memory in http.post(api.RECALL, {}, headers=api.STRICT).json:
            self.ids[memory["data"]].append(memory["id"])
            assert int(memory["created_at"]) / 1e6 <= self.dates[memory["data"]]

    def forget_all_by_their_first_ids(self):
        for given in self.ids.values():
            assert self.daemon.http.delete(f"{MEMORY}/{given[0]}").status == 204
        assert api.stored_memories(self.daemon.http) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_random_history_keeps_to_the_model(start_here, monkeypatch, seed):
    clock = Clock()
    for module in (feed, restore_command):
        monkeypatch.setattr(module, "time", clock)
    history = History(start_here, seed, clock)
    steps = [history.write] * (STEPS - 21) + [history.undo] * 11 + [history.undo_the_undo] * 5
    steps += [history.step_the_clock] * 3 + [history.purge, history.move]
    history.random.shuffle(steps)
    for step in steps:
        step()
        history.check()
    history.forget_all_by_their_first_ids()
