"""In a step, code runs again after a wait, a crash or a failed try. What it makes gets the same name each time."""

import dataclasses
import hashlib
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lib_worker.pipeline import store
from lib_worker.pipeline.database import Database
from lib_worker.pipeline.store import Row

if TYPE_CHECKING:
    from lib_worker.context import Host
    from lib_worker.workpiece import NewWorkpiece


class Origins:
    """A name comes from the step's key, the item in hand and the content, so other rows can change around it."""

    def __init__(self, database: Database, key: str) -> None:
        self._database, self._key = database, key
        self._lock = threading.Lock()
        self._in_hand: Row | None = None
        self._alike: Counter[int] = Counter()
        self._makers: set[str] = set()

    def begin(self, row: Row) -> None:
        self._in_hand, self._alike = row, Counter()

    def name(self, place: str, content: str) -> str:
        maker = None
        if row := self._in_hand:
            self._makers.add(row.id)
            with self._database.reading() as db:
                maker = row.id, row.queue, store.counters(db, f"item {row.id}").get("passes", 0)
        digest = hashlib.sha256(ascii((self._key, maker, place, content)).encode())
        alike = int.from_bytes(digest.digest()[:8])
        with self._lock:
            self._alike[alike] += 1
            digest.update(b"%d" % self._alike[alike])
        return digest.hexdigest()[:32]

    def moved(self, db: sqlite3.Connection, row: Row) -> None:
        """An item that comes round to the same queue again makes new things."""
        if row.id in self._makers:
            self._makers.remove(row.id)
            store.count(db, f"item {row.id}", "passes")


class ChildrenOnce:
    """A host that knows a child by its origin: an item that is tried again makes none twice, and takes no other's."""

    def __init__(self, host: "Host", origins: Origins) -> None:
        self._host, self._origins = host, origins
        self._made: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def create(self, workpieces: Iterable["NewWorkpiece"]) -> list[bool]:
        created = []
        for new in workpieces:
            origin = self._origins.name("", new.known_by)
            created.append(origin not in self._made and self._host.create([dataclasses.replace(new, key=origin)])[0])
            self._made.add(origin)
        return created
