"""`fob-orc stations run`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from fob_orc.cli import target
from fob_orc.cli.output import AsJson, report
from fob_orc.errors import Refused, Unavailable
from fob_orc.shapes import Json, WorkRecord
from lib_worker import overrides, terminal
from lib_worker.errors import FobError
from lib_worker.project import Project

if TYPE_CHECKING:
    from fob_orc.client import Client
    from fob_orc.rules import Orchestrator

_PATIENCE_SECONDS = 60


def run(
    context: typer.Context,
    station: target.StationName,
    wait: Annotated[bool, typer.Option("--wait", help="Stay until it ends; exit 1 unless it completed.")] = False,
    scenario: Annotated[str | None, typer.Option(help="Take overrides from this scenario file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask the station's worker for a run. Other --key=value flags override step config for this run."""
    station, flags = overrides.split_flags([station, *context.args])
    where = target.find()
    with target.connect(where) as orc:
        found = _station(orc, where, station)
        code = found["short_code"]
        from_file = Project.find(target.chosen.directory).scenario(code, scenario) if scenario else {}
        id = orc.runs.trigger(found["id"], from_file | flags)
        location = None if isinstance(where, Project) else orc.records.get(id)["location"]
        if not orc.sessions.list(status="active", location=location, limit=1)["data"]:
            terminal.warn(f"No worker is active for {code}. The run waits until `fob-worker start`.")
        if not wait:
            report({"work_record_id": id}, as_json, f"Asked for a run of {code}. Work record: {id}")
            return
        record = _outcome(orc, id)
    counts = f"{record['done_count']} done, {record['failed_count']} failed"
    report({"work_record_id": id, **record}, as_json, f"{code} {record['status']}: {counts}. Work record: {id}")
    if record["status"] != "completed":
        raise FobError(record["error"] or f"The run was {record['status']}.")


def _station(orc: "Orchestrator | Client", where: object, station: str) -> Json:
    try:
        return orc.stations.get(station)
    except Refused:
        if not isinstance(where, Project):
            raise
    from fob_orc.files import Files

    files = Files(where)  # a new file, which no worker has pushed yet
    files.definitions.station(station)
    orc.definitions.push(list(files.lines.values()), list(files.stations.values()))
    return orc.stations.get(station)


def _outcome(orc: "Orchestrator | Client", id: str) -> WorkRecord:
    """Wait for the run's end, through a restart of the server too."""
    began = answered = time.monotonic()
    while True:
        try:
            if orc.records.get(id)["status"] not in ("pending", "running"):
                return orc.records.get(id, include=["step_outputs"])
            answered = time.monotonic()
        except Unavailable as error:
            if time.monotonic() - answered > _PATIENCE_SECONDS:
                raise Unavailable(f"{error} The run may go on: its work record is {id}.") from None
        time.sleep(min(0.05 + (time.monotonic() - began) / 20, 1))
