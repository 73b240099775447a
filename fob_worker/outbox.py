"""Reports on their way to the orchestrator: one file of JSON lines, so that a backlog costs disk and not memory.

The first line gives the format. A line `{"delivered": N}` says that the first N bytes have been delivered.
Every other line is a report. A line that cannot be read was torn by a crash, and is passed over.
"""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fob_orc import limits
from fob_orc.reporting import bare, merge
from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.errors import check_format
from lib_worker.reports import RunReport, asked_for, timestamp

_FORMAT = 1
_HEADER = b'{"format": %d}\n' % _FORMAT
_BATCH_BYTES = 2 << 20
_COMPACT_FROM = 1 << 20
_INTERRUPTED = "The worker stopped in the middle of this run. The counts are of the workpieces finished by then."


class Batch(NamedTuple):
    reports: list[RunReport]
    end: int
    """Where in the file the next batch begins."""
    more: bool
    unwritten: dict[str, RunReport]


class Outbox:
    """Any thread may write. One thread takes batches."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.filled = threading.Event()
        """Set by a write, for the sender to clear."""
        self._lock = threading.Lock()
        self._syncing = threading.Lock()  # taken before _lock
        self._unfinished: dict[str, RunReport] = {}
        self._undelivered: dict[str, int] = {}  # by run, where its latest line ends
        self._unwritten: dict[str, RunReport] = {}  # what a full disk did not take
        self._ordered: set[str] = set()  # the undelivered runs that the orchestrator may have asked for
        self._size = self._delivered = 0
        self._unsynced = self._torn = False
        disk.make_folder(path.parent)
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            self._load()
        except BaseException:
            os.close(self._fd)
            raise

    def _load(self) -> None:
        status = os.fstat(self._fd)
        self._size, self._last_alive = status.st_size, timestamp(status.st_mtime)
        self._named = self._size > 0
        self._torn = self._size > 0 and os.pread(self._fd, 1, self._size - 1) != b"\n"
        for entry, end in self._entries(0, self._size):
            if "format" in entry:
                check_format(self.path, entry["format"], _FORMAT)
            elif "delivered" in entry:
                self._delivered = entry["delivered"]
            elif entry:
                self._track(entry)
                self._undelivered[entry["id"]] = end
        self._undelivered = {id: end for id, end in self._undelivered.items() if end > self._delivered}
        self._ordered.intersection_update(self._undelivered)

    def _entries(self, start: int, stop: int) -> Iterator[tuple[Any, int]]:
        with self.path.open("rb") as file:
            file.seek(start)
            while start < stop and (line := file.readline(stop - start)):
                start += len(line)
                try:
                    entry = json.loads(line)
                except (ValueError, RecursionError):
                    entry = {}
                yield entry if isinstance(entry, dict) else {}, start

    def _track(self, report: RunReport) -> None:
        if asked_for(report):
            self._ordered.add(report["id"])
        earlier = self._unfinished.pop(report["id"], None)
        if report["status"] == "running":
            self._unfinished[report["id"]] = merge(earlier, bare(report)) if earlier else bare(report)

    def _append(self, line: bytes) -> None:
        data = (b"" if self._size else _HEADER) + (b"\n" if self._torn else b"") + line + b"\n"
        try:
            disk.write_all(self._fd, data)
        except OSError:
            os.ftruncate(self._fd, self._size)
            raise
        self._size += len(data)
        self._torn = False

    def write(self, report: RunReport) -> None:
        """On a full disk this raises, and the report is still delivered unless the worker dies first."""
        line, id = jsonio.encode(report), report["id"]
        with self._lock:
            self._track(report)
            try:
                self._append(line)
                self._undelivered[id], self._unsynced = self._size, True
            except OSError:
                copy = json.loads(line)
                self._unwritten[id] = merge(self._unwritten[id], copy) if id in self._unwritten else copy
                raise
            finally:
                if not self.filled.is_set():
                    self.filled.set()

    def sync(self) -> None:
        with self._syncing:
            if self._unsynced:
                self._unsynced = False
                try:
                    disk.sync_fd(self._fd)
                    if not self._named:
                        disk.sync(self.path.parent)
                        self._named = True
                except OSError:
                    self._unsynced = True
                    raise

    def close_interrupted(self) -> None:
        """Fail every run that is unfinished now. Call it before this worker starts any."""
        for report in list(self._unfinished.values()):
            ended = max(self._last_alive, report["started_at"])
            with contextlib.suppress(OSError):
                self.write(report | {"status": "failed", "error": _INTERRUPTED, "completed_at": ended})

    def backlog(self) -> int:
        """How many runs have something undelivered."""
        with self._lock:
            return len(self._undelivered) + len(self._unwritten.keys() - self._undelivered.keys())

    def runs(self, *, only_ordered: bool = False) -> set[str]:
        """The runs that are unfinished, or of which the orchestrator has not heard all.

        `only_ordered` leaves out those that the worker began by itself, which an outage piles up without bound.
        """
        with self._lock:
            undelivered = self._ordered if only_ordered else self._undelivered
            return {*self._unfinished, *undelivered, *self._unwritten}

    def next_batch(self) -> Batch:
        """The oldest undelivered reports, merged by run."""
        for id in list(self._unwritten):
            with contextlib.suppress(OSError), self._lock:
                self._append(jsonio.encode(self._unwritten[id]))
                self._undelivered[id], self._unsynced = self._size, True
                del self._unwritten[id]
        with self._lock:
            end, stop, unwritten = self._delivered, self._size, dict(self._unwritten)
        merged: dict[str, RunReport] = {}
        for entry, end in self._entries(self._delivered, stop):
            if "id" in entry:
                merged[entry["id"]] = merge(merged[entry["id"]], entry) if entry["id"] in merged else entry
            if len(merged) == limits.REPORTS_PER_BATCH or end - self._delivered > _BATCH_BYTES:
                break
        return Batch([*merged.values(), *unwritten.values()], end, end < stop, unwritten)

    def mark_delivered(self, batch: Batch) -> None:
        with self._lock:
            self._delivered = batch.end
            for report in batch.reports:
                if self._undelivered.get(report["id"], 0) <= batch.end:
                    self._undelivered.pop(report["id"], None)
                    self._ordered.discard(report["id"])
            self._unwritten = {id: new for id, new in self._unwritten.items() if batch.unwritten.get(id) is not new}
            with contextlib.suppress(OSError):  # without the mark, a restart only repeats these reports
                self._append(b'{"delivered": %d}' % batch.end)
        if batch.end > _COMPACT_FROM and self._size - batch.end < _COMPACT_FROM // 4:
            self.compact()

    def compact(self) -> None:
        """Drop what has been delivered, but for the counts of unfinished runs."""
        with self._syncing, self._lock, contextlib.suppress(OSError):
            kept = map(jsonio.encode, self._unfinished.values())
            head = _HEADER + b"".join(line + b"\n" for line in kept)
            delivered, undelivered = len(head), {}
            data = bytearray(head + b'{"delivered": %d}\n' % delivered)
            for entry, _ in self._entries(self._delivered, self._size):
                if "id" in entry:
                    data += jsonio.encode(entry) + b"\n"
                    undelivered[entry["id"]] = len(data)
            draft = self.path.with_name(f".{self.path.name}.draft")
            fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
            try:
                disk.write_all(fd, bytes(data))
                disk.sync_fd(fd)
                disk.rename(draft, self.path)
                fd, self._fd = self._fd, fd
            finally:
                os.close(fd)
            self._size, self._delivered, self._undelivered = len(data), delivered, undelivered
            self._torn = self._named = False  # the next sync makes the new name durable

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.sync()
        with self._syncing, self._lock:
            fd, self._fd = self._fd, -1  # a late write then fails, and cannot land in some other file
            os.close(fd)
