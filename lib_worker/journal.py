"""An append-only file of JSON entries: how a flow or a workflow remembers what it has done."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lib_worker import faults, jsonio
from lib_worker.bins import disk
from lib_worker.errors import check_format

FORMAT = 1
Entry = dict[str, Any]


def _lines(path: Path) -> Iterator[tuple[Entry, int]]:
    """Each whole entry with its length. What follows a torn line was never committed."""
    with path.open("rb") as file:
        for line in file:
            try:
                entry = json.loads(line)
            except ValueError:
                return
            if not line.endswith(b"\n") or not isinstance(entry, dict):
                return
            yield entry, len(line)


def read(path: Path) -> Iterator[Entry]:
    """The committed entries, for those who only look."""
    if path.exists():
        for number, (entry, _) in enumerate(_lines(path)):
            if number:
                yield entry
            else:
                check_format(path, entry.get("format"), FORMAT)


class Journal:
    """`checkpoint` runs before each commit, so that no entry is durable before the files it speaks of."""

    def __init__(self, path: Path, checkpoint: Callable[[], None] | None = None) -> None:
        self.path = path
        self._checkpoint = checkpoint
        self._pending: list[bytes] = []
        self._adding = threading.Lock()
        self._committing = threading.Lock()
        self._length = sum(length for _, length in _lines(path)) if path.exists() else 0

    def __iter__(self) -> Iterator[Entry]:
        return read(self.path)

    def add(self, entry: Entry) -> None:
        """Hold an entry for the next commit. Raises TypeError or ValueError if it is not JSON."""
        line = jsonio.encode(entry) + b"\n"
        with self._adding:
            self._pending.append(line)

    def commit(self) -> None:
        """Make every entry added so far durable. Threads that call together share one sync."""
        with self._committing:
            with self._adding:
                group = self._pending[:]
            if not group:
                return
            if self._checkpoint:
                self._checkpoint()
            self._append(b"".join(group))
            with self._adding:
                del self._pending[: len(group)]

    def _append(self, data: bytes) -> None:
        first = not self._length
        if first:
            disk.make_folder(self.path.parent)
            data = jsonio.encode({"format": FORMAT}) + b"\n" + data
        faults.point("journal.append")
        fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            if os.fstat(fd).st_size != self._length:
                os.ftruncate(fd, self._length)
            disk.write_all(fd, data)
            disk.sync_fd(fd)
        finally:
            os.close(fd)
        if first:
            disk.sync(self.path.parent)
        self._length += len(data)
        faults.point("journal.synced")
