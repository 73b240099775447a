"""A stage with `each`: takes items from its source only as fast as their jobs end."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lib_worker.errors import FobError
from lib_worker.flow import blobs
from lib_worker.flow.expressions import evaluate, kind_of
from lib_worker.flow.history import digest
from lib_worker.flow.jobs import Event
from lib_worker.flow.model import Each, Stage
from lib_worker.flow.outcome import Outcome
from lib_worker.flow.rules import ENDED

if TYPE_CHECKING:
    from lib_worker.flow.stages import FlowRun


class _Item(NamedTuple):
    number: int
    key: str
    """Its value's digest, and how often that value has come so far."""
    value: Any


def _numbered_on_disk(values: Iterable[Any]) -> Iterator[_Item]:
    """Counts in a temporary database, so that memory does not grow with a blob."""
    import sqlite3

    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as seen:
        seen.execute("CREATE TABLE seen (mark PRIMARY KEY, times) WITHOUT ROWID")
        for number, value in enumerate(values):
            mark = digest(value)
            [(times,)] = seen.execute("SELECT coalesce(max(times), 0) + 1 FROM seen WHERE mark = ?", [mark])
            seen.execute("REPLACE INTO seen VALUES (?, ?)", [mark, times])
            yield _Item(number, f"{mark}.{times}", value)


class Items:
    def __init__(self, run: "FlowRun", stage: Stage, each: Each) -> None:
        self.stage = stage
        self._run = run
        self._each = each
        self._source: Iterator[_Item | None] | None = self._items()
        self._error: str | None = None
        self._running = 0
        self._seen: Counter[str] = Counter()
        # A list that nothing reads is not kept, so that a blob of any size takes the same memory.
        self._entries: list[dict[str, Any]] | None = [] if (stage.name, "output") in run.flow.reads else None
        self._file: Path | None = None
        self._needed: list[_Item] = []
        """The items of `_file` that a flow must have to resume: those that failed, or all if their results are read."""
        self._needs_all = self._entries is not None or (stage.name, "emitted") in run.flow.reads

    def _items(self) -> Iterator[_Item | None]:
        """None stands for an item that has not been emitted yet."""
        run, each = self._run, self._each
        if each.emitted:
            values, taken = run.values[each.emitted]["emitted"], 0
            while taken < len(values) or run.states[each.emitted] not in ENDED:
                if taken < len(values):
                    taken += 1
                    yield self._item(taken - 1, values[taken - 1])
                else:
                    yield None
        elif each.blob is not None:
            yield from self._blob_items()
        else:
            values = evaluate(each.items, run.names)
            if not isinstance(values, list):
                raise FobError(f"each needs a list, and was given a value of type {kind_of(values)}")
            yield from (self._item(number, value) for number, value in enumerate(values))

    def _item(self, number: int, value: Any) -> _Item:
        self._seen[mark := digest(value)] += 1
        return _Item(number, f"{mark}.{self._seen[mark]}", value)

    def _blob_items(self) -> Iterator[_Item]:
        run = self._run
        past = run.scheduler.history.past.blobs.get(self._blob_key())
        if past and (len(past["items"]) == past["count"] or not self._needs_all):
            run.item_counts[self.stage.name] = past["count"] - len(past["items"])
            yield from (_Item(*item) for item in past["items"])
        else:
            self._file = run.setting.blobs.find(evaluate(self._each.blob, run.names))
            yield from _numbered_on_disk(blobs.read(self._file, self._each.reading))

    def _blob_key(self) -> str:
        return self._run.job_key(f"{self.stage.name}#blob", self._run.names["input"])

    def _end(self) -> None:
        run, name = self._run, self.stage.name
        if self._error:
            run.end_stage(name, Outcome("failed", error=self._error), announce=True)
            return
        if self._file:
            # Later stages may change or move the file, so a flow that resumes must not need to read it again.
            read = {"file": str(self._file), "count": run.item_counts[name], "items": sorted(self._needed)}
            run.scheduler.history.add({"blob": self._blob_key(), **read}, run.scope.may_repeat)
        run.end_stage(name, Outcome("done", self._entries))

    def pump(self) -> None:
        """Start items while there is room, and end the stage after the last."""
        while self._source and self._running < self._each.concurrency:
            try:
                item = next(self._source)
            except StopIteration:
                self._source = None
            except FobError as error:
                self._source, self._error = None, str(error)
            else:
                if item is None:
                    return
                self._start(item)
        if not self._source and not self._running and self._run.states[self.stage.name] not in ENDED:
            self._end()

    def _start(self, item: _Item) -> None:
        run, stage = self._run, self.stage
        name = f"{stage.name}.{item.number}"
        entry = {"item": item.value}
        if self._entries is not None:
            self._entries.append(entry)
        if self._each.serial and item.number:
            run.scheduler.history.commit_before_next_job(surely=False)
        run.item_counts[stage.name] += 1
        self._running += 1

        def record(outcome: Outcome) -> None:
            self._running -= 1
            if outcome.status == "done":
                entry["output"] = outcome.output
            else:
                entry["error"] = outcome.error
                run.item_failed(stage.name, name, entry, outcome)
            if self._file and (self._needs_all or outcome.status != "done"):
                self._needed.append(item)

        def ended(outcome: Outcome) -> None:
            record(outcome)
            self.pump()

        try:
            run.submit(stage, f"{stage.name}#{item.key}", name, {**run.names, "item": item.value}, ended)
        except FobError as error:
            record(Outcome("failed", error=str(error)))
            run.scheduler.watch(Event("failed", run.name + name, str(error)))
