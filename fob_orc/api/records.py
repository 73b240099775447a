"""Routes for work records, their documents, and worker sessions."""

import re
from urllib.parse import quote

from fastapi import Response
from pydantic import Field

from fob_orc.access import ADMINS, OPERATORS, READERS
from fob_orc.api.answers import SAFE
from fob_orc.api.definitions import TagIds
from fob_orc.api.guard import Caller, Paging, Routes, Rules, Strict
from fob_orc.shapes import Event, One, Page, Session, SupportingDoc, Tag, WorkRecord, page_of

routes = Routes()


class Pruning(Strict):
    older_than_seconds: float = Field(ge=0, le=1e12)
    dry_run: bool = False


def _parts(include: str) -> list[str]:
    return include.replace(",", " ").split()


@routes.route("GET", "/work-records", READERS)
def list_records(
    rules: Rules,
    paging: Paging,
    status: str = "",
    station: str = "",
    process: str = "",
    line: str = "",
    tag: str = "",
    include: str = "",
) -> Page[WorkRecord]:
    """Newest first. `process` is another name for `station`."""
    station = station or process
    return rules.records.list(status=status, station=station, line=line, tag=tag, include=_parts(include), **paging)


@routes.route("POST", "/work-records/prune", ADMINS)
def prune_records(rules: Rules, pruning: Pruning) -> One[dict[str, int]]:
    return {"data": {"count": rules.records.prune(pruning.older_than_seconds, dry_run=pruning.dry_run)}}


@routes.route("GET", "/work-records/{id}", READERS)
def get_record(rules: Rules, id: str, include: str = "") -> One[WorkRecord]:
    """`include` is any of report,step_outputs,supporting_docs."""
    return {"data": rules.records.get(id, include=_parts(include))}


@routes.route("GET", "/work-records/{id}/activity", READERS)
def get_activity(rules: Rules, paging: Paging, id: str) -> Page[Event]:
    return page_of(rules.records.activity(id), **paging)


@routes.route("POST", "/work-records/{id}/cancel", OPERATORS)
def cancel_record(rules: Rules, caller: Caller, id: str) -> One[WorkRecord]:
    return {"data": rules.runs.cancel(id, by=caller)}


@routes.route("GET", "/work-records/{id}/tags", READERS)
def get_record_tags(rules: Rules, paging: Paging, id: str) -> Page[Tag]:
    return page_of(rules.records.get_tags(id), **paging)


@routes.route("PUT", "/work-records/{id}/tags", ADMINS)
def set_record_tags(rules: Rules, id: str, wanted: TagIds) -> One[list[Tag]]:
    return {"data": rules.records.set_tags(id, wanted.tags)}


@routes.route("GET", "/supporting-docs/{id}", READERS)
def get_document(rules: Rules, id: str) -> One[SupportingDoc]:
    return {"data": rules.documents.get(id)}


@routes.route("GET", "/supporting-docs/{id}/download", READERS)
def download_document(rules: Rules, id: str) -> Response:
    """Always as bytes to save, so that a browser never runs an attached page."""
    document = rules.documents.get(id)
    name = re.sub(r"[/\\\x00-\x1f]", "_", document["filename"] or f"{document['title']}.md")[-200:]
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Response(rules.documents.download(id), headers=SAFE | headers, media_type="application/octet-stream")


@routes.route("GET", "/worker-sessions", READERS)
def list_sessions(
    rules: Rules, paging: Paging, status: str = "", location: str = "", worker_name: str = ""
) -> Page[Session]:
    return rules.sessions.list(status=status, location=location, worker_name=worker_name, **paging)


@routes.route("GET", "/worker-sessions/{id}", READERS)
def get_session(rules: Rules, id: str) -> One[Session]:
    return {"data": rules.sessions.get(id)}
