"""`fob-orc work-records`."""

import re
from datetime import datetime
from typing import Annotated

import typer

from fob_orc.cli import documents, tags, target
from fob_orc.cli.output import (
    AsJson,
    Columns,
    DryRun,
    Limit,
    PageNumber,
    Yes,
    group,
    heading,
    print_fields,
    print_page,
    print_rows,
    report,
)
from fob_orc.shapes import Event, Json, WorkRecord
from lib_worker import terminal
from lib_worker.errors import DefinitionError

app = group("Work records: one for each run of a station.")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DETAILS = ("definition", "step_timings", "report", "step_outputs", "supporting_docs")


def _took(record: WorkRecord) -> str | None:
    if not (record["started_at"] and record["completed_at"]):
        return None
    took = datetime.fromisoformat(record["completed_at"]) - datetime.fromisoformat(record["started_at"])
    return terminal.duration(max(took.total_seconds(), 0))


COLUMNS: Columns[WorkRecord] = {
    "ID": lambda record: record["id"],
    "STATION": lambda record: record["station"],
    "STATUS": lambda record: record["status"],
    "TRIGGER": lambda record: record["trigger"],
    "CREATED": lambda record: terminal.local_time(record["created_at"]),
    "TOOK": _took,
    "DONE": lambda record: record["done_count"],
    "FAILED": lambda record: record["failed_count"],
    "ERROR": lambda record: (record["error"] or "").partition("\n")[0][:60] or None,
}
_EVENTS: Columns[Event] = {
    "TIME": lambda event: terminal.local_time(event["created_at"]),
    "EVENT": lambda event: event["event"],
    "BY": lambda event: event["properties"].get("by") or event["properties"]["worker_name"],
    "SESSION": lambda event: event["properties"]["worker_session_id"],
}
_TIMINGS: Columns[Json] = {
    "STEP": lambda timing: timing["slug"],
    "CALLS": lambda timing: timing["calls"],
    "TOOK": lambda timing: terminal.duration(timing["seconds"]),
}


@app.command("list")
def list_records(
    status: str | None = None,
    station: str | None = None,
    line: str | None = None,
    tag: str | None = None,
    page: PageNumber = 1,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List work records, newest first."""
    with target.connect() as orc:
        found = orc.records.list(status=status, station=station, line=line, tag=tag, page=page, limit=limit)
    print_page(found, COLUMNS, as_json, "No work records.")


@app.command()
def show(
    id: str,
    with_report: Annotated[bool, typer.Option("--report")] = False,
    steps: Annotated[bool, typer.Option("--steps")] = False,
    supporting_docs: Annotated[bool, typer.Option("--supporting-docs")] = False,
    activity: Annotated[bool, typer.Option("--activity")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Every part, as without any of these flags.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a work record, with its report, step outputs, documents and activity, or only the parts named."""
    asked = {"report": with_report, "step_outputs": steps, "supporting_docs": supporting_docs}
    everything = everything or not (activity or any(asked.values()))
    with target.connect() as orc:
        record = orc.records.get(id, include=[part for part in asked if asked[part] or everything])
        events = orc.records.activity(id) if activity or everything else []
    if as_json:
        terminal.print_json({**record, "activity": events} if events else record)
        return
    hidden = dict.fromkeys((*_DETAILS, "process")) | {"missed_ticks": record["missed_ticks"] or None}
    print_fields({**record, **hidden, "took": _took(record)})
    if "step_outputs" in record and (record["step_timings"] or record["step_outputs"]):
        heading("Steps")
        print_rows(record["step_timings"], _TIMINGS, False, "No timings.")
        for slug, output in record["step_outputs"].items():
            heading(f"Output of {slug}")
            terminal.print_json(output)
    if record.get("report"):
        heading("Report")
        terminal.say(record["report"])
    if record.get("supporting_docs"):
        heading("Supporting documents")
        print_rows(record["supporting_docs"], documents.COLUMNS, False, "")
    if events:
        heading("Activity")
        print_rows(events, _EVENTS, False, "")


@app.command()
def cancel(id: str, as_json: AsJson = False) -> None:
    """Call off a pending or running run."""
    with target.connect() as orc:
        record = orc.runs.cancel(id)
    report(record, as_json, f"Cancelled work record {id} of {record['station']}.")


@app.command()
def edit(id: str, add_tag: tags.Names = None, remove_tag: tags.Names = None, as_json: AsJson = False) -> None:
    """Change a work record's tags."""
    if not add_tag and not remove_tag:
        raise DefinitionError("Give --add-tag or --remove-tag.")
    with target.connect() as orc:
        names = tags.edited(orc.records.get(id)["tags"], add_tag, remove_tag)
        orc.records.set_tags(id, tags.ids_for(orc, names))
        record = orc.records.get(id)
    report(record, as_json, f"Work record {id}, tags: {', '.join(record['tags']) or 'none'}.")


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 90d, 12h or 4w. A bare number is days.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete the records of runs that ended long ago, with their documents. Unfinished runs are spared."""
    if not (age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw]?)", older_than.strip())):
        raise DefinitionError(f"--older-than: {older_than!r} is not an age. Write it like 90d, 12h or 4w.")
    seconds, where = float(age[1]) * _UNITS[age[2] or "d"], target.find()
    with target.connect(where) as orc:
        count = orc.records.prune(seconds, dry_run=True)
        if count and not dry_run:
            which = f"{count} work record(s) older than {terminal.duration(seconds)}"
            terminal.confirm(f"Delete {which} from {target.describe(where)}?", yes)
            count = orc.records.prune(seconds)
    report({"count": count}, as_json, f"{'Would delete' if dry_run else 'Deleted'} {count} work record(s).")
