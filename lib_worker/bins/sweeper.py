"""Deleting scratch beside the commits. Freeing a file's blocks can take longer than the whole of its commit."""

import contextlib
import queue
import threading
from collections.abc import Iterable

from lib_worker.bins import disk


class Sweeper:
    """For paths in staging only, so that recovery clears whatever it did not get to."""

    def __init__(self) -> None:
        self._paths: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="sweep", daemon=True)
        self._thread.start()

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._paths.put(path)

    def close(self) -> None:
        self._paths.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while path := self._paths.get():
            with contextlib.suppress(OSError):
                disk.remove(path)
