"""Running stations on bins that are not the project's own: for tests, `steps run` and `stations replay`."""

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lib_worker.bins import census, names, pointer
from lib_worker.bins.passage import read_error
from lib_worker.bins.progress import Progress
from lib_worker.definitions import Definitions, Retry, Station, StepEntry, WorkerSettings
from lib_worker.errors import DefinitionError, FobError
from lib_worker.layout import DISMISSED, MOVE_FILES, Bin, natural
from lib_worker.masking import secrets_of
from lib_worker.project import Project
from lib_worker.reports import RunReport
from lib_worker.running.crew import Crew, Launcher
from lib_worker.running.floor import Floor
from lib_worker.running.run import Run
from lib_worker.workpiece import Workpiece

_STATES = {"input": "waiting", "output": "done", "failed": "failed", DISMISSED: "dismissed"}


@dataclass
class Result:
    """What became of a workpiece."""

    id: str
    state: str
    """`done`, `failed`, `dismissed` or `waiting`."""
    bin: str
    route: str
    reason: str
    """Why it failed, was dismissed or waits."""
    outputs: dict[str, Any]
    pointer: dict[str, Any]
    path: Path

    def read_json(self, name: str) -> Any:
        return json.loads((self.path / name).read_bytes())


def results(project: Project, station: str) -> list[Result]:
    """All that a station holds, but for its receipts."""
    places = [found for name in _STATES for found in census.scan(project, Bin(station, name)) if found.is_workpiece]
    return [_result(found) for found in sorted(places, key=lambda found: natural(found.name))]


def _result(found: census.Found) -> Result:
    own, state, reason = pointer.identify(found.folder), _STATES[found.bin.name], ""
    if state == "failed":
        reason = (read_error(found.folder) or {}).get("message", "")
    elif state == "dismissed":
        reason = json.loads(pointer.read_log(found.folder).splitlines()[-1]).get("reason", "")
    elif state == "waiting":
        wait = Progress.of(found.folder).waiting()
        reason = wait["reason"] if wait else "its station has not come to it"
    outputs = Workpiece(found.folder, own, lambda *_: None).outputs
    return Result(own["workpiece_id"], state, str(found.bin), found.bin.sub, reason, outputs, own, Path(found.folder))


def unhurried(station: Station) -> Station:
    """The station on this machine, with nothing that only makes it take longer."""
    retry = Retry(attempts=station.retry.attempts, base_seconds=0)
    return station.model_copy(update={"retry": retry, "rate_limit": None, "executor": "local"})


def only(station: Station, places: Collection[int]) -> Station:
    """The station with just these steps, and one try. Each keeps its place, which messages name."""
    code = station.short_code
    idle = StepEntry(slug=MOVE_FILES, config={"source_bin": f"{code}/input/none", "target_bin": f"{code}/input"})
    steps = [entry if place in places else idle for place, entry in enumerate(station.steps[: max(places) + 1])]
    return unhurried(station).model_copy(update={"steps": steps, "retry": Retry()})


class _NoRecords:
    def write(self, report: RunReport) -> None:
        pass

    def sync(self) -> None:
        pass


@contextlib.contextmanager
def scratch_floor(
    project: Project, definitions: Definitions, launcher: Launcher, environment: Mapping[str, str], *, dry_run: bool
) -> Iterator[Floor]:
    """Nobody else knows of this project's `temp`, so no lock is needed."""
    secrets = secrets_of(definitions.stations.values(), environment)
    with contextlib.closing(Floor(project, _NoRecords(), dry_run=dry_run)) as floor:
        floor.load(Crew(definitions, WorkerSettings.load(project), launcher, secrets))
        yield floor


def run_once(floor: Floor, code: str, given: Mapping[str, Any]) -> Run:
    """One run, in which each workpiece that is ready has one try. A run that fails raises its error."""
    if problem := (floor.crew.survey(given).plans if given else floor.crew.plans)[code].problem:
        raise DefinitionError(problem)
    floor.driver(code).input.hold_until = 0
    run = floor.request(Run(code, "manual", dict(given)))
    run.ended.wait()
    if run.status != "completed":
        raise FobError(run.error)
    return run


def contents(folder: Path) -> dict[str, Path]:
    """A workpiece's own files, by name, without those that fob keeps in it."""
    files = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if not path.is_symlink()}
    return {
        name: path for name, path in files.items() if name.partition("/")[0] not in names.RESERVED and path.is_file()
    }
