"""Faults of the disk and of the files on it. Of the two copies of the data, only one is ever harmed at a time."""

import contextlib
import signal
import sqlite3
import time
from http.client import HTTPException
from types import MappingProxyType

import psutil
import pytest

from cortex_supervisor.archive.file import read_facts
from tests.chaos.targets import PATIENCE, Supervised
from tests.support import damage
from tests.support.disk import Disk
from tests.support.net import wait_until

_LONGEST_FULL = 1.5
_OF_THE_DISK = {"cut_power": 8, "fill_disk": 5}
_OF_FILES = {"damage_graph": 8, "damage_proofs": 6, "damage_snapshot": 6, "damage_archive": 2}


class OnFailingStorage(Supervised):
    def __init__(self, folder, impatient):
        super().__init__(folder, impatient)
        self._layout = self._daemon.layout
        self._older = folder / "older"
        self._older.mkdir()
        self._older_than_the_archive = set()
        """Stores whose past has deletes that the archive knows nothing of. Going back there would undo them."""
        self._was_full = False
        try:
            self._disk = Disk(self.data, megabytes=1024)
        except pytest.skip.Exception as missing:
            print(f"No power cuts and no full disk: {missing.msg}")
            self._disk = None
        self.FAULTS = MappingProxyType({**self.FAULTS, **_OF_FILES, **(_OF_THE_DISK if self._disk else {})})

    def close(self):
        super().close()
        if self._disk:
            self._disk.close()

    def settle(self):
        super().settle()
        for kept in self._layout.set_aside.glob("*"):
            if kept.name.startswith(("journal", "snapshot-lost")):
                self.problems.append(f"{kept.name} was set aside")
            damage.delete(kept)  # Or a long run would fill the disk.
        self._keep_copies()

    def stop(self):
        self._replace_a_broken_child()
        super().stop()

    def cut_power(self, random):
        if not self._archive_is_filled():
            return False
        family = self._freeze_family()

        def kill():
            damage.kill(family)
            self.kill_daemon(random)

        self._disk.cut_power(kill)
        return True

    def fill_disk(self, random):
        if not self._archive_is_filled():
            return False
        self._was_full = True
        with self._disk.full():
            time.sleep(_LONGEST_FULL * random.random())
            if random.random() < 0.3:
                self.kill_child(random)
                time.sleep(0.3 * random.random())
        return True

    def damage_graph(self, random):
        return self._damage_store(self._layout.database, random)

    def damage_proofs(self, random):
        return self._damage_store(self._layout.proofs, random)

    def damage_snapshot(self, random):
        return self._damage_store(self._layout.snapshot, random)

    def damage_archive(self, random):
        """Only after a clean stop, since until then the archive has the only copy of what Cortex has not saved."""
        self._replace_a_broken_child()
        self.settle()
        if not (self._archive_is_filled() and self._stop_cleanly(random)):
            return False
        damage.copy(archive := self._layout.archive, newer := self._older / "newer")
        self._damage(archive, random)
        newer.replace(self._older / archive.name)
        stores = {self._layout.database, self._layout.proofs}
        self._older_than_the_archive = stores
        for store in (*stores, self._layout.snapshot):
            damage.delete(self._older / store.name)
        return True

    def _damage_store(self, store, random):
        """While the daemon runs, after it is killed, or after it has stopped."""
        if not self._archive_is_filled():
            return False
        (daemon,), when = self._daemons(), random.choice(("running", "running", "killed", "stopped"))
        if when == "stopped":
            self._stop_cleanly(random)
        else:
            had_a_child = bool(family := self._freeze_family())
            damage.kill(family)
            if when == "killed" or not had_a_child:  # Or it could be between preparing the files and spawning.
                self.kill_daemon(random)
        self._damage(store, random)
        with contextlib.suppress(psutil.NoSuchProcess):
            daemon.send_signal(signal.SIGCONT)
        return True

    def _damage(self, store, random):
        kinds = [damage.delete, damage.cut_in_half, damage.overwrite, damage.overwrite_a_block]
        older = self._older / store.name

        def put_back_an_older_copy(*_):
            damage.copy(older, store)

        kind = random.choice(kinds + [put_back_an_older_copy] * 2 * older.exists())
        if store in self._older_than_the_archive and (self._is_ordering() or self._layout.update_plan.exists()):
            return  # A rollback would bring its past back.
        if store in self._older_than_the_archive:
            self._older_than_the_archive.remove(store)
            kind = damage.delete
        kind(store, random)
        if kind is put_back_an_older_copy:
            damage.delete(older)  # So that a newer one is made.
        self.damages[f"{store.name}: {kind.__name__.replace('_', ' ')}"] += 1

    def _keep_copies(self):
        """With no write under way. A copy that alone holds an unanswered create would bring it back as a twin."""
        layout = self._layout
        stores = {layout.database, layout.proofs, layout.snapshot} - self._older_than_the_archive
        if wanted := [store for store in stores if store.exists() and not (self._older / store.name).exists()]:
            family = self._freeze_family()
            for store in wanted:
                damage.copy(store, self._older / store.name)
            for process in (*family, *self._daemons()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGCONT)

    def _freeze_family(self):
        """Freezes the daemon and then its children, which it returns."""
        damage.freeze(daemons := self._daemons())
        family = set(self._children())
        with contextlib.suppress(psutil.NoSuchProcess):
            family.update(daemons[0].children(recursive=True))
        damage.freeze(family)
        return family

    def _stop_cleanly(self, random):
        """Says whether it was, which on a busy machine it may not be."""
        self.terminate_daemon(random)
        code = self._daemon.process.wait(PATIENCE)
        damage.kill(self._children())
        if code:
            return False
        with contextlib.closing(sqlite3.connect(self._layout.archive)) as archive:
            return bool(read_facts(archive).get("clean_stop"))

    def _replace_a_broken_child(self):
        """Once its disk has been full, Cortex may fail to save its proofs and not say so."""
        if self._was_full:
            self._was_full = False
            damage.kill(self._children())
            self.settle()

    def _archive_is_filled(self):
        def known():
            if self.state() != "no daemon":
                with contextlib.suppress(OSError, HTTPException, KeyError):
                    return self._daemon.status()["archive"]["state"]
            return None

        return wait_until(known, timeout=PATIENCE, what="the daemon to answer") != "filling"
