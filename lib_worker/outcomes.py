"""What a step raises to decide its workpiece's fate."""

import time
from datetime import datetime
from typing import Any, Literal


class Fail(Exception):
    """Fail the workpiece at once, with no retry. `details` go into its error.json."""

    def __init__(self, reason: str, **details: Any) -> None:
        super().__init__(reason)
        self.details = details


class InDoubt(Fail):
    """An outside effect may or may not have happened; a person must say which before a retry."""


class Dismiss(Exception):
    """Close the workpiece for good, as for a duplicate or a newsletter."""

    def __init__(self, reason: str = "dismissed") -> None:
        super().__init__(reason)


class Wait(Exception):
    """Set the workpiece aside until a time or a signal; the step is then called again.

    `details` are kept with the wait, for whoever shows it.
    """

    def __init__(
        self,
        seconds: float | None = None,
        *,
        until: datetime | float | None = None,
        scope: Literal["workpiece", "station"] = "workpiece",
        reason: str = "",
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(reason)
        if seconds is not None and until is not None:
            raise ValueError("Wait takes seconds or until, not both")
        if scope not in ("workpiece", "station"):
            raise ValueError(f"the scope of a Wait is 'workpiece' or 'station', not {scope!r}")
        if seconds is not None:
            until = time.time() + float(seconds)
        self.until = until.timestamp() if isinstance(until, datetime) else until
        if self.until is not None and not 0 <= self.until < 1e11:
            raise ValueError("a Wait needs a datetime or seconds since 1970; a bare Wait() waits for a signal")
        if scope == "station" and self.until is None:
            raise ValueError("a Wait with scope='station' needs seconds or until")
        self.scope = scope
        self.reason = reason
        self.details = details or {}
