"""A station's `input`, as the worker keeps track of it: what is ready, what waits, and what is in hand."""

import contextlib
import heapq
import math
import threading
import time
from collections.abc import Iterable, Iterator

from lib_worker.bins import listing
from lib_worker.bins.listing import Listing
from lib_worker.bins.progress import Progress
from lib_worker.errors import FobError

_REREAD_SHARE = 200


class InputBin:
    """The disk is the truth. Each wait is in its workpiece's folder, and this is only the timetable."""

    def __init__(self, names: Listing) -> None:
        self.listing = names
        self.busy: set[str] = set()
        """In a runner, in a commit or in an operator's hands."""
        self.hold_until = 0.0
        """The end of a station-wide wait."""
        self._lock = threading.RLock()
        self._waits: dict[str, float] = {}
        self._postponed: dict[str, float] = {}
        """The members of gatherings that wait. Such a wait is kept with the gathering."""
        self._timetable: list[tuple[float, str]] = []
        self._reread_at = 0.0

    def refresh(self, *, force: bool = False) -> None:
        with self._lock:
            listed = self.listing.refresh(force=force, without=self._waits)
            # Someone may have moved a waiting workpiece in or out by hand.
            if force or (listed and time.monotonic() >= self._reread_at):
                began = time.thread_time()
                present = listing.visible(self.listing.folder)
                self.forget(self._waits.keys() - present)
                self.note([name for name in present if name not in self.busy])
                self._reread_at = time.monotonic() + max(1, (time.thread_time() - began) * _REREAD_SHARE)

    def note(self, names: Iterable[str]) -> None:
        """Learn from the disk whether these wait."""
        with self._lock:
            for name in names:
                wait = Progress.of(f"{self.listing.folder}/{name}").waiting()
                if not wait and name not in self._postponed:
                    if self._waits.pop(name, None) is not None:
                        self.listing.add([name])
                    continue
                own = math.inf if not wait or wait["until"] is None else wait["until"]
                until = self._postponed.get(name, own)
                self.listing.discard([name])
                if self._waits.get(name) != until and until < math.inf:
                    heapq.heappush(self._timetable, (until, name))
                self._waits[name] = until
                if wait and wait["scope"] == "station":
                    self.hold_until = max(self.hold_until, own)

    def postpone(self, members: list[str], until: float) -> None:
        with self._lock:
            self._postponed.update(dict.fromkeys(members, until))
            self.note(members)

    def forget(self, names: Iterable[str]) -> None:
        """These have left."""
        with self._lock:
            for name in names:
                self._waits.pop(name, None)
                self._postponed.pop(name, None)

    def next_wake(self) -> float:
        with self._lock:
            while self._timetable and self._waits.get(self._timetable[0][1]) != self._timetable[0][0]:
                heapq.heappop(self._timetable)
            return self._timetable[0][0] if self._timetable else math.inf

    @property
    def waiting_count(self) -> int:
        return len(self._waits)

    def ready(self, now: float) -> list[str]:
        """In natural order, with those whose time has come."""
        with self._lock:
            while self.next_wake() <= now:
                name = heapq.heappop(self._timetable)[1]
                self.forget([name])
                self.listing.add([name])
            return [name for name in self.listing.first() if name not in self.busy and name not in self._waits]

    def has_ready(self) -> bool:
        return self.listing.has_workpiece(self.busy)

    def reserve(self, names: Iterable[str]) -> list[str]:
        """Those of them that were free, and are now in hand."""
        with self._lock:
            free = [name for name in names if name not in self.busy]
            self.busy.update(free)
            return free

    def release(self, names: Iterable[str]) -> None:
        with self._lock:
            self.busy.difference_update(names)

    @contextlib.contextmanager
    def holding(self, name: str) -> Iterator[None]:
        """Keep runners off a workpiece while an operator changes it."""
        if not self.reserve([name]):
            raise FobError(f"{name} is being worked on. Try again in a moment, or cancel the run.")
        try:
            yield
        finally:
            self.note([name])
            self.release([name])
