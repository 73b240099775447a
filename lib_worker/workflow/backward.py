"""Rolling a workflow back. Each piece is recorded as it ends, so going over it again does only what is left."""

import contextlib
from collections.abc import Callable

from lib_worker.workflow import attempts
from lib_worker.workflow.actions import has
from lib_worker.workflow.errors import Broken, Doubtful, Paused
from lib_worker.workflow.history import ActionRecord, StepRecord
from lib_worker.workflow.stage import Raised, Stage

RunStep = Callable[[Stage, StepRecord], None]


def roll_back(stage: Stage, record: ActionRecord, run_step: RunStep) -> None:
    """Undo an action or a workflow. Raises only Paused or Doubtful, for an action of a rollback callback."""
    uncaught = record.outcome().failed
    for step in reversed(record.steps):
        for action in step.actions:
            if action.state in ("begun", "watching") or (action.timed_out and step is uncaught):
                _settle(stage, action)
        _call_rollback(stage, step)
        if step.rollback and not step.rollback_error:
            try:
                run_step(stage, step.rollback)
            except Broken as error:
                stage.note("rollback_failed", step=step.id, error=str(error))
            except Doubtful:
                # A rollback that a person asked for goes on, and reports it.
                if not stage.history.rollback_asked:
                    raise
        for action in reversed(step.actions):
            roll_back(stage, action, run_step)
    if record.state == "done" and not (record.ready_made or record.undone or record.undo_error):
        _undo(stage, record)


def _settle(stage: Stage, record: ActionRecord) -> None:
    if not record.undo_error:
        try:
            attempts.look_once(stage, record)
        except Paused:
            stage.note("undone", action=record.id, error="it is still in progress; roll back again when it has ended")
        except (Raised, Broken) as error:
            stage.note("undone", action=record.id, error=str(error))


def _call_rollback(stage: Stage, step: StepRecord) -> None:
    if step.rollback or step.rollback_error or step.kind.endswith("go_to"):
        return
    record, wanted = step.workflow, step.has_rollback
    try:
        _, plan = stage.planned(record)
        callback = plan.steps[step.index].rollback if step.index < len(plan.steps) else None
        if not (callback or wanted):
            return
        stage.check_match(step, plan)
        if not callback:
            raise Broken("its rollback callback is gone from define()")
        wanted = True
        stage.planned(record)
        entry, actions = stage.ask(record, f"the rollback of {step.title}", callback, step.results().values)
        if "jump" in entry:
            raise Broken("a rollback callback cannot jump")
    except (Raised, Broken) as error:
        if wanted:
            stage.note("rollback_failed", step=step.id, error=str(error))
        return
    stage.start_step(record, entry | {"index": step.index, "kind": "rollback", "label": step.label}, actions, step)


def _undo(stage: Stage, record: ActionRecord) -> None:
    try:
        if has(stage.object(record), "undo"):
            action = stage.ready(record)
            stage.call(action.undo, "workflow.undo", acts=True)
            fields = {}
            with contextlib.suppress(ValueError):  # the undo has worked, whatever it left in the bag
                fields = attempts.bag_change(record, action)
            stage.note("undone", action=record.id, **fields)
    except (Raised, Broken) as error:
        stage.note("undone", action=record.id, error=str(error))
