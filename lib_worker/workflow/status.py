"""What a workflow shows of itself, from its journal alone."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lib_worker import journal
from lib_worker.workflow import waits
from lib_worker.workflow.history import JOURNAL, ActionRecord, History, StepRecord, failed_undos

MAX_ROWS = 200
_STATES = {"new": "not started", "begun": "running", "watching": "in progress", "doubt": "in doubt"}


def _state(action: ActionRecord, waiting: dict[str, Any]) -> tuple[str, str]:
    if action.undo_error:
        return "undo failed", action.undo_error
    if action.id in waiting:
        until, reason = waiting[action.id]
        when = "a signal" if until is None else datetime.fromtimestamp(until, UTC).isoformat(timespec="seconds")
        return "waiting", f"{reason} (until {when})"
    if action.undone:
        return "undone", ""
    if action.nested and action.state == "new" and action.steps:
        return "under way", ""
    return _STATES.get(action.state, action.state), action.note


def _rows(workflow: ActionRecord, waiting: dict[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for step in workflow.steps:
        for each in filter(None, (step, step.rollback)):
            yield from _step_rows(each, waiting, f"{prefix}{step.index}")
        if step.rollback_error:
            yield [f"{prefix}{step.index}", "rollback", "", "failed", step.rollback_error]


def _step_rows(step: StepRecord, waiting: dict[str, Any], number: str) -> Iterator[list[str]]:
    name = f"{number} {step.label}".rstrip()
    if not step.actions:
        yield [name, step.kind, "", "done", "" if step.jump is None else f"went to {step.jump!r}"]
    for action in step.actions:
        yield [name, step.kind, action.name, *_state(action, waiting)]
        yield from _rows(action, waiting, f"{number}.")


def describe(state_dir: Path) -> dict[str, Any] | None:
    if not (state_dir / JOURNAL).is_file():
        return None
    history, waiting = History(journal.read(state_dir / JOURNAL)), waits.read(state_dir)
    root = history.root
    state, note = _state(root, waiting)
    if doubts := history.doubts():
        state, note = "in doubt", f"{doubts[0].title}: {doubts[0].note}"
    elif waiting and root.id not in waiting:
        state, note = "waiting", next(iter(waiting.values()))[1]
    if problems := failed_undos(root):
        state, note = "rollback incomplete", problems[0]
    elif root.rolling_back and (history.rollback_asked or root.state == "failed"):
        state = "rolled back" if history.rollback_ended or not history.rollback_asked else "rolling back"
    rows = deque(_rows(root, waiting), MAX_ROWS + 1)
    title = "Steps" if len(rows) <= MAX_ROWS else f"Steps (the last {MAX_ROWS})"
    summary = [root.name, root.passes + 1, state, note]
    return {
        "backend": "workflow",
        "tables": [
            {"title": "Workflow", "columns": ["workflow", "pass", "state", "note"], "rows": [summary]},
            {"title": title, "columns": ["step", "kind", "action", "state", "note"], "rows": list(rows)[-MAX_ROWS:]},
        ],
    }
