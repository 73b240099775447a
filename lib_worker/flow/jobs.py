"""A job: one stage's work, or one item's, through all its tries."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from lib_worker.flow.model import Stage
from lib_worker.flow.outcome import Outcome


class Event(NamedTuple):
    """Something that `flows test --watch` shows."""

    kind: str
    """`start`, `emit`, `skipped`, the status of an outcome, or `stage` for a new state of an outermost stage."""
    job: str
    value: Any = None
    label: str = ""


@dataclass(eq=False)
class Scope:
    """One run of one flow file, as the scheduler sees it."""

    room: int
    """How many more jobs it may have running."""
    may_repeat: bool = False
    """Its stage, or one around it, has tries left."""
    cancelled: bool = False


class Nested(Protocol):
    scope: Scope

    def failure(self, outcome: Outcome) -> Outcome: ...


@dataclass(eq=False, slots=True)
class Job:
    key: str
    """Names it in the journal. An item's key comes from its value, so that it holds when a list changes order."""
    name: str
    """Names it for people: `fetch.0`, or `each_page.2/read` inside a nested flow."""
    stage: Stage
    input: Any
    scopes: tuple[Scope, ...]
    on_emit: Callable[[str, Any], None]
    on_end: Callable[[Outcome], None]
    open_flow: Callable[["Job"], Nested]
    attempt: int = 1
    signal: Any = None
    was_woken: bool = False
    nested: Nested | None = None
    limit: tuple[float, float] | None = None
    """When this try times out, and after how many seconds."""
    inner_limit: tuple[float, float] | None = None
    """The same for a block of the job's own, under `ctx.time_limit`."""
    sent: Counter[str] | None = None
    """Digests of all that it has emitted."""
    repeats: Counter[str] | None = None
    """Those of `sent` that this try has yet to emit again."""

    @property
    def cancelled(self) -> bool:
        return any(scope.cancelled for scope in self.scopes)
