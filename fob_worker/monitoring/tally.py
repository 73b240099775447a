"""What the runs have done since the worker started."""

import threading
from collections import defaultdict, deque
from typing import NamedTuple
from weakref import WeakKeyDictionary

from lib_worker.running.run import Run

Key = tuple[str, str, str]
"""What is counted, the station, and an outcome, a status or a step's slug."""
_BUCKET_SECONDS = 10


class Pace(NamedTuple):
    """Workpieces done."""

    last_minute: int
    last_hour: int


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: defaultdict[Key, float] = defaultdict(float)
        self._counted: WeakKeyDictionary[Run, dict[Key, float]] = WeakKeyDictionary()
        self._recent: defaultdict[str, deque[list[int]]] = defaultdict(lambda: deque(maxlen=3600 // _BUCKET_SECONDS))

    def note(self, run: Run, now: float) -> None:
        """Add what a run has done since it was last noted."""
        code = run.station
        with self._lock:
            figures: defaultdict[Key, float] = defaultdict(float)
            figures["workpieces", code, "done"] = run.done_count
            figures["workpieces", code, "failed"] = run.failed_count
            if run.status != "running":
                figures["runs", code, run.status] = 1
            for timing in run.timings:
                figures["seconds", code, timing["slug"]] += timing["seconds"]
                figures["calls", code, timing["slug"]] += timing["calls"]
            before, self._counted[run] = self._counted.get(run, {}), figures
            for key, value in figures.items():
                self._totals[key] += value - before.get(key, 0)
            if done := int(figures["workpieces", code, "done"] - before.get(("workpieces", code, "done"), 0)):
                buckets = self._recent[code]
                if not buckets or now - buckets[-1][0] >= _BUCKET_SECONDS:
                    buckets.append([int(now), 0])
                buckets[-1][1] += done

    def totals(self) -> defaultdict[Key, float]:
        with self._lock:
            return self._totals.copy()

    def pace(self, code: str, now: float) -> Pace:
        with self._lock:
            buckets = self._recent[code]
            return Pace(*(sum(done for at, done in buckets if now - at <= seconds) for seconds in (60, 3600)))
