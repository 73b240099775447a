"""A stage with `each`: takes items from its source only as fast as their jobs end."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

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

_NOT_YET = object()


class Items:
    def __init__(self, run: "FlowRun", stage: Stage, each: Each) -> None:
        self.stage = stage
        self._run = run
        self._each = each
        self._source: Iterator[Any] | None = self._items()
        self._error: str | None = None
        self._started = self._running = 0
        self._all_well = True
        self._seen: Counter[str] = Counter()
        # A list that nothing reads is not kept, so that a blob of any size takes the same memory.
        self._entries: list[dict[str, Any]] | None = [] if (stage.name, "output") in run.flow.reads else None

    def _items(self) -> Iterator[Any]:
        run, each = self._run, self._each
        if each.emitted:
            values, taken = run.values[each.emitted]["emitted"], 0
            while taken < len(values) or run.states[each.emitted] not in ENDED:
                if taken < len(values):
                    taken += 1
                    yield values[taken - 1]
                else:
                    yield _NOT_YET
        elif each.blob is not None:
            yield from self._blob_items()
        else:
            items = evaluate(each.items, run.names)
            if not isinstance(items, list):
                raise FobError(f"each needs a list, and was given a value of type {kind_of(items)}")
            yield from items

    def _blob_items(self) -> Iterator[Any]:
        run = self._run
        past = run.scheduler.history.past.outcomes.get(self._blob_key())
        if past and (self._entries is None or past.output["entries"] is not None):
            self._entries = past.output["entries"]
            run.values[self.stage.name]["emitted"] += past.output["emitted"]
        else:
            yield from blobs.read(run.setting.blobs.find(evaluate(self._each.blob, run.names)))

    def _blob_key(self) -> str:
        return self._run.job_key(f"{self.stage.name}#all", self._run.names["input"])

    def _end(self) -> None:
        run, name = self._run, self.stage.name
        if self._error:
            run.end_stage(name, Outcome("failed", error=self._error), announce=True)
            return
        if self._each.blob is not None and self._all_well and self._started:
            # Later stages may change or move the file, so a flow that resumes must not need to read it again.
            whole = Outcome("done", {"entries": self._entries, "emitted": run.values[name]["emitted"]})
            run.scheduler.history.add_outcome(self._blob_key(), "", whole, run.scope.may_repeat)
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
                if item is _NOT_YET:
                    return
                self._start(item)
        if not self._source and not self._running and self._run.states[self.stage.name] not in ENDED:
            self._end()

    def _start(self, item: Any) -> None:
        run, stage, mark = self._run, self.stage, digest(item)
        if self._each.blob is None:
            self._seen[mark] += 1
        key = f"{stage.name}#{mark}.{self._seen.get(mark, self._started)}"
        name = f"{stage.name}.{self._started}"
        entry = {"item": item}
        if self._entries is not None:
            self._entries.append(entry)
        if self._each.serial and self._started:
            run.scheduler.history.commit_before_next_job(surely=False)
        self._started += 1
        self._running += 1

        def record(outcome: Outcome) -> None:
            self._running -= 1
            if outcome.status == "done":
                entry["output"] = outcome.output
            else:
                entry["error"] = outcome.error
                run.item_failed(stage.name, name, outcome)
                self._all_well = False

        def ended(outcome: Outcome) -> None:
            record(outcome)
            self.pump()

        try:
            run.submit(stage, key, name, {**run.names, "item": item}, ended)
        except FobError as error:
            record(Outcome("failed", error=str(error)))
            run.scheduler.watch(Event("failed", run.name + name, str(error)))
