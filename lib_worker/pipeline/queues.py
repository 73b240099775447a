"""A pipeline and its queues."""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lib_worker.errors import DefinitionError
from lib_worker.pipeline import items, store
from lib_worker.pipeline.database import Database
from lib_worker.pipeline.items import Item
from lib_worker.pipeline.shift import POLL_SECONDS, Shift, staged_pushes
from lib_worker.pipeline.surroundings import Surroundings

if TYPE_CHECKING:
    from lib_worker.pipeline.links import BaseLink

COUNTS = ("done", "dropped", "failed_tries", "dead_letters")


class Queue:
    def __init__(self, pipeline: "Pipeline", name: str, max_tries: int | None) -> None:
        self.pipeline = pipeline
        self.name = name
        self.max_tries = max_tries

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"

    def push(
        self,
        payload: Any,
        *,
        delay: float | None = None,
        mature: datetime | float | None = None,
        headers: Mapping[str, Any] | None = None,
    ) -> str:
        """Add an item, durably, and return its id. Inside a processor's function it commits with the item in hand."""
        (push,) = self._pushes([payload], delay, mature, headers)
        self._add([push])
        return push.id

    def push_many(
        self,
        payloads: Iterable[Any],
        *,
        delay: float | None = None,
        mature: datetime | float | None = None,
        headers: Mapping[str, Any] | None = None,
    ) -> int:
        """Add all of them or none, and return how many."""
        return self._add(self._pushes(payloads, delay, mature, headers))

    def _pushes(
        self,
        payloads: Iterable[Any],
        delay: float | None = None,
        mature: datetime | float | None = None,
        headers: Mapping[str, Any] | None = None,
        seed: str = "",
    ) -> Iterator[store.Push]:
        if isinstance(payloads, str | bytes | Mapping):
            raise TypeError(f"queue {self.name} expected a list of payloads, not one {type(payloads).__name__}")
        now = self.pipeline.clock()
        due, text = items.due_time(now, delay, mature), items.encode_headers(headers)
        for payload in payloads:
            encoded = items.encode("payload", payload)
            id = self.pipeline.surroundings.new_id(seed or f"push to {self.name}", encoded)
            yield store.Push(self.name, now if due is None else due, id, text, encoded)

    def _add(self, pushes: Iterable[store.Push]) -> int:
        if (staged := staged_pushes(self.pipeline)) is not None:
            whole = list(pushes)
            staged.extend(whole)
            return len(whole)
        with self.pipeline.database.writing() as db:
            added = store.insert(db, self.pipeline.surroundings.not_yet_added(db, pushes))
        self.pipeline.database.sync()
        self.pipeline.wake(self.name)
        return added

    def pop(self) -> Item | None:
        """Remove and return the first item that is due."""
        with self.pipeline.database.writing() as db:
            self.reclaim(db)
            if row := store.first_due(db, self.name, self.pipeline.clock()):
                store.remove(db, row)
        if not row:
            return None
        self.pipeline.database.sync()
        return row.shown()

    def size(self) -> int:
        """Every item in the queue: due, delayed or in hand."""
        with self.pipeline.database.reading() as db:
            return store.size(db, self.name)

    def peek(self, limit: int = 100) -> list[Item]:
        """The first items, due or not, which stay where they are."""
        with self.pipeline.database.reading() as db:
            return [row.shown() for row in store.rows(db, self.name, limit)]

    def reclaim(self, db: sqlite3.Connection, processor: str | None = None) -> None:
        """Take back what dead holders had in hand, at the cost of a try."""
        for holder, row in store.held(db, self.name):
            if not self.pipeline.database.is_alive(holder):
                error = "its process died or was stopped while working on it"
                dead = store.fail(db, row, error, self.max_tries, self.pipeline.clock(), None)
                if processor:
                    store.count(db, processor, "failed_tries")
                    store.count(db, processor, "dead_letters", dead)


class Pipeline:
    """Queues in a folder, which several processes may share."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.database = Database(Path(folder).absolute())
        self.clock = clock
        self.deadletter = Queue(self, store.DEADLETTER, None)
        self.queues = {store.DEADLETTER: self.deadletter}
        self.links: list[BaseLink] = []
        self.surroundings = Surroundings()
        self._sleep = sleep
        self._seeds: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def queue(self, name: str, max_tries: int | None = None) -> Queue:
        """The queue of that name. An item gets `max_tries` tries in it: 5, unless given here or earlier."""
        if not isinstance(name, str) or not name or not name.isprintable():
            raise DefinitionError(f"{name!r} cannot name a queue. Use plain text.")
        if max_tries is not None and (type(max_tries) is not int or max_tries < 1 or name == store.DEADLETTER):
            raise DefinitionError(f"queue {name}: max_tries cannot be {max_tries!r}. Give a whole number from 1.")
        queue = self.queues.setdefault(name, Queue(self, name, 5))
        queue.max_tries = max_tries or queue.max_tries
        return queue

    def seed(self, queue: Queue, payloads: Iterable[Any]) -> int:
        """`push_many`, unless this call was made before, by an earlier try or another process."""
        if not isinstance(queue, Queue) or queue.pipeline is not self:
            raise DefinitionError(f"seed takes a queue of its own pipeline, not {queue!r}.")
        seed = f"seed {self._seeds[queue.name]} of {queue.name}"
        with self.database.writing() as db:
            added = store.insert(db, queue._pushes(payloads, seed=seed)) if store.mark(db, seed) else 0
        self._seeds[queue.name] += 1
        self.database.sync()
        self.wake(queue.name)
        return added

    def drain(self) -> dict[str, dict[str, int]]:
        """Run every processor until all queues that have one are empty, sitting out delays. Returns `counts()`."""
        self._run(wait=True)
        return self.counts()

    def run_due(self) -> float | None:
        """Like `drain`, but when only delayed items remain, return the time at which the first is due."""
        return self._run(wait=False)

    def _run(self, wait: bool) -> float | None:
        for link in self.links:
            if not link.is_started:
                link.prepare()
        with Shift(self) as shift:
            while links := [link for link in self.links if not link.stopping.is_set()]:
                if sum(shift.turn(link) for link in links if not link.is_started):
                    continue
                with self.database.reading() as db:
                    due = store.next_due(db, {link.src().name for link in links})
                left = (due or 0) - self.clock()
                if due is None or (left > 0 and not wait):
                    return due
                self._sleep(min(left, POLL_SECONDS) if left > 0 else POLL_SECONDS / 5)
        return None

    def counts(self) -> dict[str, dict[str, int]]:
        """What each processor has done in this folder, by its name."""
        with self.database.reading() as db:
            return {link.name(): dict.fromkeys(COUNTS, 0) | store.counters(db, link.name()) for link in self.links}

    def wake(self, queue: str) -> None:
        """Spare this process's idle processors of a queue the wait for their next look."""
        for link in self.links:
            if link.is_started and link.src().name == queue:
                link.woken.set()

    def close(self) -> None:
        """Stop the processors and close the file."""
        for link in self.links:
            link.stop()
        self.database.close()
