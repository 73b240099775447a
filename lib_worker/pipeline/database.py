"""A pipeline's folder: one SQLite file, shared by threads and processes, and the locks that show who is alive."""

import contextlib
import fcntl
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from lib_worker.bins import disk
from lib_worker.errors import FobError, check_format

FORMAT = 1
FILE = "pipeline.db"
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE items (
    row INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    holder TEXT NOT NULL DEFAULT '',
    due REAL NOT NULL,
    turn INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    id TEXT NOT NULL,
    error TEXT,
    headers TEXT NOT NULL,
    payload TEXT NOT NULL
);
CREATE INDEX items_in_order ON items (queue, holder, due, turn);
CREATE TABLE counters (owner TEXT, name TEXT, value INTEGER NOT NULL, PRIMARY KEY (owner, name)) WITHOUT ROWID;
INSERT INTO counters VALUES ('', 'turn', 0);
CREATE TABLE marks (name TEXT PRIMARY KEY) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """A commit outlives its process at once, and a power cut once `sync` has returned."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._gate = -1
        self._holders: dict[str, int] = {}
        disk.make_folder(folder / "holders")
        with _registry:
            _databases.add(self)
        with self.reading():
            pass

    def _connect(self) -> sqlite3.Connection:
        # Writers queue at this gate in the kernel. SQLite's own waiting polls, and so can starve a process.
        self._gate = os.open(self.folder / "holders", os.O_RDONLY)
        try:
            fcntl.flock(self._gate, fcntl.LOCK_EX)
            self._connection = db = sqlite3.connect(
                self.folder / FILE, timeout=60, isolation_level=None, check_same_thread=False
            )
            (found,) = db.execute("PRAGMA user_version").fetchone()
            check_format(self.folder / FILE, found, FORMAT)
            db.executescript(
                "PRAGMA page_size = 2048; PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON;"
                "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 16000000;"
            )
            if not found:
                db.executescript(_SCHEMA)
            disk.sync(self.folder)
            fcntl.flock(self._gate, fcntl.LOCK_UN)
            return db
        except BaseException as error:
            self.close()
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise FobError(f"{self.folder / FILE} is damaged or not a pipeline. Restore it.") from error
            raise

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            yield self._connection or self._connect()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction. One that is opened inside it is part of it."""
        with self._lock:
            db = self._connection or self._connect()
            if db.in_transaction:
                yield db
                return
            try:
                fcntl.flock(self._gate, fcntl.LOCK_EX)
                db.execute("BEGIN IMMEDIATE")
                yield db
                db.execute("COMMIT")
            except BaseException:
                db.rollback()
                raise
            finally:
                fcntl.flock(self._gate, fcntl.LOCK_UN)

    def sync(self) -> None:
        """Put every commit so far, of any process, on stable storage, without holding up writers."""
        # Only the log is opened: closing a handle on the database or its -shm file would drop SQLite's locks.
        disk.sync(f"{self.folder}/{FILE}-wal")

    def close(self) -> None:
        """The next use opens it again."""
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None
            if self._gate >= 0:
                os.close(self._gate)
                self._gate = -1

    __del__ = close

    @contextlib.contextmanager
    def holder(self) -> Iterator[str]:
        """A name to reserve items under. The kernel keeps it locked for as long as this block lives."""
        name = f"{os.getpid()}-{os.urandom(6).hex()}"
        with self.writing():  # so that nobody sweeps the new file before it is locked
            for other in os.listdir(self.folder / "holders"):
                if not self.is_alive(other):
                    disk.remove(self.folder / "holders" / other)
            self._holders[name] = os.open(self.folder / "holders" / name, os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.flock(self._holders[name], fcntl.LOCK_EX)
        try:
            yield name
        finally:
            with self._lock:
                if name in self._holders:
                    disk.remove(self.folder / "holders" / name)
                    os.close(self._holders.pop(name))

    def is_alive(self, holder: str) -> bool:
        try:
            with open(self.folder / "holders" / holder, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False


# SQLite forbids carrying a connection across a fork, and a child must not keep its dead parent's items reserved.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry = threading.RLock()
_forking: list[Database] = []


def _before_fork() -> None:
    _registry.acquire()
    _forking.extend(_databases)
    for database in _forking:
        database._lock.acquire()
        if not (database._connection and database._connection.in_transaction):
            database.close()


def _after_fork() -> None:
    while _forking:
        _forking.pop()._lock.release()
    _registry.release()


def _in_child() -> None:
    for database in _forking:
        while database._holders:
            os.close(database._holders.popitem()[1])
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
