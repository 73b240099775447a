"""`fob-orc stations`."""

from datetime import UTC, datetime
from itertools import islice
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from fob_orc.cli import records, running, tags, target, transfer
from fob_orc.cli.output import AsJson, Columns, DryRun, Yes, group, heading, print_fields, print_rows, report
from fob_orc.shapes import Json, every
from lib_worker import cron, jsonio, terminal
from lib_worker.errors import DefinitionError, FobError
from lib_worker.project import Project

app = group("Stations: their definitions, schedules and runs.")
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(running.run)


def _triggers(station: Json) -> str | None:
    found = ["watch"] if station["watch_enabled"] else []
    if station["schedule_cron"] and station["schedule_enabled"]:
        found.append(f"{station['schedule_cron']} {station['schedule_timezone']}")
    return ", ".join(found) or None


COLUMNS: Columns[Json] = {
    "STATION": lambda station: station["short_code"],
    "LINE": lambda station: station["line"],
    "NAME": lambda station: station["name"] or None,
    "STEPS": lambda station: len(station["steps"]),
    "TRIGGERS": _triggers,
    "STATE": lambda station: (
        "archived" if station["archived_at"] else "enabled" if station["is_enabled"] else "disabled"
    ),
    "TAGS": lambda station: ", ".join(station["tags"]) or None,
}


@app.command("list")
def list_stations(
    line: str | None = None,
    tag: str | None = None,
    include_archived: Annotated[bool, typer.Option("--include-archived")] = False,
    as_json: AsJson = False,
) -> None:
    """List the stations."""
    with target.connect() as orc:
        found = every(orc.stations.list, line=line, tag=tag, include_archived=include_archived)
    print_rows(found, COLUMNS, as_json, "No stations. `fob-orc push` sends the project's.")


@app.command()
def show(
    station: target.StationName,
    work_records: Annotated[bool, typer.Option("--work-records", "--all", help="With its latest runs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a station's definition."""
    with target.connect() as orc:
        found = orc.stations.get(station)
        recent = orc.records.list(station=found["id"], limit=10)["data"] if work_records else []
    if as_json:
        terminal.print_json(found | ({"work_records": recent} if work_records else {}))
        return
    print_fields(found | {"steps": None})
    heading("Steps")
    for place, step in enumerate(found["steps"], 1):
        terminal.say(f"{place}. {step['slug']}  {jsonio.encode(step['config']).decode() if step['config'] else ''}")
    if work_records:
        heading("Latest work records")
        print_rows(recent, records.COLUMNS, False, "None.")


@app.command()
def schedule(
    station: target.StationName,
    start: Annotated[
        str | None, typer.Option("--from", metavar="ISO", help="Without an offset, in the schedule's zone.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=10_000)] = 5,
    as_json: AsJson = False,
) -> None:
    """Print the next times at which a station's schedule fires."""
    found = _in_force(station)
    code, expression, zone = found["short_code"], found["schedule_cron"], found["schedule_timezone"]
    if not expression:
        raise FobError(f"Station {code} has no schedule. Give it a schedule_cron, such as '30 6 * * 1-5'.")
    if not (found["schedule_enabled"] and found["is_enabled"]) or found.get("archived_at"):
        terminal.warn(f"Station {code} or its schedule is switched off. These are the times it would fire.")
    try:
        after = datetime.fromisoformat(start) if start else datetime.now(UTC)
        after = after if after.tzinfo else after.replace(tzinfo=ZoneInfo(zone))
        fires = list(islice(cron.fires(expression, zone, after), count))
    except (ValueError, OverflowError):
        raise DefinitionError(f"--from: {start!r} is not a usable time. Write it like 2027-03-28T00:00Z.") from None
    if as_json:
        terminal.print_json([fire.isoformat() for fire in fires])
    else:
        rows = ([fire.strftime("%a %Y-%m-%d %H:%M %Z"), terminal.local_time(fire.isoformat())] for fire in fires)
        print(terminal.table([f"{expression} in {zone}", "LOCAL TIME"], rows))


def _in_force(station: str) -> Json:
    """With an embedded orchestrator the files rule, pushed or not."""
    where = target.find()
    if isinstance(where, Project):
        from lib_worker.definitions import Definitions

        if found := Definitions.load(where).stations.get(station):
            return found.model_dump()
    with target.connect(where) as orc:
        return orc.stations.get(station)


@app.command()
def edit(
    station: target.StationName,
    short_code: Annotated[str | None, typer.Option(help="A new code. Its bins keep the old one.")] = None,
    add_tag: tags.Names = None,
    remove_tag: tags.Names = None,
    as_json: AsJson = False,
) -> None:
    """Change a station's code or tags."""
    if short_code is None and not add_tag and not remove_tag:
        raise DefinitionError("Give --short-code, --add-tag or --remove-tag.")
    where = target.find()
    with target.connect(where) as orc:
        old = orc.stations.get(station)
        code = old["short_code"] if short_code is None else short_code
        names = tags.edited(old["tags"], add_tag, remove_tag)
        found = orc.stations.update(old["id"], {"short_code": code, "tags": names})
    report(found, as_json, f"Station {found['short_code']}, tags: {', '.join(found['tags']) or 'none'}.")
    if isinstance(where, Project):
        terminal.warn("The worker pushes this project's files by itself. To keep the change, run `fob-orc pull`.")


@app.command()
def push(
    station: transfer.Name = None, all: transfer.All = False, dry_run: DryRun = False, as_json: AsJson = False
) -> None:
    """Send station files."""
    transfer.push_files(["station"], transfer.one_or_all(station, all), dry_run, as_json)


@app.command()
def pull(station: transfer.Name = None, all: transfer.All = False, as_json: AsJson = False) -> None:
    """Write stations to their files."""
    transfer.pull_files(["station"], transfer.one_or_all(station, all), as_json)


@app.command()
def archive(station: target.StationName, as_json: AsJson = False) -> None:
    """Stop a station from running, and keep its history."""
    with target.connect() as orc:
        found = orc.stations.archive(station)
    report(found, as_json, f"Archived station {found['short_code']}.")


@app.command()
def unarchive(station: target.StationName, as_json: AsJson = False) -> None:
    """Let an archived station run again."""
    with target.connect() as orc:
        found = orc.stations.unarchive(station)
    report(found, as_json, f"Unarchived station {found['short_code']}.")


@app.command()
def delete(
    station: target.StationName,
    cascade: Annotated[bool, typer.Option("--cascade", help="Delete its work records too.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete a station from the orchestrator. Its file and its bins stay."""
    where = target.find()
    with target.connect(where) as orc:
        found = orc.stations.get(station)
        code, count = found["short_code"], orc.records.list(station=found["id"], limit=1)["page_context"]["total"]
        if count and not cascade:
            raise FobError(f"Station {code} has {count} work record(s). Archive it, or give --cascade to delete them.")
        terminal.confirm(f"Delete station {code} and {count} work record(s) from {target.describe(where)}?", yes)
        report(orc.stations.delete(found["id"], cascade=cascade), as_json, f"Deleted station {code}.")
