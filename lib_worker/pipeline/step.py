"""A pipeline as a step of a station."""

import contextlib
import functools
import inspect
import os
import sqlite3
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from lib_worker import jsonio
from lib_worker.bins import disk, names
from lib_worker.errors import DefinitionError
from lib_worker.keeper import Keeper
from lib_worker.outcomes import Fail, Wait
from lib_worker.parameters import asked_by
from lib_worker.pipeline import status, store
from lib_worker.pipeline.origins import ChildrenOnce, Origins
from lib_worker.pipeline.queues import Pipeline
from lib_worker.pipeline.store import Push, Row
from lib_worker.pipeline.surroundings import Surroundings

if TYPE_CHECKING:
    from lib_worker.context import Context, Host
    from lib_worker.workpiece import Workpiece

Function = TypeVar("Function", bound=Callable[..., Any])
PARAMETERS = ("pipeline", "config", "ctx", "workpiece")
MAX_LISTED = 1000
_MANY_FILES = 100


class _InStep(Surroundings):
    allows_threads = False

    def __init__(self, pipeline: Pipeline, ctx: "Context", workpiece: "Workpiece | None", key: str) -> None:
        self._pipeline = pipeline
        self._state_dir = ctx.state_dir
        self._ctx = ctx
        self._status_due = 0.0
        self.keeper = Keeper(ctx, workpiece, own=status.FOLDER)
        self._origins = Origins(pipeline.database, key)
        if workpiece:
            self.keeper.ctx.host = cast("Host", ChildrenOnce(self.keeper.ctx.host, self._origins))

    def new_id(self, place: str, payload: str) -> str:
        return self._origins.name(place, payload)

    def not_yet_added(self, db: sqlite3.Connection, pushes: Iterable[Push]) -> Iterable[Push]:
        return (push for push in pushes if store.mark(db, f"item {push.id}"))

    def calling(self, row: Row) -> contextlib.AbstractContextManager[None]:
        self._origins.begin(row)
        return self._ctx.time_limit(self._ctx.timeout_seconds)

    def before_settling(self) -> None:
        began = time.monotonic()
        self.keeper.keep()
        # Looking over thousands of files after each item would take quadratic time.
        self.patience = 4 * (time.monotonic() - began) if self.keeper.watched > _MANY_FILES else 0

    def moved(self, db: sqlite3.Connection, row: Row) -> None:
        self._origins.moved(db, row)

    def after_turn(self) -> None:
        if (began := time.monotonic()) >= self._status_due:
            status.write(self._pipeline, self._state_dir)
            self._status_due = began + max(0.5, 30 * (time.monotonic() - began))

    def mask(self, text: str) -> str:
        return self._ctx.host.mask(text)


def _begin_run(pipeline: Pipeline, ctx: "Context") -> str:
    """On the station's queues, tell a new run from one that goes on after a wait or a crash. Returns its key."""
    token = ctx.state_dir / status.FOLDER / "run"
    if not token.exists():
        disk.make_folder(token.parent)
        disk.write_durably(token, os.urandom(16).hex().encode())
    ctx.checkpoint()  # the queues outlast a crash at once, so the token must too
    key = token.read_text()
    with pipeline.database.writing() as db:
        if store.mark(db, mark := f"run {key}"):
            store.forget_marks_and_counts(db)
            store.mark(db, mark)
            store.revive(db, pipeline.clock())
    return key


def _forgive_interruption(pipeline: Pipeline, attempt: int) -> None:
    """A runner's crash raises the attempt. Without that, it was the worker that died, which is no item's fault."""
    with pipeline.database.writing() as db:
        if rise := attempt - store.counters(db, "").get("attempt", 0):
            store.count(db, "", "attempt", rise)
        else:
            store.release_all(db, pipeline.queues)


def _save_leftovers(pipeline: Pipeline, ctx: "Context", workpiece: "Workpiece | None", prefix: str) -> None:
    """Queues that end with the step: what no processor takes from them goes on in the workpiece."""
    taken = set()
    with pipeline.database.reading() as db:
        for queue, (size, _) in store.sizes(db, pipeline.clock()).items():
            if not workpiece:
                raise Fail(f"The queue {queue} has no processor, and holds {size} item(s). Give it a Sink.")
            name = names.safe_file_name(f"{prefix}.{queue}.jsonl")
            while name.casefold() in taken:  # two queues' names may be one file's
                name = names.safe_file_name(f"_{name}")
            taken.add(name.casefold())
            with open(workpiece.path / name, "wb") as file:
                file.writelines(jsonio.encode(row.shown().payload) + b"\n" for row in store.rows(db, queue))
            ctx.log.info("The queue %s has no processor; its %d item(s) are in %s", queue, size, name)


def _fail_for_dead_letters(pipeline: Pipeline, ctx: "Context") -> None:
    if not (dead := pipeline.deadletter.size()):
        return
    letters = status.dead_letters(pipeline, MAX_LISTED)
    with pipeline.database.writing() as db:
        store.mark(db, "failed")
    pipeline.database.sync()
    disk.remove(ctx.state_dir / status.FOLDER / "run")
    raise Fail(
        f"{dead} dead letter{'s' * (dead > 1)}; the first, from the queue {letters[0]['queue']}: {letters[0]['error']}",
        dead_letter_count=dead,
        dead_letters=letters,
    )


def _run(slug: str, build: Callable[[dict[str, Any]], None], ctx: "Context", workpiece: "Workpiece | None") -> Any:
    in_flow = bool(ctx._scope)
    lasting = not (workpiece or in_flow or ctx.dry_run)
    folder: Path = ctx.station_dir / f"pipeline-{names.safe_id(slug)}" if lasting else ctx.state_dir / status.FOLDER
    with Pipeline(folder) as pipeline:
        key = _begin_run(pipeline, ctx) if lasting else ctx.idempotency_key
        pipeline.surroundings = around = _InStep(pipeline, ctx, workpiece, key)
        with pipeline.database.writing() as db:
            if store.unmark(db, "failed"):
                store.revive(db, pipeline.clock())
        with ctx.time_limit(ctx.timeout_seconds):
            build({"pipeline": pipeline, "ctx": around.keeper.ctx, "workpiece": workpiece})
        if workpiece:
            _forgive_interruption(pipeline, ctx.attempt)
        around.keeper.keep()
        status.write(pipeline, ctx.state_dir)
        due = pipeline.run_due()
        status.write(pipeline, ctx.state_dir)
        if due is not None:
            raise Wait(until=due, reason="only delayed items remain in its queues")
        _fail_for_dead_letters(pipeline, ctx)
        for link in pipeline.links:
            if left := link.src().size():
                raise Fail(f"The processor {link.name()} was stopped with {left} item(s) left. A retry goes on.")
        if not lasting and (workpiece or not ctx.dry_run):
            _save_leftovers(pipeline, ctx, workpiece, f"{slug}-{ctx.idempotency_key[:8]}" if in_flow else slug)
        return pipeline.counts()


def define_pipeline(
    slug: str, *, name: str = "", description: str = "", side_effects: bool = True
) -> Callable[[Function], Function]:
    """Make a step of a function that lays out a pipeline. It is called each time the step starts or resumes."""
    from lib_worker.steps import Step, call_by_name, mark

    if not isinstance(slug, str) or not slug:
        raise DefinitionError('define_pipeline needs a slug, as in @define_pipeline(slug="ST1_01_book").')

    def decorate(function: Function) -> Function:
        wanted = asked_by(f"pipeline {slug}", function, PARAMETERS)
        if "pipeline" not in wanted:
            raise DefinitionError(f"pipeline {slug} needs a parameter named pipeline.")

        def run(ctx: "Context", workpiece: "Workpiece | None" = None, config: Any = None) -> Any:
            def build(offered: dict[str, Any]) -> None:
                call_by_name(function, wanted, offered | {"config": config})

            return _run(slug, build, ctx, workpiece)

        # The step asks for what the function asks for, and reads the config's annotation from it.
        functools.update_wrapper(run, function, updated=())
        parameters = dict.fromkeys(["ctx", *(each for each in wanted if each != "pipeline")])
        signature = inspect.Signature([inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY) for each in parameters])
        vars(run)["__signature__"] = signature
        step = Step(slug, run, name, description or inspect.getdoc(function) or "", side_effects, backend=True)
        step._output_adapter = None  # the output is the counts, whatever the function says that it returns
        return mark(function, step)

    return decorate
