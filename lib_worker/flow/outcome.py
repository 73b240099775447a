"""How one try of a job ended, in a form that can cross a process boundary and rest in the journal."""

import os
import traceback
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.errors import FobError
from lib_worker.outcomes import Dismiss, Fail, InDoubt, Wait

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


def outcome_of(error: BaseException, script: str | None) -> Outcome:
    if disk.is_full(error):
        return Outcome("disk full", error=str(error))
    try:
        details = jsonio.plain(error.details) if isinstance(error, Wait | Fail) else None
    except (TypeError, ValueError):
        details = {name: repr(value) for name, value in vars(error)["details"].items()}
    if isinstance(error, Wait):
        holds = error.scope == "station"
        return Outcome("waiting", error=error.reason, details=details, until=error.until, holds_station=holds)
    if isinstance(error, Dismiss):
        return Outcome("dismissed", error=str(error))
    stack = "".join(traceback.format_exception(error))[-8 * MAX_ERROR_LENGTH :]
    text = str(error)[:MAX_ERROR_LENGTH]
    if isinstance(error, Fail):
        status: Status = "in doubt" if isinstance(error, InDoubt) else "failed"
        return Outcome(status, error=text, stack=stack, final=True, details=details)
    if not isinstance(error, FobError):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == script]
    if script and lines:
        text += f" ({os.path.basename(script)}, line {lines[-1]})"
    return Outcome("failed", error=text, stack=stack)
