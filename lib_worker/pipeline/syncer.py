"""Syncing in groups, beside the work."""

import threading
from collections.abc import Callable
from typing import Self

REST_SECONDS = 0.01


class Syncer:
    """Each sync covers everything asked for before it began, and a short rest after it lets the next cover many."""

    def __init__(self, sync: Callable[[], None]) -> None:
        self._sync = sync
        self._asked = threading.Event()
        self._closing = threading.Event()
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._run, name="pipeline sync", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._asked.set()
        self._thread.join()
        if self._error:
            raise self._error

    def request(self) -> None:
        if self._error:
            raise self._error
        self._asked.set()

    def _run(self) -> None:
        last = False
        while not last:
            self._asked.wait()
            self._asked.clear()
            last = self._closing.is_set()
            try:
                self._sync()
            except OSError as error:
                self._error = error
                return
            self._closing.wait(REST_SECONDS)
