"""Routes for workers."""

import asyncio
import base64
from datetime import datetime
from typing import Annotated, Any, Literal, Self, cast
from urllib.parse import unquote

from fastapi import Depends, Header, Request
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from starlette.concurrency import run_in_threadpool

from fob_orc import limits
from fob_orc.access import ANY_KEY, WORKERS
from fob_orc.api.answers import explain
from fob_orc.api.guard import Caller, Routes, Rules, admit
from fob_orc.errors import forbidden
from fob_orc.rules.base import ID
from fob_orc.rules.workers import Worker, has_news
from fob_orc.shapes import Heartbeat, Hello, Instructions, Json, One, Pushed, Session
from lib_worker.reports import MAX_ATTACHMENT_BYTES, RunReport, Status

routes = Routes()


def _time(text: str) -> str:
    moment = datetime.fromisoformat(text)
    if not (moment.tzinfo and 1970 < moment.year < 9000):
        raise ValueError("expected an ISO 8601 time with a zone")
    return text


Id = Annotated[str, Field(pattern=f"^{ID.pattern}$")]
Time = Annotated[str, AfterValidator(_time)]
Count = Annotated[int, Field(ge=0, lt=2**40)]


class Message(BaseModel):
    """Unknown keys are ignored, so that workers can be upgraded before the server."""

    model_config = ConfigDict(strict=True)


class HelloMessage(Message):
    id: Id
    project_id: Id
    hostname: str
    pid: Count
    cwd: str
    worker_version: str


class HeartbeatMessage(Message):
    session_id: Id
    held: list[str]
    cancelling: list[str]
    revision: int
    wait: float = Field(0, ge=0, le=limits.POLL_SECONDS)


class Timing(Message):
    slug: str
    seconds: float
    calls: Count


class Document(Message):
    id: Id
    title: str
    type: Literal["markdown", "file"]
    step_slug: str
    content: str
    filename: str | None = None

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        content = base64.b64decode(self.content, validate=True) if self.type == "file" else self.content
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise ValueError(f"the attachment is over the limit of {MAX_ATTACHMENT_BYTES >> 20} MB")
        return self


class Report(Message):
    id: Id
    station: str
    trigger: Id
    status: Status
    started_at: Time
    done_count: Count
    failed_count: Count
    definition: Json | None = None
    step_overrides: Json | None = None
    completed_at: Time | None = None
    error: str | None = None
    step_outputs: Json | None = None
    step_timings: list[Timing] = []
    report: str | None = None
    documents: list[Document] = []


class Reports(Message):
    project_id: Id
    session_id: Id | None = None
    reports: list[Json] = Field(max_length=limits.REPORTS_PER_BATCH)


async def _worker(rules: Rules, caller: Caller, x_location: Annotated[str, Header()]) -> Worker:
    location = unquote(x_location)
    if caller["location"] not in (None, location):
        fix = "Set WORKER_LOCATION, or use another key."
        raise forbidden(f"The key {caller['name']!r} is for location {caller['location']!r}, not {location!r}. {fix}")
    return rules.worker(location)


Located = Annotated[Worker, Depends(_worker)]


@routes.route("GET", "/poll", ANY_KEY)
async def check_connection() -> One[None]:
    """Answers at once and hands out nothing."""
    return {"data": None}


@routes.route("GET", "/definitions", WORKERS)
def definitions(worker: Located) -> One[Pushed]:
    return {"data": worker.definitions()}


@routes.route("POST", "/sessions", WORKERS)
def open_session(worker: Located, hello: HelloMessage) -> One[Session]:
    return {"data": worker.open_session(cast(Hello, hello.model_dump()))}


@routes.route("DELETE", "/sessions/{id}", WORKERS)
def close_session(worker: Located, id: str) -> One[None]:
    worker.close_session(id)
    return {"data": None}


@routes.route("POST", "/poll", WORKERS)
async def poll(request: Request, rules: Rules, worker: Located, message: HeartbeatMessage) -> One[Instructions]:
    """The heartbeat. Answers when there is news, or after `wait` seconds."""
    heartbeat = cast(Heartbeat, message.model_dump(exclude={"wait"}))

    def look() -> Instructions:
        answer = worker.poll(heartbeat)
        admit(request)  # the key may have been revoked meanwhile; what is withheld is offered again
        return answer

    loop, rung = asyncio.get_running_loop(), asyncio.Event()
    deadline = loop.time() + message.wait
    with rules.database.bell.listening(worker.location, lambda: loop.call_soon_threadsafe(rung.set)):
        while True:
            rung.clear()
            answer = await run_in_threadpool(look)
            if has_news(answer, heartbeat) or request.app.state.closing:
                break
            try:
                await asyncio.wait_for(rung.wait(), deadline - loop.time())
            except TimeoutError:
                break
            if await request.is_disconnected():  # a dead worker must not seem alive, or claim a run
                break
    return {"data": answer}


@routes.route("POST", "/reports", WORKERS, body_bytes=limits.REPORTS_BODY_BYTES)
def report(worker: Located, batch: Reports) -> One[dict[str, Any]]:
    """Safe to repeat and to reorder. `rejected` says, by run, why a report never can be recorded."""
    sound, rejected = [], {}
    for raw in batch.reports:
        try:
            sound.append(cast(RunReport, Report.model_validate(raw).model_dump(exclude_unset=True)))
        except ValidationError as error:
            rejected[str(raw.get("id"))[:100]] = explain(error.errors())
    return {"data": {"rejected": rejected | worker.report(batch.project_id, batch.session_id, sound)}}
