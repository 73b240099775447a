"""The names in a bin, without listing 100,000 folders for each small run."""

import itertools
import os
import threading
import time
from collections.abc import Collection, Iterable

from lib_worker.bins.pointer import is_workpiece
from lib_worker.layout import natural

_CHEAP = 0.002  # seconds; a quicker listing is simply repeated
_SHARE = 25  # a slower one may take one part in this many of the time


def visible(folder: str | os.PathLike[str]) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name[0] != "."]
    except (FileNotFoundError, NotADirectoryError):
        return []


class Listing:
    """A hint. The worker tells it of its own moves; moves by hand are seen when the folder is listed again."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._names: dict[str, None] = {}
        self._in_order = True
        self._sorted_once = False
        self._due = 0.0
        self._unchanged_since: int | None = None

    def __len__(self) -> int:
        return len(self._names)

    def add(self, names: Iterable[str]) -> None:
        with self._lock:
            self._names.update(dict.fromkeys(names))
            self._in_order = False

    def discard(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                self._names.pop(name, None)

    def refresh(self, *, force: bool = False, without: Collection[str] = ()) -> bool:
        """List the folder again if that is cheap, due or forced. Returns whether it did."""
        if not force and time.monotonic() < self._due:
            return False
        began = time.thread_time()
        try:
            changed = os.stat(self.folder).st_mtime_ns
        except OSError:
            changed = 0
        if changed == self._unchanged_since:
            return False
        # File times are coarse: only one that is already old proves that nothing will share it.
        self._unchanged_since = changed if time.time_ns() - changed > 2e9 else None
        with self._lock:
            self._names = {name: None for name in visible(self.folder) if name not in without}
            self._in_order = False
        cost = time.thread_time() - began
        self._due = time.monotonic() + (cost * _SHARE * (1 + len(self) / 10_000) if cost > _CHEAP else 0)
        self._sorted_once = False
        return True

    def first(self, limit: int | None = None) -> list[str]:
        """Names in natural order. In a long listing, recent arrivals stay at the end until it is listed again."""
        with self._lock:
            if not self._in_order and (limit is None or len(self) <= 256 or not self._sorted_once):
                self._names = dict.fromkeys(sorted(self._names, key=natural))
                self._in_order = self._sorted_once = True
            return list(itertools.islice(self._names, limit))

    def has_workpiece(self, but: Collection[str] = ()) -> bool:
        with self._lock:
            return any(name not in but and is_workpiece(f"{self.folder}/{name}") for name in self._names)
