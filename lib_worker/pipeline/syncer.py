"""Syncing in groups, beside the work."""

import threading
from collections.abc import Callable
from typing import Self


class Syncer:
    """Each sync covers everything asked for before it began, and the next begins as soon as it has ended."""

    def __init__(self, sync: Callable[[], None]) -> None:
        self._sync = sync
        self._asked = threading.Event()
        self._closing = False
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._run, name="pipeline sync", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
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
            last = self._closing
            try:
                self._sync()
            except OSError as error:
                self._error = error
                return
