"""A throwaway copy of a project, whose steps run in the test's own process."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lib_worker import jsonio
from lib_worker.bins import creating, disk, pointer
from lib_worker.bins.progress import WAIT, Progress
from lib_worker.definitions import Definitions, Station, StepEntry, WorkerSettings
from lib_worker.discovery import Catalog, discover
from lib_worker.errors import DefinitionError, FobError, did_you_mean
from lib_worker.inbox import INTAKE_FILES
from lib_worker.layout import ARCHIVE, Bin, line_order
from lib_worker.project import Project
from lib_worker.reports import timestamp
from lib_worker.running import line_run
from lib_worker.running.crew import InProcess
from lib_worker.running.floor import Floor
from lib_worker.steps import step_of
from lib_worker.testing import scratch
from lib_worker.testing.scratch import Result as Result
from lib_worker.workpiece import FileContent, NewWorkpiece

Files = Mapping[str, FileContent | dict[str, Any] | list[Any]]
"""By name: bytes, text, a Path to copy, or a dict or list to write as JSON."""
_INTAKE_MAIL = "lib-worker:intake_mail"
_FOLDER_KEYS = {INTAKE_FILES: "source_dir", ARCHIVE: "target_dir"}
_SITS_OUT = 1.0  # seconds


@dataclass
class StepResult(Result):
    output: Any
    """What the step returned."""
    created: list[Result]


class Workshop:
    """While it is open, `root` is the working directory. Inboxes, archives and bins there start empty."""

    def __init__(self, project: Path, folder: Path) -> None:
        """`project` is any folder in the project, and `folder` an empty one for the copy."""
        self._original = Project.find(project)
        self._project = Project(folder)
        self.root = self._project.root
        self._trials = 0

    def __enter__(self) -> Self:
        self.definitions = Definitions.load(self._original)
        """The copy's stations. A test may change them."""
        self._copy_project()
        self.definitions.stations = {code: self._contained(each) for code, each in self.definitions.stations.items()}
        with contextlib.ExitStack() as stack:
            stack.callback(sys.path.__setitem__, slice(None), list(sys.path))
            stack.enter_context(contextlib.chdir(self.root))
            self._launcher = InProcess(self._project, WorkerSettings(steps=[]))
            sys.path.remove(str(self.root))
            # From the project itself, so that a test's imports, patches and coverage meet the same modules.
            self._catalog: Catalog = discover(self._original.root, WorkerSettings.load(self._original).steps)
            self._launcher.catalog = self._catalog
            self._closing = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.close()

    def _copy_project(self) -> None:
        """Flow files and the tables that steps read come along. Documents and secrets do not."""
        root = self._original.root
        steps = [step for station in self.definitions.stations.values() for step in station.steps]
        data = {root / str(step.config.get(_FOLDER_KEYS[step.slug])) for step in steps if step.slug in _FOLDER_KEYS}
        left_out = {*(path.resolve() for path in data), self._original.temp, self.root}

        def ignored(folder: str, entries: list[str]) -> list[str]:
            return [
                name
                for name in entries
                if (name.startswith(".") and name != ".orchestrator")
                or name in ("__pycache__", "node_modules")
                or (path := Path(folder, name)) in left_out
                or (path.is_symlink() and not path.is_file())
                or (path / "pyvenv.cfg").exists()
            ]

        shutil.copytree(root, self.root, ignore=ignored, dirs_exist_ok=True)

    def _contained(self, station: Station) -> Station:
        """A test must not take the real inbox's files, or the real mailbox's messages."""
        station = scratch.unhurried(station.model_copy(deep=True))
        for place, step in enumerate(station.steps):
            if step.slug == INTAKE_FILES:
                inbox = self.root / "temp/inboxes" / station.short_code / str(place)
                inbox.mkdir(parents=True)
                step.config |= {"source_dir": str(inbox), "settle_seconds": 0}
            elif step.slug == ARCHIVE:
                step.config["target_dir"] = str(self.root / "temp/archive")
        if any(step.slug == _INTAKE_MAIL for step in station.steps):
            station.is_enabled = False
        return station

    def drop(self, station: str, files: Files) -> None:
        """Put files in a station's inbox."""
        steps = [step for step in self.definitions.station(station).steps if step.slug == INTAKE_FILES]
        if not steps:
            raise DefinitionError(f"{station} has no {INTAKE_FILES} step. Use `put` to place a workpiece in a bin.")
        for name, content in _as_files(files).items():
            path = Path(steps[0].config["source_dir"], name)
            path.parent.mkdir(parents=True, exist_ok=True)
            data = content.read_bytes() if isinstance(content, Path) else content
            path.write_bytes(data.encode() if isinstance(data, str) else data)

    def put(self, bin: str, id: str, files: Files | None = None, outputs: Mapping[str, Any] | None = None) -> str:
        """Make a workpiece in a bin, and return its uid. `outputs` are those of steps that it has been through."""
        address, new = Bin.parse(bin), NewWorkpiece(id, "test", _as_files(files or {}))
        own, folder = creating.pointer_for(new), self._project.bin_dir(address)
        folder.mkdir(parents=True, exist_ok=True)
        path = disk.free_name(f"{folder}/{id}") if (folder / id).exists() else f"{folder}/{id}"
        creating.write_files(path, new)
        creating.seal(path, own, pointer.log_line(address.station, None, "workpiece_created"), dict(outputs or {}))
        return str(own["uid"])

    def run_step(
        self,
        step: str | Callable[..., Any],
        files: Files | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        id: str = "test",
    ) -> StepResult:
        """Try a step, named by its slug or its function, on one workpiece with these files."""
        if own := step_of(step):
            self._catalog.steps[own.slug] = own
        found = own or self._catalog.find(str(step))
        self._trials += 1
        code, entry = f"trial-{self._trials}", StepEntry(slug=found.slug, config=jsonio.plain(config or {}))
        station = Station(short_code=code, line="trial", steps=[entry, entry])
        takes_input = found.kind(entry.config, True) != "run"
        uid = self.put(f"{code}/input", id, files, outputs) if takes_input else None
        with self._floor(Definitions(stations={code: scratch.only(station, [int(takes_input)])})) as floor:
            run = scratch.run_once(floor, code, {})
        came_out = scratch.results(self._project, code)
        created = [each for each in came_out if each.pointer["uid"] != uid]
        stand_in = Result(id, "done", "", "", "", created[0].outputs if created else {}, {}, self.root)
        result = next((each for each in came_out if each.pointer["uid"] == uid), stand_in)
        output = (result.outputs if takes_input else run.step_outputs).get(found.slug)
        return StepResult(**vars(result), output=output, created=created)

    def run_line(self, line: str, **overrides: Any) -> dict[str, Result]:
        """As `lines run`. Returns by id what is then in the line's bins; a run that fails raises its error."""
        with self._floor(self.definitions) as floor:
            for run in line_run.run_line(floor, line, jsonio.plain(overrides), _SITS_OUT)["runs"]:
                if run["status"] != "completed":
                    raise FobError(f"{run['station']}: {run['error']}")
        return self._results([station.short_code for station in self.definitions.on_line(line)])

    def signal(self, id: str, data: Any = True) -> None:
        """Wake a waiting workpiece. It goes on at the next `run_line`."""
        everything = self._results(line_order(station.outline() for station in self.definitions.stations.values()))
        if id not in everything:
            raise FobError(f"No workpiece {id!r}.{did_you_mean(id, everything)}")
        progress = Progress.of(str(everything[id].path))
        if not (wait := progress.waiting()):
            raise FobError(f"{id} is not waiting: it is in {everything[id].bin}.")
        wait["until"], wait["signal"], wait["scope"] = time.time(), jsonio.plain(data), "workpiece"
        progress.save(WAIT, wait)

    def approve(self, id: str, **fields: Any) -> None:
        """Approve a workpiece, with corrections."""
        self.signal(id, {"decision": "approved", "by": "test", "at": timestamp(), "note": "", "fields": fields})

    def _results(self, stations: list[str]) -> dict[str, Result]:
        found: dict[str, Result] = {}
        for result in (each for code in stations for each in scratch.results(self._project, code)):
            name, number = result.id, 1
            while name in found:
                name = f"{result.id}~{(number := number + 1)}"
            found[name] = result
        return found

    def _floor(self, definitions: Definitions) -> contextlib.AbstractContextManager[Floor]:
        return scratch.scratch_floor(self._project, definitions, self._launcher, os.environ, dry_run=False)


def _as_files(files: Files) -> dict[str, FileContent]:
    return {name: jsonio.encode(each) if isinstance(each, dict | list) else each for name, each in files.items()}
