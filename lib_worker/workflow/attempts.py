"""Taking one plain action as far as it can go. This is where `main` is kept from running twice."""

import logging
from typing import Any

from lib_worker.outcomes import InDoubt
from lib_worker.workflow import callbacks
from lib_worker.workflow.actions import Action, has
from lib_worker.workflow.errors import Paused
from lib_worker.workflow.history import ActionRecord
from lib_worker.workflow.stage import Raised, Stage

log = logging.getLogger("fob.workflow")


def advance(stage: Stage, record: ActionRecord) -> None:
    """Leaves it done, failed or in doubt, or raises Paused."""
    if record.state not in ("new", "begun", "watching"):
        return
    stage.waits.hold(record.id)
    try:
        action = stage.ready(record)
    except Raised as raised:
        if record.state == "new" and stage.is_made(record):
            return _fail(stage, record, str(raised))
        # Its main may have gone through, so trouble in getting ready to look is no verdict on it.
        raise retry_later(stage, record, f"{record.title} cannot be set up: {raised}") from None
    if record.state == "new" or (record.state == "begun" and action.repeatable):
        stage.note("state", action=record.id, state="begun", since=stage.setting.clock())
        _call(stage, record, action, "main")
    else:
        look_once(stage, record)


def retry_later(stage: Stage, record: ActionRecord, reason: str) -> Paused:
    owner = record if record.nested and stage.is_made(record) else record.step.workflow if record.step else record
    seconds = getattr(stage.object(owner), "callback_retry_seconds", 0)
    log.warning("Trying again in %g s: %s", seconds, reason)
    return stage.waits.pause(record.id, stage.setting.clock() + seconds, reason)


def look_once(stage: Stage, record: ActionRecord) -> None:
    """Find out how an action under way has gone, without running its `main`."""
    action = stage.ready(record)
    if has(action, "watcher"):
        _call(stage, record, action, "watcher")
    else:
        _doubt(stage, record, "its main was cut off, and may or may not have had its effect")


def _call(stage: Stage, record: ActionRecord, action: Action, method: str) -> None:
    try:
        result = stage.call(getattr(action, method), f"workflow.{method}", acts=True)
    except Raised as raised:
        if isinstance(raised.error, InDoubt):
            return _doubt(stage, record, str(raised))
        return _fail(stage, record, str(raised), action)
    pending = result is Action.IN_PROGRESS or (result is None and method == "watcher")
    try:
        fields = bag_change(record, action)
        if not pending:
            fields["result"] = callbacks.stored("its result", result)
    except ValueError as error:
        # Calling this a failure would let a catch or a retry repeat what has been done.
        return _doubt(stage, record, f"its {method} ran, but {str(error).removesuffix('.')}")
    if not pending:
        return stage.note("state", action=record.id, state="done", **fields)
    if not has(action, "watcher"):
        return _doubt(stage, record, "its main returned IN_PROGRESS, but it has no watcher()")
    if record.timed_out:  # and is asked once more, by a rollback or a retry
        if record.state == "failed":
            raise Paused(None, f"{record.title} is in progress")
        return _doubt(stage, record, "it timed out, and its watcher still cannot say how it ended")
    if fields or record.state != "watching":
        stage.note("state", action=record.id, state="watching", **fields)
    now = stage.setting.clock()
    until = now + action.watch_seconds
    if action.timeout_seconds is not None:
        if method == "watcher" and now >= record.since + action.timeout_seconds:
            message = f"{record.name} timed out: still in progress after {action.timeout_seconds:g} s"
            return stage.note("state", action=record.id, state="failed", result=message, note=message, timed_out=True)
        until = min(until, record.since + action.timeout_seconds)
    raise stage.waits.pause(record.id, until, f"{record.title} is in progress")


def bag_change(record: ActionRecord, action: Action) -> dict[str, Any]:
    bag = callbacks.stored("its bag", action.bag)
    return {} if callbacks.same(bag, record.bag) else {"bag": bag}


def _fail(stage: Stage, record: ActionRecord, message: str, action: Action | None = None) -> None:
    try:
        fields = bag_change(record, action) if action else {}
    except ValueError:
        fields = {}
    stage.note("state", action=record.id, state="failed", result=message, note=message, **fields)


def _doubt(stage: Stage, record: ActionRecord, why: str) -> None:
    stage.note("state", action=record.id, state="doubt", note=why)
