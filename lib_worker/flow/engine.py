"""Run a flow, or resume it from what `ctx.state_dir` holds."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lib_worker.context import Context
from lib_worker.errors import DefinitionError
from lib_worker.flow import rollback
from lib_worker.flow.history import History
from lib_worker.flow.jobs import Event
from lib_worker.flow.model import BlobFolder, Flow
from lib_worker.flow.outcome import Outcome
from lib_worker.flow.pool import Pool
from lib_worker.flow.scheduler import Scheduler
from lib_worker.flow.stages import FlowRun, Setting
from lib_worker.outcomes import InDoubt
from lib_worker.steps import Step
from lib_worker.workpiece import Workpiece


def steps_of(flow: Flow, seen: set[int] | None = None) -> Iterator[Step]:
    """The steps that a flow calls, in nested flows too."""
    seen = set() if seen is None else seen
    for stage in flow.stages.values():
        if isinstance(stage.job, Step):
            yield stage.job
        elif isinstance(stage.job, Flow) and id(stage.job) not in seen:
            seen.add(id(stage.job))
            yield from steps_of(stage.job, seen)


def run(
    flow: Flow,
    given: Any,
    ctx: Context,
    workpiece: Workpiece | None = None,
    *,
    watch: Callable[[Event], None] = lambda event: None,
    patience: float = 0,
) -> Outcome:
    """The outcome is `done` or `failed`. Wait, Dismiss and InDoubt are raised for a job that raises them.

    Waits of up to `patience` seconds are sat out.
    """
    if not workpiece:
        for step in steps_of(flow):
            if step.kind({}, False) == "workpiece":
                raise DefinitionError(f"{flow.shown} calls the step {step.slug}, which needs a workpiece.")
    history = History(ctx.state_dir, ctx.checkpoint)
    if workpiece and history.resumed and rollback.is_from_last_pass(ctx, workpiece):
        history.begin_again()
    if not workpiece:
        history.forget_changed_blobs()
    if not history.past.beginning:
        rollback.clear_other_jobs(history, ctx)
        about = {"id": ctx.work_record.id, "station": ctx.station, "workpiece": workpiece and workpiece.id}
        graph = {name: sorted(stage.after | {other for other, _ in stage.reads}) for name, stage in flow.stages.items()}
        history.add({"run": about, "stages": graph}, keep=True)
    beginning = history.past.beginning or {}
    blobs = BlobFolder(workpiece.path, (workpiece.path, ctx.state_dir)) if workpiece else BlobFolder(Path.cwd())
    with contextlib.closing(Pool(ctx, workpiece, flow.concurrency)) as pool:
        scheduler = Scheduler(pool, history, ctx, workpiece, given, watch)
        root = FlowRun(flow, given, Setting(scheduler, beginning["run"], blobs))
        root.advance()
        try:
            scheduler.run(patience)
        except InDoubt:
            history.redo(root.failure(Outcome("in doubt")).redo)
            history.commit()
            raise
    assert root.outcome
    if root.outcome.status == "failed":
        history.redo(root.outcome.redo)
    history.commit()
    return root.outcome
