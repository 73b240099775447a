"""Turning a batch of a worker's reports into work records. Repeats and any order give the same result."""

import base64
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from fob_orc import reporting
from fob_orc.rules.records import BRIEF
from fob_orc.shapes import Json
from fob_orc.store import records as store
from fob_orc.store.records import Row
from fob_orc.store.schema import documents, records, sessions, stations
from lib_worker.reports import RunReport

_DETAILS = ("error", "step_outputs", "step_timings", "report")
_EMPTY = dict.fromkeys((*_DETAILS, "completed_at", "snapshot"))
_STATIONS = sa.select(stations.c.id, stations.c.short_code, stations.c.locations)


def record(
    connection: sa.Connection,
    reports: Sequence[RunReport],
    location: str,
    everywhere: bool,
    session: Row | None,
    now: float,
) -> dict[str, str]:
    """Store the reports. Returns why, by run, for those that never can be stored."""
    merged: dict[str, RunReport] = {}
    for report in reports:
        merged[report["id"]] = reporting.merge(merged[report["id"]], report) if report["id"] in merged else report
    known = {row.id: row for row in connection.execute(BRIEF.where(records.c.id.in_(merged)))}
    here = {
        name: row.id
        for row in (connection.execute(_STATIONS) if merged.keys() - known.keys() else ())
        if everywhere or location in row.locations
        for name in (row.id, row.short_code)
    }
    origin = {"location": location, "session_id": session.id if session else None}
    origin["performed_by"] = session.worker_name if session else location
    new, changes, definitions, rejected = [], [], {}, {}
    for id, report in merged.items():
        values = _values(reporting.fit(report), location, now)
        definition = report.get("definition") or {}
        if definition:
            values["snapshot"] = store.digest(definition)
            definitions[values["snapshot"]] = definition
        if row := known.get(id):
            if everywhere or row.location == location:
                changes.append((row, _advance(row, values | {"session_id": row.session_id or origin["session_id"]})))
            else:
                rejected[id] = f"the run belongs to another location than {location!r}"
        elif station_id := here.get(report["station"]) or here.get(str(definition.get("id"))):
            first = {"id": id, "station_id": station_id, "trigger": report["trigger"]}
            first_seen = {"created_at": values["started_at"], "step_overrides": None}
            new.append(_EMPTY | origin | first | first_seen | values)
        else:
            rejected[id] = f"there is no station {report['station']!r} at location {location!r}"
    store.keep_snapshots(connection, definitions)
    store.add(connection, new)
    store.change(connection, changes)
    for id, report in merged.items():
        if id not in rejected:
            _attach(connection, report, now)
    ended = Counter(values.get("status") for values in new + [values for _, values in changes])
    if session and (ended["completed"] or ended["failed"]):
        counts = {f"tasks_{end}": sessions.c[f"tasks_{end}"] + ended[end] for end in ("completed", "failed")}
        connection.execute(sessions.update().where(sessions.c.seq == session.seq).values(counts))
    return rejected


def _values(report: RunReport, location: str, now: float) -> Json:
    values: Json = {key: value for key, value in report.items() if key in _DETAILS}
    values |= {
        "status": report["status"],
        "open_at": location,
        "done_count": report["done_count"],
        "failed_count": report["failed_count"],
        "started_at": datetime.fromisoformat(report["started_at"]).timestamp(),
    }
    if report["status"] != "running":
        ended = report.get("completed_at")
        values |= {"open_at": None, "completed_at": datetime.fromisoformat(ended).timestamp() if ended else now}
    if overrides := report.get("step_overrides"):
        values["step_overrides"] = overrides
    return values


def _advance(row: Row, values: Json) -> Json:
    """What a report may still change of a record."""
    always = {key: max(getattr(row, key), values[key]) for key in ("done_count", "failed_count")}
    always["started_at"] = row.started_at or values["started_at"]
    always["step_overrides"] = values.get("step_overrides") if row.step_overrides is None else row.step_overrides
    always["snapshot"] = values.get("snapshot", row.snapshot)
    if row.open_at is None or (row.status == "cancelled" and values["status"] == "running"):
        return always
    # The worker's last word stands even against a cancel, which may have come too late.
    return values | always | {"open_at": row.open_at if values["open_at"] else None}


def _attach(connection: sa.Connection, report: RunReport, now: float) -> None:
    for document in report.get("documents", ()):
        text = document["content"]
        content = base64.b64decode(text) if document["type"] == "file" else text.encode(errors="backslashreplace")
        row = {"filename": None, **document, "content": content, "size_bytes": len(content)}
        statement = store.insert_into(connection, documents).on_conflict_do_nothing()
        connection.execute(statement, row | {"record_id": report["id"], "created_at": now})
