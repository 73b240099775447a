"""The project's step code, and scratch bins to run it on."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fob_worker.runners import Forking
from lib_worker.bins import disk, names
from lib_worker.definitions import Definitions, Station, WorkerSettings
from lib_worker.discovery import Catalog, discover
from lib_worker.project import Project
from lib_worker.running.driver import PAUSED
from lib_worker.running.floor import Floor
from lib_worker.testing.scratch import scratch_floor


@contextlib.contextmanager
def step_code(project: Project) -> Iterator[Catalog]:
    """Import the steps into this process, to ask about them. They run elsewhere."""
    os.environ.update(project.environment())
    sys.dont_write_bytecode = True
    with contextlib.chdir(project.root), contextlib.redirect_stdout(sys.stderr):
        yield discover(project.root, WorkerSettings.load(project).steps)


@contextlib.contextmanager
def bench(project: Project, station: Station) -> Iterator[Floor]:
    """A floor with this one station, empty bins, and a copy of its state, its claims and the lineage."""
    code = station.short_code
    with tempfile.TemporaryDirectory(prefix="fob-") as folder:
        scratch = Project(project.root, Path(folder).resolve() / "temp")
        scratch.station_dir(code).joinpath("input").mkdir(parents=True)
        for name in names.LINEAGE, f"{code}/{names.CLAIMS}":
            if (project.stations_dir / name).exists():
                (scratch.stations_dir / name).parent.mkdir(exist_ok=True)
                disk.copy_file(project.stations_dir / name, scratch.stations_dir / name)
        if (state := project.station_dir(code) / names.STATION_STATE).is_dir():
            disk.copy_folder(state, scratch.station_dir(code) / names.STATION_STATE)
            disk.remove(scratch.station_dir(code) / PAUSED)
        with (
            contextlib.closing(Forking(scratch)) as forking,
            scratch_floor(
                scratch, Definitions(stations={code: station}), forking, forking.environment, dry_run=True
            ) as floor,
        ):
            yield floor
