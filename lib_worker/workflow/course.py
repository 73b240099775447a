"""A whole workflow, from the outside: begin, resolve, retry, advance, roll back."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

from lib_worker.errors import DefinitionError
from lib_worker.workflow import backward, callbacks, forward
from lib_worker.workflow.errors import Broken, Doubtful, Paused, RollbackFailed, WorkflowFailed, WorkflowInDoubt
from lib_worker.workflow.history import failed_undos, walk, without_undo
from lib_worker.workflow.stage import Setting, Stage
from lib_worker.workflow.workflows import Workflow

MAX_LISTED = 5
log = logging.getLogger("fob.workflow")


def _listed(problems: list[str]) -> str:
    more = len(problems) - MAX_LISTED
    return "; ".join(problems[:MAX_LISTED]) + (f"; and {more} more" if more > 0 else "")


class Course:
    def __init__(self, workflow: Workflow, setting: Setting) -> None:
        workflow._plan = None
        self.stage = Stage(workflow, setting)
        self.history = self.stage.history

    @property
    def has_begun(self) -> bool:
        return bool(self.history.key)

    def begin(self, key: str, argument: Any = None, failures: int = 0) -> None:
        root = self.stage.root
        try:
            bag = callbacks.stored(f"The bag of {type(root).__name__}", root.bag)
        except ValueError as error:
            raise Broken(str(error)) from None
        self.stage.note("start", kind=callbacks.kind_of(root), key=key, argument=argument, bag=bag, failures=failures)

    def resolve(self, id: str, how: str, result: Any = None) -> None:
        """Settle the doubt that was last reported. A resolution that has been seen before does nothing."""
        if how not in ("done", "redo"):
            raise DefinitionError(f"An action in doubt is resolved as 'done' or 'redo', not {how!r}.")
        if id in self.history.resolutions:
            return
        fields = {}
        for action in self.history.doubts()[:1]:
            fields = {"action": action.id, "state": "new"}
            if how == "done":
                fields |= {
                    "state": "done",
                    "result": callbacks.stored("the result", result),
                    "note": "resolved as done",
                }
        self.stage.note("resolved", id=id, **fields)

    def retry(self, failures: int = 0) -> None:
        self.stage.note("returned", failures=failures)
        self.stage.waits.hurry()

    @contextlib.contextmanager
    def _round(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.stage.journal.commit()
            self.stage.waits.save()
            self.stage.object(self.history.root)

    def advance(self) -> Any:
        """Go as far as is possible now. Returns the result, or raises Paused or WorkflowFailed."""
        root = self.history.root
        with self._round():
            if self.history.rollback_asked:
                raise WorkflowFailed(f"{root.name} was rolled back. A retry starts it anew.")
            try:
                forward.advance(self.stage, root)
            except Doubtful:
                first, *others = self.history.doubts()
                more = f" {len(others)} more in doubt will be asked about next." if others else ""
                raise WorkflowInDoubt(f"{first.title} is in doubt: {first.note}.{more}") from None
        if root.state == "done":
            return self.stage.root.result
        step, problems = root.outcome().failed, failed_undos(root)
        while step:
            action = next(each for each in step.actions if each.state == "failed")
            culprit, step = action, action.outcome().failed if action.nested else None
        message = f"{culprit.title} failed: {root.note}" if root.outcome().failed else f"{root.name} was rolled back"
        if problems:
            message += f". The rollback is incomplete: {_listed(problems)}"
        elif root.rolling_back and root.outcome().failed:
            message = " ".join([f"{message}. It was rolled back.", *self._left_done()])
        raise WorkflowFailed(root.result, message, problems)

    def roll_back(self, sleep: Callable[[float], None]) -> dict[str, Any]:
        """Undo all, sitting out waits. Returns what was `undone` and `notes` on the rest, or raises RollbackFailed."""
        root = self.history.root
        if not self.has_begun:
            return {"undone": [], "notes": []}
        self.stage.note("rollback", action=root.id, asked=True)
        self.stage.waits.hurry()
        self.sit_out(self._roll_back_now, sleep)
        if problems := failed_undos(root):
            message = f"The rollback of {root.name} is incomplete: {_listed(problems)}. Fix that and roll back again."
            raise RollbackFailed(message, failed_undos=problems)
        undone = []
        for step in walk(root):
            undone += [action.title for action in step.actions if action.undone] + [step.title] * bool(step.rollback)
        return {"undone": undone[::-1], "notes": self._left_done()}

    def _left_done(self) -> list[str]:
        left = {"being in doubt": self.history.doubts(), "having no undo": list(without_undo(self.history.root))}
        return [
            f"Not undone, {why}: {_listed([action.title for action in actions])}. A retry would run that again."
            for why, actions in left.items()
            if actions
        ]

    def _roll_back_now(self) -> None:
        with self._round():
            backward.roll_back(self.stage, self.history.root, forward.run_step)
            self.stage.note("rollback_ended")

    def sit_out(self, work: Callable[[], Any], sleep: Callable[[float], None]) -> Any:
        while True:
            try:
                return work()
            except Paused as pause:
                if pause.until is None:
                    raise Broken(f"Nothing can signal a workflow here, and it waits: {pause}") from None
                log.info("%s waits: %s", self.history.root.name, pause)
                sleep(max(0, pause.until - self.stage.setting.clock()))
