"""Workflows as their authors write them."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from lib_worker.errors import did_you_mean
from lib_worker.workflow.actions import Action

Callback = Callable[..., Any]
Resolution = Literal["done", "redo"]


@dataclass
class Planned:
    """One step of `define()`."""

    kind: str
    callback: Callback | None = None
    target: str | None = None
    rollback: Callback | None = None


@dataclass(frozen=True)
class Jump:
    label: str


@dataclass
class Plan:
    """What `define()` laid out, and what the callback in progress has asked for."""

    steps: list[Planned] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    label_at: dict[int, str] = field(default_factory=dict)
    complete: bool = False
    reads_bag: bool = False
    files: dict[str, Any] = field(default_factory=dict)
    jumps: list[Jump] = field(default_factory=list)

    def check_label(self, label: str) -> None:
        if label not in self.labels:
            known = ", ".join(map(repr, self.labels)) or "none"
            hint = did_you_mean(str(label), self.labels) or f" The labels are: {known}."
            raise ValueError(f"there is no step named {label!r}.{hint}")


class Workflow(Action):
    """Subclass it and chain the steps in `define`. It is an action, so it can be a step of another."""

    callback_retry_seconds: float = 600
    rollback_on_error = False
    concurrency = 64
    """How many actions of one list run at once."""

    _plan: Plan | None = None

    @property
    def bag(self) -> dict[str, Any]:
        """JSON that the callbacks share. A callback's changes are saved if and only if its step starts."""
        if self._plan and not self._plan.complete:
            self._plan.reads_bag = True
        return self._bag

    @bag.setter
    def bag(self, value: dict[str, Any]) -> None:
        self._bag = value

    def define(self) -> Any:
        raise NotImplementedError("it is missing")

    def _defining(self) -> Plan:
        if not self._plan or self._plan.complete:
            raise RuntimeError("steps are laid out only in define()")
        return self._plan

    def _add(self, kind: str, callback: Callback) -> Self:
        self._defining().steps.append(Planned(kind, _callable(kind, callback)))
        return self

    def next(self, callback: Callback) -> Self:
        """A step that is taken after a success."""
        return self._add("next", callback)

    def catch(self, callback: Callback) -> Self:
        """A step that is taken after a failure, and gets the error."""
        return self._add("catch", callback)

    def finally_(self, callback: Callback) -> Self:
        """A step that is always taken, and keeps the outcome unless it fails itself."""
        return self._add("finally_", callback)

    def rollback(self, callback: Callback) -> Self:
        """How to undo the step before this call. The callback gets that step's results."""
        steps = self._defining().steps
        if not steps or steps[-1].target is not None or steps[-1].rollback:
            raise ValueError("each rollback() must follow its own next, catch or finally_")
        steps[-1].rollback = _callable("rollback", callback)
        return self

    def name(self, label: str) -> Self:
        """Label the step that follows."""
        plan = self._defining()
        if not isinstance(label, str) or not label or label in plan.labels:
            raise ValueError(f"{label!r} cannot label step {len(plan.steps)}: each label is text, and used once")
        plan.labels[label] = len(plan.steps)
        plan.label_at[len(plan.steps)] = label
        return self

    def on_success_go_to(self, label: str) -> Self:
        self._defining().steps.append(Planned("on_success_go_to", target=str(label)))
        return self

    def on_error_go_to(self, label: str) -> Self:
        self._defining().steps.append(Planned("on_error_go_to", target=str(label)))
        return self

    def _in_callback(self, method: str) -> Plan:
        if not self._plan or not self._plan.complete:
            raise RuntimeError(f"{method} belongs in a step's callback")
        return self._plan

    def go_to_step(self, label: str) -> Jump:
        """Return this from a callback to go on at a label."""
        jump = Jump(label)
        self._in_callback("go_to_step").jumps.append(jump)
        return jump

    def save_at_step_start(self, name: str, data: Any) -> None:
        """Write a JSON file, if and only if this callback's step starts."""
        self._in_callback("save_at_step_start").files[name] = data

    def run(
        self,
        folder: str | os.PathLike[str],
        *,
        retry: bool = False,
        resolve: Resolution | None = None,
        result: Any = None,
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> Any:
        """Start or resume the workflow in a folder, sit out its waits, and return its result or raise WorkflowFailed.

        `retry` takes up one that has failed. `resolve` settles an action in doubt, as `done` with `result`, or `redo`.
        """
        from lib_worker.workflow import standalone

        with standalone.opened(self, folder, resolve, result, clock) as course:
            return standalone.run(course, retry, sleep)

    def roll_back(
        self,
        folder: str | os.PathLike[str],
        *,
        resolve: Resolution | None = None,
        result: Any = None,
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> dict[str, Any]:
        """Undo what was done in a folder. Returns a summary, or raises RollbackFailed."""
        from lib_worker.workflow import standalone

        with standalone.opened(self, folder, resolve, result, clock, starting=False) as course:
            return course.roll_back(sleep)


def _callable(method: str, callback: Callback) -> Callback:
    if not callable(callback) or (isinstance(callback, type) and not issubclass(callback, Action)):
        raise TypeError(f"{method}() takes a callback, as in {method}(lambda: MyAction()), not {callback!r}")
    return callback
