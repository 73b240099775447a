"""Taking a workflow's steps."""

import math
from concurrent.futures import ThreadPoolExecutor

from lib_worker.journal import Entry
from lib_worker.outcomes import Dismiss, Fail, Wait
from lib_worker.workflow import attempts, backward, callbacks
from lib_worker.workflow.errors import Broken, Doubtful, Paused, as_text
from lib_worker.workflow.history import ENDED, ActionRecord, StepRecord, choose_step, failed_undos, step_title
from lib_worker.workflow.stage import Raised, Stage
from lib_worker.workflow.workflows import Plan, Workflow

MAX_DEPTH = 100


def advance(stage: Stage, record: ActionRecord) -> None:
    """Take an action or a workflow to its end, or raise Paused, Doubtful or Broken."""
    if record.state in ENDED:
        return
    if not record.nested:
        attempts.advance(stage, record)
        if record.state == "doubt":
            raise Doubtful
        return
    if record.depth > MAX_DEPTH:
        raise Broken(f"{record.title} is nested more than {MAX_DEPTH} deep. Use a loop, with go_to_step.")
    stage.waits.hold(record.id)
    try:
        _advance_workflow(stage, record)
    except Raised as raised:
        raise attempts.retry_later(stage, record, f"{record.title} cannot be set up: {raised}") from None


def _advance_workflow(stage: Stage, record: ActionRecord) -> None:
    if record.renew:
        backward.roll_back(stage, record, run_step)
        if not failed_undos(record):
            stage.new_pass(record)
    if not record.rolling_back:
        workflow = _take_steps(stage, record)
        if not record.outcome().failed:
            return stage.note("state", action=record.id, state="done", result=record.outcome().value)
        if workflow.rollback_on_error:
            stage.note("rollback", action=record.id)
    if record.rolling_back:
        backward.roll_back(stage, record, run_step)
    error = record.outcome().value if record.outcome().failed else "it was rolled back"
    stage.note("state", action=record.id, state="failed", result=error, note=stage.mask(as_text(error)))


def _take_steps(stage: Stage, record: ActionRecord) -> Workflow:
    workflow, plan = stage.planned(record)
    if record not in stage.matched:
        for step in {(step.index, step.code): step for step in record.steps}.values():
            stage.check_match(step, plan)
        stage.matched.add(record)
    kinds = [step.kind for step in plan.steps]
    while True:
        if record.steps and not record.again:
            run_step(stage, record.steps[-1])
        workflow, fresh = stage.planned(record)
        if fresh is not plan:
            plan, kinds = fresh, [step.kind for step in fresh.steps]
        index = _next_index(record, plan, kinds)
        if index is None:
            return workflow
        _start_step(stage, record, plan, index)


def _next_index(record: ActionRecord, plan: Plan, kinds: list[str]) -> int | None:
    if record.again:
        return record.again.index
    last, start = record.steps[-1] if record.steps else None, 0
    if last:
        start = last.index + 1 if last.jump is None else plan.labels[last.jump]
    return choose_step(kinds, start, bool(record.outcome().failed), jumped=bool(last and last.jump is not None))


def _start_step(stage: Stage, record: ActionRecord, plan: Plan, index: int) -> None:
    planned = plan.steps[index]
    entry: Entry = {"index": index, "kind": planned.kind}
    if index in plan.label_at:
        entry["label"] = plan.label_at[index]
    if not planned.callback:
        return stage.start_step(record, entry | {"jump": planned.target}, [], None)
    title = step_title(record, index, planned.kind, entry.get("label", ""))
    entry["code"] = callbacks.fingerprint(planned.callback)
    if planned.rollback:
        entry["has_rollback"] = True
    try:
        fields, actions = stage.ask(record, title, planned.callback, record.outcome().values)
    except Raised as raised:
        error = raised.error
        if isinstance(error, Wait):
            pause = stage.waits.pause(record.id, error.until, stage.mask(error.reason) or f"{title} waits")
            pause.scope = error.scope
            raise pause from None
        if isinstance(error, Fail | Dismiss):
            raise error from None
        reason = f"the callback of {title} raised {type(error).__name__}: {raised}"
        raise attempts.retry_later(stage, record, reason) from None
    stage.start_step(record, entry | fields, actions, None)


def run_step(stage: Stage, step: StepRecord) -> None:
    """Take a step's actions to their ends, side by side."""
    stage.save_files(step)
    open_ = [action for action in step.actions if action.state not in ENDED]
    if len(open_) == 1:
        advance(stage, open_[0])
    elif open_:
        limit = getattr(stage.object(step.workflow), "concurrency", 1)
        with ThreadPoolExecutor(min(len(open_), limit), "workflow") as pool:
            futures = [pool.submit(_advance_beside_others, stage, action) for action in open_]
            try:
                stops = [error for future in futures if (error := future.exception())]
            finally:
                pool.shutdown(cancel_futures=True)
        if stops:
            raise min(stops, key=_urgency)


def _advance_beside_others(stage: Stage, record: ActionRecord) -> None:
    try:
        advance(stage, record)
    finally:
        stage.journal.commit()


def _urgency(stop: BaseException) -> tuple[int, float]:
    if isinstance(stop, Paused):
        return 2, math.inf if stop.until is None else stop.until
    return isinstance(stop, Doubtful), 0
