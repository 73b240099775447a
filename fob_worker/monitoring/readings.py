"""Looks at the disk that may be slow: taken in the background, kept, and repeated only as often as is cheap."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent import futures
from typing import Any, Generic, TypeVar

log = logging.getLogger("fob.dashboard")
Value = TypeVar("Value")
_SHARE = 0.015  # of one core, for all the costly readings together
_CHEAP = 0.002  # seconds of CPU; such a reading is simply repeated
_KEPT_SECONDS = 600.0


class Reading(Generic[Value]):
    def __init__(self, take: Callable[[Value | None], Value]) -> None:
        """`take` is given the last value."""
        self.take = take
        self.value: Value | None = None
        """None until it has been taken once."""
        self.taken_at = 0.0
        self.problem: str | None = None
        self.wanted_at = time.monotonic()
        self.cost = self.due = 0.0
        self.under_way: futures.Future[None] | None = None


class Readings:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[Hashable, Reading[Any]] = {}
        self._reader = futures.ThreadPoolExecutor(1, "readings")

    def get(self, key: Hashable, take: Callable[[Value | None], Value]) -> Reading[Value]:
        with self._lock:
            if not (reading := self._kept.get(key)):
                reading = self._kept[key] = Reading(take)
            reading.wanted_at = time.monotonic()
            return reading

    def refresh(self, readings: Iterable[Reading[Any]], patience: float) -> None:
        """Have those that are due taken again, and wait up to `patience` seconds for them."""
        wanted = sorted(readings, key=lambda reading: reading.cost)
        with self._lock:
            for reading in wanted:
                if not reading.under_way and reading.due <= time.monotonic():
                    reading.under_way = self._reader.submit(self._take, reading)
            pending = [reading.under_way for reading in wanted if reading.under_way]
        for finished in futures.wait(pending, patience).done:
            finished.result()

    def _take(self, reading: Reading[Any]) -> None:
        first, began, at = reading.value is None, time.thread_time(), time.time()
        try:
            reading.value, reading.taken_at = reading.take(reading.value), at
        except OSError as error:
            if reading.problem != (problem := str(error)):
                log.warning("A bin cannot be counted: %s", problem, extra={"event": "count_failed"})
            reading.problem = problem
        else:
            reading.problem = None
        finally:
            with self._lock:
                # A first look reads everything, and says little of what the next will cost.
                reading.cost = (time.thread_time() - began) / (10 if first else 1)
                costly = sum(each.cost for each in self._kept.values() if each.cost > _CHEAP)
                reading.due = time.monotonic() + costly / _SHARE if reading.cost > _CHEAP else 0
                reading.under_way = None

    def expire(self) -> None:
        """Someone has acted, and will want to see the effect."""
        with self._lock:
            for reading in self._kept.values():
                reading.due = 0

    def drop_unwanted(self) -> None:
        with self._lock:
            oldest = time.monotonic() - _KEPT_SECONDS
            self._kept = {key: reading for key, reading in self._kept.items() if reading.wanted_at > oldest}

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)
