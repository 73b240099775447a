"""Actions: the things that a workflow does once."""

import enum
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    from lib_worker.context import Context
    from lib_worker.workpiece import Workpiece

_NOT_GIVEN: Any = object()


class _Progress(enum.Enum):
    IN_PROGRESS = "in progress"


class Action:
    """Subclass it and write `main`. Any of its methods may be `async def`."""

    IN_PROGRESS: ClassVar[_Progress] = _Progress.IN_PROGRESS

    repeatable = False
    """`main` may be run again if the process dies inside it."""
    watch_seconds: float = 10
    timeout_seconds: float | None = None
    """How long the action may stay in progress."""

    argument: Any
    result: Any = None
    idempotency_key = ""
    ctx: "Context | None" = None
    workpiece: "Workpiece | None" = None

    def __new__(cls, *_: Any, **__: Any) -> Self:
        action = super().__new__(cls)
        action.argument, action.bag = {}, {}
        return action

    def __init__(self, argument: Any = _NOT_GIVEN) -> None:
        if argument is not _NOT_GIVEN:
            self.argument = argument

    @property
    def bag(self) -> dict[str, Any]:
        """JSON that is saved with the action's progress."""
        bag: dict[str, Any] = self._bag
        return bag

    @bag.setter
    def bag(self, value: dict[str, Any]) -> None:
        self._bag = value

    def init(self) -> Any:
        """Set up what cannot be saved, such as a client. Called before the others, in each process that needs them."""

    def main(self) -> Any:
        """Do the work and return its result, or IN_PROGRESS."""
        raise NotImplementedError(f"{type(self).__name__} has no main()")

    def watcher(self) -> Any:
        """Find out how `main` went: return its result, raise, or return IN_PROGRESS or None to be asked again."""

    def undo(self) -> Any:
        """Reverse a `main` that succeeded."""

    @staticmethod
    def resolve(value: Any = None) -> "Action":
        """An action that succeeds with this result."""
        return Resolve(value)

    @staticmethod
    def reject(value: Any = None) -> "Action":
        """An action that fails with this error."""
        return Reject(str(value) or type(value).__name__ if isinstance(value, BaseException) else value)


class Resolve(Action):
    pass


class Reject(Action):
    pass


def has(action: Action, method: str) -> bool:
    """Whether the action has its own version of one of the optional methods."""
    return getattr(getattr(action, method), "__func__", None) is not getattr(Action, method)
