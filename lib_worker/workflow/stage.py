"""Where a workflow's records meet its code: the journal, live objects, and calls into user code."""

import contextlib
import hashlib
import inspect
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lib_worker import faults, jsonio
from lib_worker.bins import disk
from lib_worker.journal import Entry, Journal
from lib_worker.workflow import callbacks, children
from lib_worker.workflow.actions import Action, has
from lib_worker.workflow.errors import Broken, message_of
from lib_worker.workflow.history import JOURNAL, ActionRecord, History, StepRecord, step_title
from lib_worker.workflow.waits import Waits
from lib_worker.workflow.workflows import Callback, Plan, Workflow

if TYPE_CHECKING:
    from lib_worker.context import Context
    from lib_worker.workpiece import Workpiece


@dataclass
class Setting:
    """Where a workflow runs: in a folder on its own, or in a step."""

    folder: Path
    clock: Callable[[], float] = time.time
    ctx: "Context | None" = None
    workpiece: "Workpiece | None" = None
    checkpoint: Callable[[], None] | None = None
    files: Path | None = None
    """Where `save_at_step_start` writes, if not in `folder`."""


class Raised(Exception):
    """User code raised `error`. An error of fob's own, as from the journal, must never be taken for that."""

    def __init__(self, error: BaseException, message: str) -> None:
        super().__init__(message)
        self.error = error


class Stage:
    def __init__(self, root: Workflow, setting: Setting) -> None:
        self.setting = setting
        self.history = History()
        self.journal = Journal(setting.folder / JOURNAL, self.history.apply, setting.checkpoint)
        self.waits = Waits(setting.folder, setting.clock)
        self.root = root
        self._objects: dict[ActionRecord, Action] = {self.history.root: root}
        self.matched: set[ActionRecord] = set()
        """The workflows whose `define()` has been held against their steps."""
        self._set_up: set[ActionRecord] = set()
        self._noting = threading.Lock()
        self._remaking = threading.RLock()

    def note(self, event: str, **fields: Any) -> None:
        """Record what has happened. It is written before any more user code runs."""
        entry = {"event": event, **fields}
        with self._noting:
            self.journal.add(entry)
            self.history.apply(entry)

    def mask(self, text: str) -> str:
        return self.setting.ctx.host.mask(text) if self.setting.ctx else text

    def call(self, function: Callable[[], Any], point: str = "", *, acts: bool = False) -> Any:
        """Commit, then run user code. `point` names the fault point between its end and the record of that.

        Only code that `acts` needs the past on stable storage. Other code may be called again anyway.
        """
        if acts or self.journal.is_written:
            self.journal.commit(synced=acts)
        ctx = self.setting.ctx
        with ctx.time_limit(ctx.timeout_seconds) if ctx else contextlib.nullcontext():
            try:
                result = function()
                if inspect.iscoroutine(result):
                    from lib_worker.steps import finish

                    result = finish(result)
                return result
            except (Exception, SystemExit) as error:
                if disk.is_full(error):
                    raise
                raise Raised(error, self.mask(message_of(error))) from error
            finally:
                if point:
                    faults.point(point)

    def object(self, record: ActionRecord) -> Action:
        """The live action of a record, with the record's bag and result. Its `init` may not have run."""
        if record not in self._objects:
            self._remake(record)
        action = self._objects[record]
        if record not in self._set_up:
            if record.step:
                action.argument = jsonio.plain(record.argument)
            action.ctx, action.workpiece = self.setting.ctx, self.setting.workpiece
            if action.ctx and action.workpiece and record.step:
                action.ctx = children.context_of(action.ctx, record)
        key = f"{self.history.key} {record.id} {record.passes}"
        action.idempotency_key = hashlib.sha256(key.encode()).hexdigest()[:32]
        action.bag = jsonio.plain(record.bag)
        action.result = jsonio.plain(record.result) if record.state == "done" else None
        return action

    def is_made(self, record: ActionRecord) -> bool:
        return record in self._objects

    def ready(self, record: ActionRecord) -> Action:
        """`object`, after its `init`."""
        action = self.object(record)
        if record not in self._set_up:
            if has(action, "init"):
                self.call(action.init)
            self._set_up.add(record)
        return action

    def _remake(self, record: ActionRecord) -> None:
        if record.plain and (found := callbacks.find_class(record.kind)):
            self._objects[record] = found.__new__(found)
            return
        # It has more to it than its argument, so only its callback can make it again.
        assert record.step
        with self._remaking:
            entry, actions = self.recall(record.step)
            for each, fields, action in zip(record.step.actions, entry["actions"], actions, strict=False):
                if fields["kind"].endswith((f".{each.name}", f":{each.name}")):
                    self._objects.setdefault(each, action)
        if record not in self._objects:
            raise changed(record.step, callbacks.difference(record.step, entry))

    def planned(self, record: ActionRecord) -> tuple[Workflow, Plan]:
        """A workflow with its saved bag, defined."""
        workflow = self.ready(record)
        assert isinstance(workflow, Workflow)
        if workflow._plan and workflow._plan.complete and not workflow._plan.reads_bag:
            return workflow, workflow._plan
        workflow._plan = plan = Plan()
        try:
            self.call(workflow.define)
        except Raised as raised:
            raise Broken(f"The define() of {record.title} failed: {raised}") from raised.error
        for index, step in enumerate(plan.steps):
            try:
                if step.target is not None:
                    plan.check_label(step.target)
            except ValueError as error:
                raise Broken(f"In {step_title(record, index, step.kind, '')}: {error}") from None
        plan.complete = True
        return workflow, plan

    def ask(
        self, record: ActionRecord, title: str, callback: Callback, values: list[Any]
    ) -> tuple[Entry, list[Action]]:
        """Call a callback of a workflow that has just been `planned`. Nothing is saved."""
        workflow = self._objects[record]
        assert isinstance(workflow, Workflow) and workflow._plan
        plan = workflow._plan
        plan.files, plan.jumps = {}, []
        returned = self.call(callbacks.with_values(callback, values), "workflow.callback")
        try:
            return callbacks.read_return(returned, workflow, plan, record.bag, self.mask)
        except ValueError as error:
            raise Broken(f"In {title}: {error}") from None

    def recall(self, step: StepRecord) -> tuple[Entry, list[Action]]:
        """What the callback of a step that was taken gives now, for the bag and values that it had then."""
        record = step.workflow
        present, record.bag = record.bag, step.bag_before
        try:
            _, plan = self.planned(record)
            planned = plan.steps[step.index] if step.index < len(plan.steps) else None
            if not planned or not (callback := planned.rollback if step.kind == "rollback" else planned.callback):
                raise changed(step, "it is gone")
            return self.ask(record, step.title, callback, step.incoming.values)
        finally:
            record.bag = present
            self.object(record)

    def check_match(self, step: StepRecord, plan: Plan) -> None:
        """Refuse a `define()` in which this step is no longer what was taken."""
        if step.index >= len(plan.steps):
            raise changed(step, "it is gone")
        planned, label = plan.steps[step.index], plan.label_at.get(step.index, "")
        if planned.kind != step.kind:
            raise changed(step, f"it is now a {planned.kind}")
        if step.label and plan.labels.get(step.label) != step.index:
            raise changed(step, f"it is now named {label!r}" if label else "it has lost its name")
        if step.jump is not None and (step.jump not in plan.labels or planned.target not in (None, step.jump)):
            raise changed(step, f"its jump to {step.jump!r} is gone")
        if planned.callback and not step.replaced and callbacks.fingerprint(planned.callback) != step.code:
            try:
                difference = callbacks.difference(step, self.recall(step)[0])
            except Raised as raised:
                difference = f"its callback now raises {raised}"
            if difference:
                raise changed(step, difference)

    def start_step(self, record: ActionRecord, entry: Entry, actions: list[Action], undoes: StepRecord | None) -> None:
        self.note("step", workflow=record.id, **entry, **({"undoes": undoes.id} if undoes else {}))
        step = undoes.rollback if undoes else record.steps[-1]
        assert step
        self._objects.update(pair for pair in zip(step.actions, actions, strict=True) if not pair[0].ready_made)

    def save_files(self, step: StepRecord) -> None:
        """The step's entry holds its files, so a crash before they are written loses nothing."""
        if step.files:
            self.journal.commit()
            for name, data in step.files.items():
                path = (self.setting.files or self.setting.folder) / name
                disk.make_folder(path.parent)
                disk.write_durably(path, jsonio.encode(data) + b"\n")
                faults.point("workflow.saved")
            self.note("saved", step=step.id)

    def new_pass(self, record: ActionRecord) -> None:
        self.note("pass", action=record.id)
        self._set_up.discard(record)


def changed(step: StepRecord, how: str) -> Broken:
    return Broken(
        f"define() has changed since {step.title} was taken: {how}. Put the step back as it was, or roll back."
    )
