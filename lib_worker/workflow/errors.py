"""How a workflow ends badly, or stops for now."""

from collections.abc import Sequence
from typing import Any, Literal

from lib_worker import jsonio
from lib_worker.errors import FobError


def as_text(error: Any) -> str:
    return error if isinstance(error, str) else jsonio.encode(error).decode()


def message_of(error: BaseException) -> str:
    return str(error) or type(error).__name__


class WorkflowFailed(FobError):
    """`error` is an exception's message or the value given to `reject`. `failed_undos` are messages."""

    def __init__(self, error: Any, message: str = "", failed_undos: Sequence[str] = ()) -> None:
        super().__init__(message or as_text(error))
        self.error = error
        self.failed_undos = list(failed_undos)


class WorkflowInDoubt(WorkflowFailed):
    """An action may or may not have had its effect, and a person must say which."""


class RollbackFailed(WorkflowFailed):
    """The rollback went to its end, but some things are not undone."""


class Broken(WorkflowFailed):
    """A mistake in the workflow's code. Nothing is saved, and no `catch` or rollback runs."""


class Doubtful(Exception):
    """An action is in doubt, so its step cannot end."""


class Paused(Exception):
    """Nothing more can be done before `until`; None waits for a signal."""

    def __init__(self, until: float | None, reason: str) -> None:
        super().__init__(reason)
        self.until = until
        self.scope: Literal["workpiece", "station"] = "workpiece"
