"""SIGTERM and Ctrl-C: the first drains, and a second stops at once."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator

from lib_worker.running.floor import Floor

log = logging.getLogger("fob.worker")

GRACE_SECONDS = 30.0


class Signals:
    """Counts them. The handler does no more than that, since it interrupts whatever holds a lock."""

    def __init__(self) -> None:
        self.count = 0

    def _caught(self, *_: object) -> None:
        self.count += 1

    @contextlib.contextmanager
    def counting(self) -> Iterator["Signals"]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._caught) for number in numbers}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def drain(self, floor: Floor) -> None:
        """Let the steps in progress finish; those that cannot in time are killed, and their workpieces put back."""
        floor.drain()
        if self.count and floor.runs():
            log.warning(
                "Stopping when the steps in progress end. Signal again to stop now.", extra={"event": "stopping"}
            )
        deadline = time.monotonic() + GRACE_SECONDS
        while not floor.drained(0.05) and self.count < 2 and time.monotonic() < deadline:
            pass
        floor.abort()
