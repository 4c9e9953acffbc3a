"""A small file system of its own, which can be filled or lose its power."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.net import wait_until


class Disk:
    """An ext4 image, mounted at `folder`. Raises pytest's skip where that is not allowed."""

    def __init__(self, folder, megabytes=512):
        self.folder = Path(folder)
        self._image = self.folder.with_suffix(".img")
        if os.geteuid():
            pytest.skip("mounting a disk image needs root")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            _run("mkfs.ext4", "-q", "-m0", "-E", "lazy_itable_init=0,lazy_journal_init=0", self._image, f"{megabytes}M")
            self._mount()
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot mount a disk image: {error}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        def unmounted():
            return not self.folder.is_mount() or not subprocess.run(["umount", "-q", self.folder]).returncode

        wait_until(unmounted, timeout=60, what="the disk's last user to end")

    def cut_power(self, kill):
        """Keeps only what has reached the device. Freeze the disk's users first; `kill` is called to end them."""
        copy = self._image.with_suffix(".cut")

        def copied_at_rest():
            before = self._activity()
            _run("cp", "--sparse=always", self._image, copy)
            return before == self._activity() and before[-1] == "0"

        wait_until(copied_at_rest, timeout=60, what="the kernel to stop writing to the disk")
        kill()
        self.close()
        copy.replace(self._image)
        self._mount()

    @contextlib.contextmanager
    def full(self):
        with tempfile.TemporaryFile(dir=self.folder) as filler:  # With a name, a rollback would move it aside.
            size, step = 0, self._image.stat().st_size
            while step >= 1024:
                try:
                    os.posix_fallocate(filler.fileno(), size, step)
                    size += step
                except OSError:
                    step //= 2
            yield

    def _activity(self):
        """The writes and discards that the device has finished, and the requests in flight."""
        device = self.folder.stat().st_dev
        fields = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()
        return fields[4], fields[11], fields[8]

    def _mount(self):
        _run("mount", "-o", "loop,discard", self._image, self.folder)


def _run(*command):
    subprocess.run(command, check=True, capture_output=True)
