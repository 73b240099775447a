"""What a worker tells the orchestrator about a run."""

import functools
import time
from datetime import UTC, datetime
from typing import Any, Literal, NotRequired, Protocol, TypedDict

Status = Literal["running", "completed", "failed", "cancelled"]
MAX_ATTACHMENT_BYTES = 25 << 20


class StepTiming(TypedDict):
    slug: str
    seconds: float
    """Spent in the step, over all its calls."""
    calls: int


class Document(TypedDict):
    id: str
    title: str
    type: Literal["markdown", "file"]
    step_slug: str
    content: str
    """Markdown, or a file's bytes in base64."""
    filename: NotRequired[str]


class RunReport(TypedDict):
    """The state of a run so far. Reports of one run can be merged in any order, and more than once:
    counts only grow, a final status beats `running`, and documents add up by id.
    """

    id: str
    station: str
    trigger: str
    """`watch`, `wait` or `manual` when the worker started the run; otherwise what the orchestrator said."""
    status: Status
    started_at: str
    done_count: int
    failed_count: int
    definition: NotRequired[dict[str, Any]]
    step_overrides: NotRequired[dict[str, Any]]
    completed_at: NotRequired[str]
    error: NotRequired[str | None]
    step_outputs: NotRequired[dict[str, Any]]
    step_timings: NotRequired[list[StepTiming]]
    report: NotRequired[str]
    documents: NotRequired[list[Document]]


class Reporter(Protocol):
    """Where the floor leaves reports. Called from several threads, and on the path of every hand-off."""

    def write(self, report: RunReport) -> None:
        """Keep the report, so that it outlives a kill. Raises OSError when the disk is full."""

    def sync(self) -> None:
        """Make all that was written outlive a power cut."""


def asked_for(report: RunReport) -> bool:
    """Whether a person or a schedule asked for the run, so that the orchestrator may have known of it first."""
    return report["trigger"] not in ("watch", "wait")


def timestamp(seconds: float | None = None) -> str:
    """A time, by default the present, as ISO 8601 in UTC."""
    whole, micro = divmod(time.time_ns() // 1000 if seconds is None else round(seconds * 1e6), 1_000_000)
    return f"{_to_the_second(whole)}.{micro // 1000:03}Z"


@functools.lru_cache(4)
def _to_the_second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()[:-6]
