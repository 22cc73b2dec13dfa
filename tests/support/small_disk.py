"""A real filesystem that is small enough to fill: a tmpfs, which takes root to mount."""

import errno
import os
import subprocess
import threading
from contextlib import contextmanager
from itertools import count

import pytest

from jobtracker.domain.units import MIB

# The default reserve of a disk of this size is a quarter of it.
SIZE, RESERVE = 48 * MIB, 12 * MIB


class SmallDisk:
    """Mounted on a store's folder. What it puts there stands for the files of other programs."""

    def __init__(self, folder):
        self.folder, self._others = folder, folder / "others"
        self._others.mkdir()
        (self._others / "bytes").touch()
        self._names = map(str, count())

    @property
    def free(self):
        found = os.statvfs(self.folder)
        return found.f_bavail * found.f_frsize

    def fill(self, leaving=0):
        with open(self._others / "bytes", "ab", buffering=0) as file, _until_full():
            while self.free > leaving:
                file.write(bytes(min(max(self.free - leaving, 0), MIB)))

    def use_up_inodes(self):
        with _until_full():
            for name in self._names:
                (self._others / name).touch()

    @contextmanager
    def kept_full(self):
        """Whatever is set free meanwhile is soon taken."""
        done = threading.Event()

        def keep_filling():
            while not done.wait(0.005):
                self.fill()

        self.fill()
        thread = threading.Thread(target=keep_filling)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def clear(self):
        for path in self._others.iterdir():
            path.unlink()


@contextmanager
def _until_full():
    try:
        yield
    except OSError as error:
        assert error.errno == errno.ENOSPC


@contextmanager
def small_disk(folder):
    folder.mkdir()
    options = f"size={SIZE},nr_inodes=1000,mode=700"
    done = subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"a tmpfs cannot be mounted: {done.stderr.strip()}")
    try:
        yield SmallDisk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
