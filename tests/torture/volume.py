"""Filesystems of our own to ill-treat: an image on a loop device, which can lose its power or fill up."""

import contextlib
import errno
import fcntl
import os
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path

_SHUTDOWN = 0x8004587D
KEEP_JOURNAL, DROP_JOURNAL = 1, 2
_LOOP_MAJOR = 7
_MEGABYTES = 320  # the least that mkfs.xfs takes; the image is sparse


class CannotMount(Exception):
    pass


def _command(program, *arguments):
    found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not found:
        raise CannotMount(f"{program} is not installed")
    result = subprocess.run([found, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise CannotMount(f"{program} failed: {result.stderr.strip()}")


class Volume:
    """A context manager. Unmounting frees the loop device too, since `mount -o loop` made it."""

    def __init__(self, folder, kind):
        self.kind = kind
        self.path = Path(folder, "mount")
        self._image = Path(folder, "image")
        self._filler = self.path / "filler"

    def __enter__(self):
        if sys.platform != "linux" or os.geteuid():
            raise CannotMount("mounting an image needs root, on Linux")
        self.path.mkdir()
        with self._image.open("wb") as image:
            image.truncate(_MEGABYTES << 20)
        _command(f"mkfs.{self.kind}", "-q", *(["-b", 4096] if self.kind == "ext4" else []), self._image)
        self._mount()
        return self

    def __exit__(self, *error):
        try:
            self._unmount()
        finally:
            if os.path.ismount(self.path):
                _command("umount", "--lazy", self.path)
            self._image.unlink()

    def _mount(self):
        _command("mount", "-o", "loop", self._image, self.path)

    def _unmount(self):
        deadline = time.monotonic() + 20
        while True:
            try:
                return _command("umount", self.path)
            except CannotMount as refusal:
                if "not mounted" in str(refusal):
                    return
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    @contextlib.contextmanager
    def _ours(self):
        """Left unmounted, the folder belongs to the machine's own disk, which must come to no harm."""
        fd = os.open(self.path, os.O_RDONLY)
        try:
            device = os.fstat(fd).st_dev
            if os.major(device) != _LOOP_MAJOR or device == self._image.stat().st_dev:
                raise CannotMount(f"{self.path} is not our image")
            yield fd
        finally:
            os.close(fd)

    def cut_power(self, how):
        """Nothing more reaches the image. KEEP_JOURNAL lets names through without the data that nobody synced."""
        with self._ours() as fd:
            fcntl.ioctl(fd, _SHUTDOWN, struct.pack("I", how))

    def power_on(self):
        self._unmount()
        self._mount()

    def fill(self, spare=0):
        """Take all the room but for `spare` bytes."""
        with self._ours(), self._filler.open("ab") as filler:
            size, step = 0, 1 << 28
            while step >= 4096:
                try:
                    os.posix_fallocate(filler.fileno(), size, step)
                    size += step
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 16
            if spare:
                filler.truncate(max(size - spare, 0))

    def make_room(self):
        with self._ours():
            os.truncate(self._filler, 0)
            self._filler.unlink()
