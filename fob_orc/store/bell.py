"""Waking those who wait on the database, in this process and in others. A ring is only a prompt to look."""

import contextlib
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path

import sqlalchemy as sa

EVERYONE = ""
"""The topic for a change of definitions. Any other topic is a location."""
log = logging.getLogger("fob.orchestrator")


class Bell(ABC):
    def __init__(self) -> None:
        self._listeners: dict[Callable[[], object], str | None] = {}
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def listening(self, topic: str | None, wake: Callable[[], object]) -> Iterator[None]:
        """Have `wake` called, from any thread, at each ring for this topic; None hears every topic."""
        with self._lock:
            self._listeners[wake] = topic
            if self._thread is None:
                self._thread = threading.Thread(target=self._listen_to_others, name="fob-bell", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                del self._listeners[wake]

    def wake(self, topic: str = EVERYONE) -> None:
        """Ring in this process only."""
        with self._lock:
            for wake, wanted in self._listeners.items():
                if topic == EVERYONE or wanted in (topic, None):
                    wake()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join(2)

    @abstractmethod
    def before_commit(self, connection: sa.Connection, topic: str) -> None: ...

    @abstractmethod
    def after_commit(self, topic: str) -> None: ...

    @abstractmethod
    def _listen_to_others(self) -> None: ...


class FileBell(Bell):
    """SQLite cannot notify, so a ring is a file that comes and goes in a folder which the listeners watch."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._name = folder, os.urandom(8).hex()

    def before_commit(self, connection: sa.Connection, topic: str) -> None:
        pass

    def after_commit(self, topic: str) -> None:
        self.wake(topic)
        with contextlib.suppress(OSError):  # nobody has ever listened, or they find out at their next heartbeat
            ring = self._folder / self._name
            ring.touch()
            ring.unlink()

    def _listen_to_others(self) -> None:
        from watchdog import events
        from watchdog.observers import Observer

        bell = self

        class Ear(events.FileSystemEventHandler):
            def dispatch(self, event: events.FileSystemEvent) -> None:
                if os.path.basename(event.src_path) != bell._name:
                    bell.wake()

        observer = Observer()
        try:
            self._folder.mkdir(exist_ok=True)
            observer.schedule(Ear(), str(self._folder), event_filter=[events.FileDeletedEvent])
            observer.start()
        except OSError as error:
            message = "No file events for %s (%s), so a run asked for by another process starts up to 15 s late."
            log.warning(message, self._folder, error, extra={"event": "listen_failed"})
            return
        self.wake()  # for whatever happened while nobody listened
        self._closed.wait()
        observer.stop()
        observer.join()


class PostgresBell(Bell):
    def __init__(self, engine: sa.Engine) -> None:
        super().__init__()
        self._engine = engine

    def before_commit(self, connection: sa.Connection, topic: str) -> None:
        # Sent with the commit, so other replicas hear of it even if this one dies the next instant.
        connection.execute(sa.select(sa.func.pg_notify("fob", topic)))

    def after_commit(self, topic: str) -> None:
        self.wake(topic)

    def _listen_to_others(self) -> None:
        import psycopg

        arguments, options = self._engine.dialect.create_connect_args(self._engine.url)
        while not self._closed.is_set():
            try:
                with psycopg.connect(*arguments, **{"connect_timeout": 10, **options}, autocommit=True) as connection:
                    connection.execute("LISTEN fob")
                    self.wake()  # for whatever happened while nobody listened
                    while not self._closed.is_set():
                        for notice in connection.notifies(timeout=0.25):
                            self.wake(notice.payload)
            except psycopg.Error as error:
                log.warning("Cannot listen to the database: %s", error, extra={"event": "listen_failed"})
                self._closed.wait(2)
