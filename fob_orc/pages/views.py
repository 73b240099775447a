"""The orchestrator's pages: stations, work records and workers."""

from datetime import UTC, datetime
from secrets import token_hex
from typing import Any, get_args

from starlette.responses import Response

from fob_orc import limits
from fob_orc.client import Client
from fob_orc.pages import attachments, entrance
from fob_orc.pages.site import Site, Tab, Visit
from fob_orc.rules.ticks import scheduled
from fob_orc.shapes import Identity, RecordStatus, every
from lib_worker import cron
from lib_worker.layout import Outline, line_order

TABS = (Tab("/stations", "Stations"), Tab("/records", "Work records"), Tab("/workers", "Workers"))
ROWS = 50


def add_to(site: Site) -> None:
    entrance.add_to(site)
    site.tabs = lambda visit: TABS
    site.page("/stations", stations)
    site.action("/stations/{code}/run", run)
    site.page("/records", records)
    site.page("/records/{id}", record)
    site.action("/records/{id}/cancel", cancel)
    site.page("/documents/{id}", document)
    site.page("/documents/{id}/file", document_file)
    site.page("/workers", workers)


def _by(visit: Visit) -> dict[str, Identity]:
    """Over HTTP, the visitor's own key says who it is."""
    return {} if isinstance(visit.orchestrator, Client) else {"by": visit.identity}


def stations(visit: Visit) -> Response:
    orchestrator, now = visit.orchestrator, datetime.now(UTC)
    known = {station["short_code"]: station for station in every(orchestrator.stations.list, line=visit["line"])}
    for code, station in known.items():
        station["last"] = next(iter(orchestrator.records.list(station=code, limit=1)["data"]), None)
        if scheduled(station):
            station["next"] = cron.next_fire(station["schedule_cron"], station["schedule_timezone"], now)
    lines = []
    for line in every(orchestrator.lines.list):
        if order := line_order(Outline.of(each) for each in known.values() if each["line"] == line["code"]):
            lines.append(line | {"stations": [known[code] for code in order]})
    return visit.show("stations.html", lines=lines, once=token_hex(8))


def run(visit: Visit) -> Response:
    # With the form's own key, a double click asks for one run.
    id = visit.orchestrator.runs.trigger(visit["code"], idempotency_key=visit["once"] or None, **_by(visit))
    return visit.go(f"/records/{id}")


def records(visit: Visit) -> Response:
    orchestrator = visit.orchestrator
    filters: dict[str, Any] = {name: visit[name] for name in ("line", "station", "status", "tag") if visit[name]}
    choices = {
        "line": [line["code"] for line in every(orchestrator.lines.list)],
        "station": [each["short_code"] for each in every(orchestrator.stations.list, include_archived=True)],
        "status": get_args(RecordStatus),
        "tag": [tag["name"] for tag in orchestrator.tags.list(limit=limits.PAGE)["data"]],
    }
    found = orchestrator.records.list(page=visit.page, limit=ROWS, **filters)
    return visit.show(
        "records.html",
        records=found["data"],
        total=found["page_context"]["total"],
        rows=ROWS,
        filters=filters,
        choices=choices,
    )


def record(visit: Visit) -> Response:
    found = visit.orchestrator.records.get(visit["id"], include=["report", "step_outputs", "supporting_docs"])
    return visit.show("record.html", record=found, activity=visit.orchestrator.records.activity(visit["id"]))


def cancel(visit: Visit) -> Response:
    visit.orchestrator.runs.cancel(visit["id"], **_by(visit))
    visit.tell("The run is cancelled.")
    return visit.go()


def document(visit: Visit) -> Response:
    found, preview = visit.orchestrator.documents.get(visit["id"]), None
    if found["type"] != "markdown":
        data = visit.orchestrator.documents.download(visit["id"])
        preview = attachments.preview(found["filename"] or "", data[: attachments.HEAD_BYTES], len(data))
    return visit.show("document.html", document=found, preview=preview)


def document_file(visit: Visit) -> Response:
    found, data = visit.orchestrator.documents.get(visit["id"]), visit.orchestrator.documents.download(visit["id"])
    name = found["filename"] or f"{found['title']}.md"
    return Response(data, headers=attachments.headers(name, data, inline=bool(visit["inline"])))


def workers(visit: Visit) -> Response:
    found = visit.orchestrator.sessions.list(page=visit.page, limit=ROWS)
    return visit.show("workers.html", workers=found["data"], total=found["page_context"]["total"], rows=ROWS)
