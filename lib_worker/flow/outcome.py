"""How one try of a job ended, in a form that can cross a process boundary and rest in the journal."""

import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.errors import FobError
from lib_worker.masking import but_approvers
from lib_worker.outcomes import Dismiss, Fail, InDoubt, Wait
from lib_worker.running.trying import failure_of

MAX_ERROR_LENGTH = 4000
Status = Literal["done", "failed", "retrying", "waiting", "dismissed", "in doubt", "interrupted", "disk full"]


class Outcome(NamedTuple):
    status: Status
    output: Any = None
    error: str = ""
    """Or the reason for a wait or a dismissal."""
    stack: str = ""
    final: bool = False
    """The job raised `Fail`, so neither its stage nor the station tries again."""
    details: dict[str, Any] | None = None
    until: float | None = None
    holds_station: bool = False
    attempt: int = 1
    route: str = ""
    redo: Sequence[str] = ()
    """The keys of the failed jobs behind this failure, which another try must run again."""
    used: Sequence[str] | None = None
    """If another try keeps part of the failed job's work: the names in its input that this part has read."""

    def masked(self, mask: Callable[[str], str]) -> "Outcome":
        """Fit to be stored and shown. Masked before it is cut, so that no part of a secret is left."""
        error, stack = mask(self.error)[:MAX_ERROR_LENGTH], mask(self.stack)[-8 * MAX_ERROR_LENGTH :]
        details = self.details and but_approvers(map_texts(self.details, mask), self.details)
        return self._replace(error=error, stack=stack, details=details)


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def outcome_of(error: BaseException, script: str) -> Outcome:
    if disk.is_full(error):
        return Outcome("disk full", error=str(error))
    if isinstance(error, Wait):
        try:
            reason, details, until = jsonio.plain([error.reason, error.details, error.until])
        except (TypeError, ValueError) as problem:
            return Outcome("failed", error=f"the details of a Wait must be JSON: {problem}")
        return Outcome("waiting", error=reason, details=details, until=until, holds_station=error.scope == "station")
    if isinstance(error, Dismiss):
        return Outcome("dismissed", error=str(error))
    failure = failure_of(error, script)
    text, stack = failure["message"], failure["stack"]
    if isinstance(error, Fail):
        status: Status = "in doubt" if isinstance(error, InDoubt) else "failed"
        return Outcome(status, error=text, stack=stack, final=True, details=failure.get("details"))
    if not isinstance(error, FobError) and text != failure["name"]:
        text = f"{failure['name']}: {text}"
    if lines := [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == script]:
        text += f" ({os.path.basename(script)}, line {lines[-1]})"
    return Outcome("failed", error=text, stack=stack)
