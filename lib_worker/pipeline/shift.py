"""One thread's spell of work on a pipeline: reserve an item, call the function, settle the outcome."""

import contextlib
import dataclasses
import inspect
import sqlite3
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from lib_worker import faults
from lib_worker.bins import disk
from lib_worker.pipeline import store
from lib_worker.pipeline.items import Drop, ErrorEvent, ErrorKind, Result
from lib_worker.pipeline.store import Push, Row
from lib_worker.pipeline.syncer import Syncer

if TYPE_CHECKING:
    from lib_worker.pipeline.links import BaseLink
    from lib_worker.pipeline.queues import Pipeline

POLL_SECONDS = 0.05
TURN_SECONDS = 0.05
MAX_ERROR_LENGTH = 2000
_in_hand: ContextVar[tuple["Pipeline", list[Push]] | None] = ContextVar("in_hand", default=None)


def staged_pushes(pipeline: "Pipeline") -> list[Push] | None:
    """Inside a processor's function, the pushes that will commit with its item."""
    found = _in_hand.get()
    return found[1] if found and found[0] is pipeline else None


class _Outcome(NamedTuple):
    row: Row
    fate: Literal["done", "dropped", "failed_tries"]
    on: ErrorKind
    """The event, should it prove impossible to store."""
    pushes: list[Push]
    target: tuple[Row, float] | None = None
    error: str = ""
    result: Any = None


def _options(result: Any) -> dict[str, Any]:
    if not isinstance(result, Result):
        return {}
    fields = ((field.name, getattr(result, field.name), field.default) for field in dataclasses.fields(result))
    return {name: value for name, value, default in fields if value is not default}


class Shift:
    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline
        self._database = pipeline.database
        self._around = pipeline.surroundings
        self._durable_turn = 0

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._holder = stack.enter_context(self._database.holder())
            self._syncer = stack.enter_context(Syncer(self._database.sync))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def turn(self, link: "BaseLink") -> int:
        """Work on one processor's due items for a moment, so that the others get their turn. Returns how many."""
        began = settled = time.monotonic()
        outcomes: list[_Outcome] = []
        handled = 0
        row = self._exchange(link, [], take=True, reclaim=True)
        while row:
            try:
                outcomes.append(self._process(link, row))
            except BaseException:
                self._put_back(link, outcomes, row)
                raise
            handled += 1
            now, patience = time.monotonic(), self._around.patience
            more = now - began < max(TURN_SECONDS, patience) and not link.stopping.is_set()
            # An item that has failed before is settled at once, so that one which kills its process takes no other
            # with it to the deadletter.
            if more and now - settled < patience and not row.tries and (row := self._exchange(link, [], take=True)):
                continue
            self._around.before_settling()
            row = self._exchange(link, outcomes, take=more)
            outcomes, settled = [], time.monotonic()
        self._around.after_turn()
        return handled

    def _put_back(self, link: "BaseLink", outcomes: list[_Outcome], row: Row) -> None:
        """An interrupt or a full disk is not the item's fault. If even this fails, it comes back as after a crash."""
        with contextlib.suppress(sqlite3.Error, OSError):
            with self._database.writing() as db:
                store.hold(db, row, "")
            if outcomes:
                self._around.before_settling()
                self._exchange(link, outcomes, take=False)

    def _process(self, link: "BaseLink", row: Row) -> _Outcome:
        if row.turn > self._durable_turn:
            # No function sees an item before the move that brought it here would survive a power cut.
            with self._database.reading() as db:
                reached = store.last_turn(db)
            self._database.sync()
            self._durable_turn = reached
        pushes: list[Push] = []
        token = _in_hand.set((self._pipeline, pushes))
        try:
            try:
                item = row.item()
            except ValueError as error:
                raise ValueError(f"the stored payload is not JSON: {error}") from None
            with self._around.calling(row):
                result = link.call(item)
                if inspect.iscoroutine(result):
                    from lib_worker.steps import finish

                    result = finish(result)
        except Drop:
            return _Outcome(row, "dropped", "src-queue-commit-on-error", pushes)
        except BaseException as error:  # sys.exit() and asyncio's CancelledError are failed tries too
            if isinstance(error, KeyboardInterrupt) or disk.is_full(error):
                raise
            return self._failed(row, error)
        finally:
            _in_hand.reset(token)
        try:
            target = link.route(row, result, self._pipeline.clock())
        except Exception as error:
            link.report(ErrorEvent("next-queue", row.shown(), error, _options(result)))
            return self._failed(row, error)
        if target:
            return _Outcome(row, "done", "next-queue", pushes, target, result=result)
        return _Outcome(row, "done" if link.is_sink else "dropped", "src-queue-commit-on-drop", pushes)

    def _failed(self, row: Row, error: BaseException) -> _Outcome:
        text = self._around.mask(f"{type(error).__name__}: {error}".removesuffix(": "))[:MAX_ERROR_LENGTH]
        storable = text.encode(errors="backslashreplace").decode()
        return _Outcome(row, "failed_tries", "src-queue-rollback-on-error", [], error=storable)

    def _exchange(self, link: "BaseLink", outcomes: list[_Outcome], take: bool, reclaim: bool = False) -> Row | None:
        """Settle outcomes and reserve the next item, in one transaction."""
        queue, name, row = link.src(), link.name(), None
        try:
            with self._database.writing() as db:
                now = self._pipeline.clock()
                for outcome in outcomes:
                    self._settle(db, link, name, outcome, now)
                if reclaim:
                    queue.reclaim(db, name)
                if take and (row := store.first_due(db, queue.name, now)):
                    store.hold(db, row, self._holder)
                if outcomes:
                    faults.point("pipeline.settling")
        except (sqlite3.Error, OSError) as error:
            for outcome in outcomes:
                options = _options(outcome.result) if outcome.on == "next-queue" else None
                link.report(ErrorEvent(outcome.on, outcome.row.shown(), error, options))
            if not outcomes:
                link.report(ErrorEvent("src-queue-pop", None, error))
            raise
        if outcomes:
            self._syncer.request()
            faults.point("pipeline.settled")
        for outcome in outcomes:
            if outcome.target:
                self._pipeline.wake(outcome.target[0].queue)
        return row

    def _settle(self, db: sqlite3.Connection, link: "BaseLink", name: str, outcome: _Outcome, now: float) -> None:
        row = outcome.row
        store.count(db, name, outcome.fate)
        if outcome.target:
            store.move(db, *outcome.target)
            self._around.moved(db, row)
        elif outcome.fate != "failed_tries":
            store.remove(db, row)
        elif store.fail(db, row, outcome.error, link.src().max_tries, now, now + link.retry_delay(row.tries)):
            store.count(db, name, "dead_letters")
        if outcome.pushes:
            store.insert(db, outcome.pushes)


def serve(link: "BaseLink") -> None:
    """The thread of a started processor."""
    while not link.stopping.is_set():
        try:
            with Shift(link.src().pipeline) as shift:
                while True:
                    link.woken.clear()
                    if link.stopping.is_set():
                        break
                    if not shift.turn(link):
                        link.woken.wait(POLL_SECONDS)
        except Exception as error:
            # The shift's holder has gone, so what it held comes back once the store works again.
            if error is not link.last_error:
                link.report(ErrorEvent("src-queue-pop", None, error))
            link.stopping.wait(1)
