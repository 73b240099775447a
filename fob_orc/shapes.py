"""What the rules and the client take and return. Times are ISO 8601 in UTC."""

from collections.abc import Callable
from typing import Any, Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict  # pydantic cannot read typing's own before Python 3.12

from fob_orc import limits

Role = Literal["admin", "operator", "viewer", "worker"]
RecordStatus = Literal["pending", "running", "completed", "failed", "cancelled"]
SessionStatus = Literal["active", "expired", "disconnected"]
Json = dict[str, Any]
"""A station or a line is the JSON of its file, with `id` and times added."""
Item = TypeVar("Item")


class PageContext(TypedDict):
    page: int
    limit: int
    count: int
    total: int
    has_more: bool


class Page(TypedDict, Generic[Item]):
    data: list[Item]
    page_context: PageContext


class One(TypedDict, Generic[Item]):
    data: Item


class Identity(TypedDict):
    """Whose key was presented."""

    name: str
    role: Role
    location: str | None


class Key(Identity):
    api_key: str
    api_secret: NotRequired[str]
    created_at: str
    revoked_at: str | None


class Change(TypedDict):
    kind: Literal["line", "station"]
    code: str
    action: Literal["created", "updated", "unchanged"]
    fields: list[str]


class Tag(TypedDict):
    id: str
    name: str
    color: str | None
    description: str | None
    usage: dict[str, int]


class SupportingDoc(TypedDict):
    id: str
    title: str
    type: str
    content: str | None
    step_slug: str
    filename: str | None
    mime_type: str
    size_bytes: int
    work_record_id: str
    created_at: str


class WorkRecord(TypedDict):
    id: str
    station: str
    process: str
    line: str
    location: str
    status: RecordStatus
    trigger: str
    performed_by: str | None
    error: str | None
    done_count: int
    failed_count: int
    missed_ticks: int
    created_at: str
    started_at: str | None
    completed_at: str | None
    definition: Json | None
    step_overrides: Json
    step_timings: list[Json]
    tags: list[str]
    report: NotRequired[str | None]
    step_outputs: NotRequired[Json]
    supporting_docs: NotRequired[list[SupportingDoc]]


class Event(TypedDict):
    created_at: str
    event: str
    properties: Json


class Session(TypedDict):
    id: str
    worker_name: str
    location: str
    status: SessionStatus
    hostname: str
    pid: int
    cwd: str
    worker_version: str
    started_at: str
    last_seen_at: str
    ended_at: str | None
    tasks_completed: int
    tasks_failed: int
    slug_breakdown: NotRequired[list[Json]]
    recent_tasks: NotRequired[list[Json]]


class Hello(TypedDict):
    """A worker that is starting."""

    id: str
    project_id: str
    hostname: str
    pid: int
    cwd: str
    worker_version: str


class Heartbeat(TypedDict):
    session_id: str
    held: list[str]
    """The runs that the worker has: queued, running, or finished and not yet reported."""
    cancelling: list[str]
    """The runs that it has been told to cancel."""
    revision: int
    """Of the definitions that it has."""


class Order(TypedDict):
    id: str
    station: str
    trigger: str
    status: RecordStatus
    step_overrides: Json


class Instructions(TypedDict):
    revision: int
    run: list[Order]
    cancel: list[str]
    unaccounted: list[Order]
    """Runs that were under way at this location and are not in the heartbeat."""


class Pushed(TypedDict):
    """A location's definitions."""

    revision: int
    lines: list[Json]
    stations: list[Json]


def paged(data: list[Item], page: int, limit: int, total: int) -> Page[Item]:
    context = PageContext(page=page, limit=limit, count=len(data), total=total, has_more=page * limit < total)
    return {"data": data, "page_context": context}


def page_of(everything: list[Item], page: int, limit: int) -> Page[Item]:
    return paged(everything[(page - 1) * limit : page * limit], page, limit, len(everything))


def every(listing: Callable[..., Page[Item]], **filters: Any) -> list[Item]:
    """All the pages of a listing."""
    found: list[Item] = []
    while True:
        page = listing(page=len(found) // limits.PAGE + 1, limit=limits.PAGE, **filters)
        found += page["data"]
        if not page["page_context"]["has_more"]:
            return found
