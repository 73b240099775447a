"""Append-only JSON Lines files that are looked up by key: the intake registry, claims and lineage.

The file is the truth, and may be edited by hand. A SQLite index spares a long one being read at each start; it is a
hint, and is built again whenever it does not match.
"""

import contextlib
import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from typing import Any

from lib_worker import jsonio
from lib_worker.bins import disk

Record = dict[str, Any]
Line = tuple[str, str, bytes]
"""A ledger's path, a key, and the line to append."""

_INDEX_FROM = 4096  # lines held in memory before they go to the index
_MARK = 256


def line(path: str, key: str, /, **fields: Any) -> Line:
    return path, key, jsonio.encode({"key": key, **fields}) + b"\n"


def _parse(data: bytes) -> Record | None:
    try:
        record = json.loads(data)
    except ValueError:
        return None
    return record if isinstance(record, dict) and isinstance(record.get("key"), str) else None


def records(path: disk.StrPath) -> Iterator[Record | None]:
    """Every line in order; None stands for one that is torn."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        yield from (_parse(data) for data in file if data.strip())


def append_at(path: str, offset: int, data: bytes) -> None:
    """Put `data` at the end of a ledger that was `offset` long. Harmless to repeat."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        size = os.fstat(fd).st_size
        added = _on_a_new_line(fd, offset, data)
        if not offset <= size <= offset + len(added):  # edited since, so nothing of it may be written over
            offset, added = size, _on_a_new_line(fd, size, data)
        os.lseek(fd, offset, os.SEEK_SET)
        disk.write_all(fd, added)
    finally:
        os.close(fd)


def _on_a_new_line(fd: int, offset: int, data: bytes) -> bytes:
    return b"\n" + data if offset and os.pread(fd, 1, offset - 1) != b"\n" else data


def _stored(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


class Ledger:
    """The latest line for each key. Call `refresh` before a round of look-ups."""

    def __init__(self, path: str) -> None:
        self.path = path
        folder, name = os.path.split(path)
        self._index_path = f"{folder.removesuffix('/.ledger')}/.ledger/{name}.index"
        self._lock = threading.RLock()
        self._index: sqlite3.Connection | None = None
        self._recent: dict[str, int] = {}
        self._length = 0
        self._mark = b""
        self._seen: tuple[int, int] | None = None

    def __contains__(self, key: str) -> bool:
        return self._offset(key) is not None

    def get(self, key: str) -> Record | None:
        if (offset := self._offset(key)) is None:
            return None
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb") as file:
            file.seek(offset)
            record = _parse(file.readline())
            return record if record and record["key"] == key else None
        return None

    def _offset(self, key: str) -> int | None:
        with self._lock:
            if key in self._recent or not self._index:
                return self._recent.get(key)
            row = self._index.execute("select offset from keys where key = ?", (_stored(key),)).fetchone()
            return row[0] if row else None

    def refresh(self) -> None:
        """Catch up with the file."""
        with self._lock:
            try:
                status = os.stat(self.path)
            except FileNotFoundError:
                self.close()
                return
            if (status.st_size, status.st_mtime_ns) == self._seen:
                return
            with open(self.path, "rb") as file:
                if not self._length or not _ends_with(file.fileno(), self._length, self._mark):
                    self._open_index(file.fileno())
                file.seek(self._length)
                for data in file:
                    record = _parse(data)
                    if record:
                        self._recent[record["key"]] = self._length
                    elif not data.endswith(b"\n"):
                        break  # still being written
                    self._length += len(data)
                self._mark = os.pread(file.fileno(), min(_MARK, self._length), max(self._length - _MARK, 0))
            self._seen = status.st_size, status.st_mtime_ns
            if len(self._recent) >= _INDEX_FROM:
                with contextlib.suppress(OSError, sqlite3.Error):  # with no room for a hint, memory will do
                    self._store_recent()

    def _open_index(self, fd: int) -> None:
        self.close()
        if os.path.exists(self._index_path):
            with contextlib.suppress(sqlite3.Error):
                self._index = self._connect()
                row = self._index.execute("select length, mark from covered").fetchone()
                if row and _ends_with(fd, *row):
                    self._length = row[0]
                    return
            self.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._index_path, timeout=30, check_same_thread=False)

    def _store_recent(self) -> None:
        fresh = self._index is None
        if fresh:
            os.makedirs(os.path.dirname(self._index_path), exist_ok=True)
            disk.remove(self._index_path)
        index = self._index or self._connect()
        with index:
            index.execute("create table if not exists keys (key blob primary key, offset integer) without rowid")
            index.execute("create table if not exists covered (length integer, mark blob)")
            rows = sorted((_stored(key), offset) for key, offset in self._recent.items())
            index.executemany("replace into keys values (?, ?)", rows)
            index.execute("delete from covered")
            index.execute("insert into covered values (?, ?)", (self._length, self._mark))
        self._index, self._recent = index, {}

    def close(self) -> None:
        with self._lock:
            if self._index:
                self._index.close()
            self._index, self._recent, self._length, self._mark, self._seen = None, {}, 0, b"", None


def _ends_with(fd: int, length: int, mark: bytes) -> bool:
    """Whether the file's first `length` bytes still end as they did. Taking out a line shifts them."""
    return os.pread(fd, len(mark), length - len(mark)) == mark
