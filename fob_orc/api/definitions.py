"""Routes for stations, lines, tags and keys."""

from typing import Annotated

from fastapi import Header
from pydantic import ConfigDict, Field

from fob_orc.access import ADMINS, ANY_KEY, OPERATORS, READERS
from fob_orc.api.guard import Caller, Paging, Routes, Rules, Strict
from fob_orc.shapes import Change, Identity, Json, Key, One, Page, Role, Tag, page_of
from lib_worker.definitions import Line, Station

stations, routes = Routes(), Routes()


class NewStation(Station):
    model_config = ConfigDict(defer_build=False)  # FastAPI cannot take a model that is built on first use


class NewLine(Line):
    model_config = NewStation.model_config


class RunRequest(Strict):
    step_overrides: Json | None = None


class TagIds(Strict):
    tags: list[str]


class TagFields(Strict):
    name: str = ""
    color: str | None = None
    description: str | None = None


class Push(Strict):
    lines: list[Json] = Field([])
    stations: list[Json] = Field([])
    dry_run: bool = False


class NewKey(Strict):
    name: str
    role: Role
    location: str | None = None


@stations.route("GET", "", READERS)
def list_stations(
    rules: Rules, paging: Paging, tag: str = "", line: str = "", include_archived: bool = False
) -> Page[Json]:
    return rules.stations.list(tag=tag, line=line, include_archived=include_archived, **paging)


@stations.route("POST", "", ADMINS, status=201)
def create_station(rules: Rules, station: NewStation) -> One[Json]:
    return {"data": rules.stations.create(station.model_dump(exclude_unset=True))}


@stations.route("GET", "/{id}", READERS)
def get_station(rules: Rules, id: str) -> One[Json]:
    return {"data": rules.stations.get(id)}


@stations.route("PUT", "/{id}", ADMINS)
def update_station(rules: Rules, id: str, fields: Json) -> One[Json]:
    """Changes only the fields sent."""
    return {"data": rules.stations.update(id, fields)}


@stations.route("DELETE", "/{id}", ADMINS)
def delete_station(rules: Rules, id: str, cascade: bool = False) -> One[Json]:
    return {"data": rules.stations.delete(id, cascade=cascade)}


@stations.route("POST", "/{id}/run", OPERATORS)
def run_station(
    rules: Rules,
    caller: Caller,
    id: str,
    run: RunRequest | None = None,
    idempotency_key: Annotated[str, Header()] = "",
) -> One[dict[str, str]]:
    """Answers with `work_record_id`."""
    record = rules.runs.trigger(id, run.step_overrides if run else None, idempotency_key=idempotency_key, by=caller)
    return {"data": {"work_record_id": record}}


@stations.route("POST", "/{id}/archive", ADMINS)
def archive_station(rules: Rules, id: str) -> One[Json]:
    return {"data": rules.stations.archive(id)}


@stations.route("POST", "/{id}/unarchive", ADMINS)
def unarchive_station(rules: Rules, id: str) -> One[Json]:
    return {"data": rules.stations.unarchive(id)}


@stations.route("GET", "/{id}/tags", READERS)
def get_station_tags(rules: Rules, paging: Paging, id: str) -> Page[Tag]:
    return page_of(rules.stations.get_tags(id), **paging)


@stations.route("PUT", "/{id}/tags", ADMINS)
def set_station_tags(rules: Rules, id: str, wanted: TagIds) -> One[list[Tag]]:
    return {"data": rules.stations.set_tags(id, wanted.tags)}


@routes.route("GET", "/lines", READERS)
def list_lines(rules: Rules, paging: Paging) -> Page[Json]:
    return rules.lines.list(**paging)


@routes.route("POST", "/lines", ADMINS, status=201)
def create_line(rules: Rules, line: NewLine) -> One[Json]:
    return {"data": rules.lines.create(line.model_dump())}


@routes.route("GET", "/lines/{id}", READERS)
def get_line(rules: Rules, id: str) -> One[Json]:
    return {"data": rules.lines.get(id)}


@routes.route("PUT", "/lines/{id}", ADMINS)
def update_line(rules: Rules, id: str, fields: Json) -> One[Json]:
    return {"data": rules.lines.update(id, fields)}


@routes.route("DELETE", "/lines/{id}", ADMINS)
def delete_line(rules: Rules, id: str) -> One[Json]:
    return {"data": rules.lines.delete(id)}


@routes.route("POST", "/push", ADMINS)
def push(rules: Rules, files: Push) -> One[list[Change]]:
    """Creates or replaces many lines and stations: all of them, or none."""
    return {"data": rules.definitions.push(files.lines, files.stations, dry_run=files.dry_run)}


@routes.route("GET", "/tags", READERS)
def list_tags(rules: Rules, paging: Paging) -> Page[Tag]:
    return rules.tags.list(**paging)


@routes.route("POST", "/tags", ADMINS, status=201)
def create_tag(rules: Rules, fields: TagFields) -> One[Tag]:
    return {"data": rules.tags.create(fields.model_dump())}


@routes.route("PUT", "/tags/{id}", ADMINS)
def update_tag(rules: Rules, id: str, fields: TagFields) -> One[Tag]:
    return {"data": rules.tags.update(id, fields.model_dump(exclude_unset=True))}


@routes.route("DELETE", "/tags/{id}", ADMINS)
def delete_tag(rules: Rules, id: str) -> One[Tag]:
    return {"data": rules.tags.delete(id)}


@routes.route("GET", "/whoami", ANY_KEY)
def whoami(caller: Caller) -> One[Identity]:
    return {"data": caller}


@routes.route("GET", "/keys", ADMINS)
def list_keys(rules: Rules, paging: Paging) -> Page[Key]:
    return rules.keys.list(**paging)


@routes.route("POST", "/keys", ADMINS, status=201)
def create_key(rules: Rules, key: NewKey) -> One[Key]:
    """The only answer that ever holds the secret."""
    return {"data": rules.keys.create(key.name, key.role, key.location)}


@routes.route("DELETE", "/keys/{id}", ADMINS)
def revoke_key(rules: Rules, id: str) -> One[Key]:
    return {"data": rules.keys.revoke(id)}
