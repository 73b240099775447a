"""An append-only file of JSON entries: how a flow or a workflow remembers what it has done."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lib_worker import faults, jsonio
from lib_worker.bins import disk
from lib_worker.errors import FobError, check_format

FORMAT = 1
Entry = dict[str, Any]


def _lines(path: Path) -> Iterator[tuple[Entry | None, int]]:
    """Each whole line with its length; the first, which names the format, gives no entry."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return
    with file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") or b"\0" in line:
                return  # torn by a crash or a power cut, so neither it nor what follows was ever committed
            try:
                entry = json.loads(line)
            except ValueError:
                entry = None
            if not isinstance(entry, dict):
                # Reading only up to here would forget work that was done, and so do it twice.
                raise FobError(f"{path}:{number}: the journal is damaged. Restore that line.")
            if number == 1:
                check_format(path, entry.get("format"), FORMAT)
            yield None if number == 1 else entry, len(line)


def read(path: Path) -> Iterator[Entry]:
    """The committed entries, for those who only look."""
    return (entry for entry, _ in _lines(path) if entry is not None)


class Journal:
    """`take` is given each entry that is already there.

    `checkpoint` runs before each write, so that no entry is durable before the files it speaks of.
    """

    def __init__(self, path: Path, take: Callable[[Entry], None], checkpoint: Callable[[], None] | None = None) -> None:
        self.path = path
        self._checkpoint = checkpoint
        self._pending: list[bytes] = []
        self._adding = threading.Lock()
        self._committing = threading.Lock()
        self._length = 0
        for entry, length in _lines(path):
            self._length += length
            if entry is not None:
                take(entry)
        # What a killed process wrote may not have been synced.
        self._is_synced = self._is_named = not self._length

    @property
    def is_written(self) -> bool:
        return self._length > 0

    def add(self, entry: Entry) -> None:
        """Hold an entry for the next commit. Raises TypeError or ValueError if it is not JSON."""
        line = jsonio.encode(entry) + b"\n"
        with self._adding:
            self._pending.append(line)

    def commit(self, *, synced: bool = True) -> None:
        """Make every entry added so far outlast a kill and, if `synced`, a power cut. Threads share one sync."""
        with self._committing:
            with self._adding:
                group = self._pending[:]
            if group:
                if self._checkpoint:
                    self._checkpoint()
                self._append(b"".join(group))
                with self._adding:
                    del self._pending[: len(group)]
            if synced and not self._is_synced:
                disk.sync(self.path)
                if not self._is_named:
                    disk.sync(self.path.parent)
                self._is_synced = self._is_named = True
            if group:
                faults.point("journal.synced")

    def _append(self, data: bytes) -> None:
        if not self._length:
            disk.make_folder(self.path.parent)
            data = jsonio.encode({"format": FORMAT}) + b"\n" + data
            self._is_named = False
        faults.point("journal.append")
        self._is_synced = False
        fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            if os.fstat(fd).st_size != self._length:
                os.ftruncate(fd, self._length)
            disk.write_all(fd, data)
        finally:
            os.close(fd)
        self._length += len(data)
