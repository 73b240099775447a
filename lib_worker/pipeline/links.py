"""Processors: each takes items from one queue, and says where its function's result sends them."""

import inspect
import json
import logging
import threading
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, Self

from lib_worker.errors import DefinitionError
from lib_worker.pipeline import items
from lib_worker.pipeline.items import ErrorEvent, Item, Result
from lib_worker.pipeline.queues import Queue
from lib_worker.pipeline.shift import serve
from lib_worker.pipeline.store import Row
from lib_worker.pipeline.update import apply_update

log = logging.getLogger("fob.pipeline")
Function = Callable[..., Any]


class BaseLink:
    """What all processors share. Use DirectLink, ChoiceLink or Sink."""

    is_sink = False

    def __init__(
        self,
        src: Queue,
        *,
        retry_factor_t: float = 2,
        retry_base_t: float = 1,
        delay: float | None = None,
        mature: datetime | float | None = None,
    ) -> None:
        if type(self) is BaseLink:
            raise TypeError("BaseLink cannot be used directly. Use DirectLink, ChoiceLink or Sink.")
        _check_queues(src)
        self._src = src
        self._retry_factor = items.number("retry_factor_t", retry_factor_t)
        self._retry_base = items.number("retry_base_t", retry_base_t)
        items.due_time(0, delay, mature)
        self._delay, self._mature = delay, mature
        self._function: Function | None = None
        self._keywords: dict[str, Any] = {}
        self._listeners: list[Callable[[ErrorEvent], Any]] = []
        self._thread: threading.Thread | None = None
        self.stopping = threading.Event()
        self.woken = threading.Event()
        self.last_error: BaseException | None = None
        src.pipeline.links.append(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name()}>"

    def src(self) -> Queue:
        return self._src

    def name(self) -> str:
        raise NotImplementedError

    def destination(self, dst: object) -> Queue:
        raise NotImplementedError

    def on_data(self, function: Function) -> Self:
        """Set the function. It takes the item, and may ask for `link` by name."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(f"The function of {self.name()} cannot yield. Use push to make more items.")
        try:
            signature = inspect.signature(function)
        except ValueError:  # a built-in, such as print
            keywords = {}
        else:
            keywords = {"link": self} if "link" in signature.parameters else {}
            try:
                signature.bind(None, **keywords)
            except TypeError:
                raise DefinitionError(f"The function of {self.name()} must take (item) or (item, link).") from None
        self._function, self._keywords = function, keywords
        return self

    def on_error(self, listener: Callable[[ErrorEvent], Any]) -> Self:
        self._listeners.append(listener)
        return self

    @property
    def is_started(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def prepare(self) -> None:
        if self._function is None:
            raise DefinitionError(f"The processor {self.name()} has no function. Give it one with on_data(fn).")
        self.stopping.clear()

    def start(self, function: Function | None = None) -> Self:
        """Work in a thread until `stop`. In a step, it is the step that runs the processors."""
        if self.stopping.is_set():
            self.stop()
        if function is not None:
            self.on_data(function)
        self.prepare()
        if not self.is_started and self._src.pipeline.surroundings.allows_threads:
            self._thread = threading.Thread(target=serve, args=(self,), name=self.name(), daemon=True)
            self._thread.start()
        return self

    def stop(self) -> None:
        """Finish the item in hand, then stop."""
        self.stopping.set()
        self.woken.set()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def call(self, item: Item) -> Any:
        assert self._function
        return self._function(item, **self._keywords)

    def retry_delay(self, tries: int) -> float:
        return tries * self._retry_factor + self._retry_base

    def route(self, row: Row, result: Any, now: float) -> tuple[Row, float] | None:
        """The row as it will be in its next queue, and when it is due there. None if it ends here."""
        if result is None:
            result = _UNCHANGED
        elif not isinstance(result, Result):
            raise TypeError(f"the function returned a {type(result).__name__}; return None, or Result(payload=...)")
        if result.drop is True:
            return None
        queue, payload, headers = self.destination(result.dst), row.payload, row.headers
        if result.payload is not items.KEEP:
            payload = items.encode("payload", result.payload)
        elif result.update is not None:
            payload = items.encode("payload", apply_update(json.loads(payload), result.update))
        if result.headers is not None:
            headers = items.encode_headers(json.loads(headers), result.headers)
        due = items.due_time(now, result.delay, result.mature)
        if due is None:
            due = items.due_time(now, self._delay, self._mature)
        return Row(row.row, queue.name, row.turn, 0, row.id, None, headers, payload), now if due is None else due

    def report(self, event: ErrorEvent) -> None:
        self.last_error = event.error
        if not self._listeners:
            about = f", item {event.elem.id}" if event.elem else ""
            log.error("%s: %s%s: %s", self.name(), event.on, about, event.error)
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                log.exception("%s: an error listener failed", self.name())


_UNCHANGED = Result()


def _check_queues(*queues: Queue) -> None:
    for queue in queues:
        if not isinstance(queue, Queue):
            raise TypeError(f"{queue!r} is not a queue. Get one from pipeline.queue(name).")
        if queue.pipeline is not queues[0].pipeline:
            raise ValueError(f"The queues {queues[0].name} and {queue.name} belong to different pipelines.")


class DirectLink(BaseLink):
    """Moves each item to one queue."""

    def __init__(self, src: Queue, dst: Queue, **options: Any) -> None:
        _check_queues(src, dst)
        self._dst = dst
        super().__init__(src, **options)

    def name(self) -> str:
        return f"{self._src.name}->{self._dst.name}"

    def dst(self) -> Queue:
        return self._dst

    def destination(self, dst: object) -> Queue:
        return self._dst


class ChoiceLink(BaseLink):
    """Moves each item to the queue that its result's `dst` names, or numbers from 0."""

    def __init__(self, src: Queue, dsts: Iterable[Queue], **options: Any) -> None:
        self._dsts = list(dsts)
        if not self._dsts:
            raise ValueError("A ChoiceLink needs at least one queue to choose from.")
        _check_queues(src, *self._dsts)
        self._by_name = {queue.name: queue for queue in self._dsts}
        super().__init__(src, **options)

    def name(self) -> str:
        return f"{self._src.name}->{{{','.join(self.dst_names())}}}"

    def dst_by_idx(self, idx: int) -> Queue:
        return self.destination(idx)

    def dst_by_name(self, name: str) -> Queue:
        return self.destination(name)

    def dst_dimension(self) -> int:
        return len(self._dsts)

    def dst_names(self) -> list[str]:
        return [queue.name for queue in self._dsts]

    def destination(self, dst: object) -> Queue:
        if isinstance(dst, str) and dst in self._by_name:
            return self._by_name[dst]
        if isinstance(dst, int) and not isinstance(dst, bool) and 0 <= dst < len(self._dsts):
            return self._dsts[dst]
        problem = "the result has no dst" if dst is None else f"there is no dst {dst!r}"
        raise LookupError(f"{problem}; give one of {', '.join(self._by_name)}, or 0 to {len(self._dsts) - 1}")


class Sink(BaseLink):
    """Removes each item that its function gets through. What the function returns is ignored."""

    is_sink = True

    def name(self) -> str:
        return f"{self._src.name}->(sink)"

    def route(self, row: Row, result: Any, now: float) -> None:
        return None
