"""A typed client for the HTTP API, with the same calls as `fob_orc.rules.Orchestrator`."""

import builtins
import contextlib
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self, cast
from urllib.parse import quote

import httpx

from fob_orc.errors import Refused, Unavailable, not_found
from fob_orc.profiles import Remote
from fob_orc.sendable import encoded
from fob_orc.shapes import (
    Change,
    Event,
    Heartbeat,
    Hello,
    Identity,
    Instructions,
    Json,
    Key,
    Page,
    Pushed,
    Session,
    SupportingDoc,
    Tag,
    WorkRecord,
)
from lib_worker.reports import RunReport

_CONNECT_SECONDS = 5
_TRIGGER_TRIES = 3


class Client:
    """Raises `Refused` for what the server turns down, and `Unavailable` when trying again may help."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._http = httpx.Client(headers={"api-key": remote.api_key, "api-secret": remote.api_secret})
        self.lines = _Lines(self, "v1/lines")
        self.stations = _Stations(self, "v1/stations")
        self.definitions = _Pushes(self, "v1/push")
        self.runs = _Runs(self, "v1")
        self.records = _Records(self, "v1/work-records")
        self.documents = _Documents(self, "v1/supporting-docs")
        self.tags = _Tags(self, "v1/tags")
        self.sessions = _Sessions(self, "v1/worker-sessions")
        self.keys = _Keys(self, "v1/keys")

    def worker(self, location: str) -> "WorkerClient":
        return WorkerClient(self, "worker", {"X-Location": quote(location)})

    def whoami(self) -> Identity:
        return cast(Identity, _Resource(self, "v1/whoami").data("GET"))

    def request(self, method: str, path: str, seconds: float | None, **options: Any) -> httpx.Response:
        timeout = httpx.Timeout(seconds, connect=_CONNECT_SECONDS)
        try:
            response = self._http.request(method, f"{self.remote.url}/api/{path}", timeout=timeout, **options)
        except (httpx.RequestError, httpx.InvalidURL) as error:
            cause = (str(error) or type(error).__name__).rstrip(".")
            raise Unavailable(f"Cannot reach the orchestrator at {self.remote.url}: {cause}.") from None
        if response.is_success:
            return response
        status = response.status_code
        try:
            problem = response.json()["error"]
            code, message = problem["code"], problem["message"]
        except (ValueError, KeyError, TypeError):
            fix = "The orchestrator behind it may be down" if status >= 500 else "Check the address"
            code, message = None, f"{self.remote.url} answered {status} {response.reason_phrase}. {fix}."
        if status >= 500 or code == "TOO_MANY_LOGINS" or (code is None and status != 413):
            raise Unavailable(message)
        raise Refused(status, code or "TOO_LARGE", message)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _encodable(value: Any) -> Any:
    """A command's argument may not be UTF-8."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


class _Resource:
    def __init__(self, client: Client, path: str, headers: Mapping[str, str] | None = None) -> None:
        self._client, self._path, self._headers = client, path, dict(headers or {})

    def send(self, method: str, *parts: str, body: Any = None, seconds: float | None = 60, **query: Any) -> Any:
        if odd := [part for part in parts if not part.strip(".") or "/" in part]:
            raise not_found(f"{odd[0]!r} is not an id or a code.")
        return self._client.request(
            method,
            "/".join([self._path, *(quote(part, safe="", errors="replace") for part in parts)]),
            seconds,
            params={key: _encodable(value) for key, value in query.items() if value},
            content=None if body is None else encoded(body, "The request"),
            headers=self._headers | {"content-type": "application/json"},
        )

    def json(self, method: str, *parts: str, **options: Any) -> Any:
        response = self.send(method, *parts, **options)
        with contextlib.suppress(ValueError):
            if isinstance(answer := response.json(), dict) and "data" in answer:
                return answer
        raise Unavailable(f"{self._client.remote.url} did not answer as an orchestrator does. Check the address.")

    def data(self, method: str, *parts: str, **options: Any) -> Any:
        return self.json(method, *parts, **options)["data"]


class _Definitions(_Resource):
    def get(self, name: str) -> Json:
        return cast(Json, self.data("GET", name))

    def create(self, fields: Json) -> Json:
        return cast(Json, self.data("POST", body=fields))

    def update(self, name: str, fields: Json) -> Json:
        return cast(Json, self.data("PUT", name, body=fields))


class _Tagged(_Resource):
    def get_tags(self, name: str) -> list[Tag]:
        return cast(list[Tag], self.data("GET", name, "tags", limit=500))

    def set_tags(self, name: str, ids: Sequence[str]) -> list[Tag]:
        return cast(list[Tag], self.data("PUT", name, "tags", body={"tags": ids}))


class _Lines(_Definitions):
    def list(self, *, page: int = 1, limit: int = 100) -> Page[Json]:
        return cast(Page[Json], self.json("GET", page=page, limit=limit))

    def delete(self, line: str) -> Json:
        return cast(Json, self.data("DELETE", line))


class _Stations(_Definitions, _Tagged):
    def list(
        self,
        *,
        tag: str | None = None,
        line: str | None = None,
        include_archived: bool = False,
        page: int = 1,
        limit: int = 100,
    ) -> Page[Json]:
        found = self.json("GET", tag=tag, line=line, include_archived=include_archived, page=page, limit=limit)
        return cast(Page[Json], found)

    def delete(self, station: str, *, cascade: bool = False) -> Json:
        return cast(Json, self.data("DELETE", station, cascade=cascade, seconds=None))

    def archive(self, station: str) -> Json:
        return cast(Json, self.data("POST", station, "archive"))

    def unarchive(self, station: str) -> Json:
        return cast(Json, self.data("POST", station, "unarchive"))


class _Pushes(_Resource):
    def push(self, lines: Sequence[Json], stations: Sequence[Json], *, dry_run: bool = False) -> list[Change]:
        return cast(list[Change], self.data("POST", body={"lines": lines, "stations": stations, "dry_run": dry_run}))


class _Runs(_Resource):
    def trigger(
        self, station: str, overrides: Mapping[str, Any] | None = None, *, idempotency_key: str | None = None
    ) -> str:
        """Tried again if the answer is lost, which the key makes safe."""
        key = quote(idempotency_key or secrets.token_hex(16))
        once = _Resource(self._client, "v1/stations", {"Idempotency-Key": key})
        tries = 0
        while True:
            try:
                return str(
                    once.data("POST", station, "run", body={"step_overrides": overrides or {}})["work_record_id"]
                )
            except Unavailable:
                if (tries := tries + 1) == _TRIGGER_TRIES:
                    raise

    def cancel(self, record: str) -> WorkRecord:
        return cast(WorkRecord, self.data("POST", "work-records", record, "cancel"))


class _Records(_Tagged):
    def list(
        self,
        *,
        status: str | None = None,
        station: str | None = None,
        line: str | None = None,
        tag: str | None = None,
        include: Collection[str] = (),
        page: int = 1,
        limit: int = 100,
    ) -> Page[WorkRecord]:
        filters = {"status": status, "station": station, "line": line, "tag": tag}
        return cast(Page[WorkRecord], self.json("GET", include=",".join(include), page=page, limit=limit, **filters))

    def get(self, record: str, *, include: Collection[str] = ()) -> WorkRecord:
        return cast(WorkRecord, self.data("GET", record, include=",".join(include)))

    def activity(self, record: str) -> builtins.list[Event]:
        return cast(builtins.list[Event], self.data("GET", record, "activity"))

    def prune(self, older_than_seconds: float, *, dry_run: bool = False) -> int:
        body = {"older_than_seconds": older_than_seconds, "dry_run": dry_run}
        return int(self.data("POST", "prune", body=body, seconds=None)["count"])


class _Documents(_Resource):
    def get(self, document: str) -> SupportingDoc:
        return cast(SupportingDoc, self.data("GET", document))

    def download(self, document: str) -> bytes:
        return bytes(self.send("GET", document, "download").content)


class _Tags(_Resource):
    def list(self, *, page: int = 1, limit: int = 100) -> Page[Tag]:
        return cast(Page[Tag], self.json("GET", page=page, limit=limit))

    def create(self, fields: Json) -> Tag:
        return cast(Tag, self.data("POST", body=fields))

    def update(self, tag: str, fields: Json) -> Tag:
        return cast(Tag, self.data("PUT", tag, body=fields))

    def delete(self, tag: str) -> Tag:
        return cast(Tag, self.data("DELETE", tag))


class _Sessions(_Resource):
    def list(
        self,
        *,
        status: str | None = None,
        location: str | None = None,
        worker_name: str | None = None,
        page: int = 1,
        limit: int = 100,
    ) -> Page[Session]:
        found = self.json("GET", status=status, location=location, worker_name=worker_name, page=page, limit=limit)
        return cast(Page[Session], found)

    def get(self, session: str) -> Session:
        return cast(Session, self.data("GET", session))


class _Keys(_Resource):
    def create(self, name: str, role: str, location: str | None = None) -> Key:
        return cast(Key, self.data("POST", body={"name": name, "role": role, "location": location}))

    def list(self, *, page: int = 1, limit: int = 100) -> Page[Key]:
        return cast(Page[Key], self.json("GET", page=page, limit=limit))

    def revoke(self, key: str) -> Key:
        return cast(Key, self.data("DELETE", key))


class WorkerClient(_Resource):
    def definitions(self) -> Pushed:
        return cast(Pushed, self.data("GET", "definitions", seconds=10))

    def open_session(self, hello: Hello) -> Session:
        return cast(Session, self.data("POST", "sessions", body=hello, seconds=10))

    def close_session(self, session: str) -> None:
        self.send("DELETE", "sessions", session, seconds=5)

    def poll(self, heartbeat: Heartbeat, wait: float = 0) -> Instructions:
        """Answers when there is news, or after `wait` seconds."""
        return cast(Instructions, self.data("POST", "poll", body={**heartbeat, "wait": wait}, seconds=wait + 10))

    def report(self, project_id: str, session_id: str | None, batch: Sequence[RunReport]) -> dict[str, str]:
        body = {"project_id": project_id, "session_id": session_id, "reports": batch}
        return cast(dict[str, str], self.data("POST", "reports", body=body, seconds=30)["rejected"])
