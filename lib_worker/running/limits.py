"""Rate limits: at most so many starts in any window of time."""

import contextlib
import threading
from collections import deque
from pathlib import Path

from lib_worker.bins import disk
from lib_worker.definitions import parse_rate


class Limiter:
    """Its starts are noted in a file, so that a restart does not hand out a day's allowance twice."""

    def __init__(self, rate: str, path: Path) -> None:
        self.rate = rate
        self._count, self._window = parse_rate(rate)
        self._path = path
        self._lock = threading.Lock()
        self._starts: deque[float] = deque(maxlen=self._count)
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._starts.extend(map(float, path.read_text().split()))
        self._noted = len(self._starts)

    def take(self, now: float) -> float:
        """0 if a start is allowed, which is then counted; otherwise the seconds until one is."""
        with self._lock:
            # A start in the future means that the clock was set back; it must not block for longer than a window.
            while self._starts and not now - self._window < self._starts[0] <= now + self._window:
                self._starts.popleft()
            if len(self._starts) == self._count:
                return self._starts[0] + self._window - now
            self._starts.append(now)
            self._noted += 1
            with contextlib.suppress(OSError):
                if self._noted > 2 * len(self._starts) + 1000:
                    disk.write_durably(self._path, b"".join(b"%f\n" % start for start in self._starts))
                    self._noted = len(self._starts)
                else:
                    disk.append(self._path, b"%f\n" % now)
            return 0
