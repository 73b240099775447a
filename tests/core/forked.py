"""A worker in a fork of a warm process, with threads for runners: real files and real kills at a tenth of the cost."""

import contextlib
import functools
import json
import multiprocessing
import os
import signal
from collections import Counter

from fob_worker.outbox import Outbox
from lib_worker import faults
from lib_worker.bins import audit
from lib_worker.bins.recovery import WorkerLock
from lib_worker.builtin import archive, intake_files, move_files
from lib_worker.definitions import Definitions, Line, Station, WorkerSettings
from lib_worker.masking import secrets_of
from lib_worker.project import Project
from lib_worker.running.crew import Crew, InProcess
from lib_worker.running.floor import Floor
from lib_worker.running.line_run import run_line

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "pytest", "dotenv.parser", "fob_worker.actions.clearing"])
# Before the fork: building pydantic's models costs more than a whole run.
for model in WorkerSettings, Line, Station, archive.Config, intake_files.Config, move_files.Config, move_files.Move:
    model.model_rebuild()


@contextlib.contextmanager
def open_floor(root):
    project, settings = Project(root), WorkerSettings()
    with contextlib.ExitStack() as stack:
        stack.callback(WorkerLock(project).release)
        outbox = stack.enter_context(contextlib.closing(Outbox(root / "temp/reports.jsonl")))
        floor = stack.enter_context(contextlib.closing(Floor(project, outbox)))
        outbox.close_interrupted()
        definitions = Definitions.load(project)
        secrets = secrets_of(definitions.stations.values(), {})
        floor.load(Crew(definitions, settings, InProcess(project, settings), secrets))
        yield floor


def _work(root, operation, fault, trace):
    faults.arm(fault, trace)
    os.chdir(root)
    os.environ.update(Project(root).environment())
    with open_floor(root) as floor:
        result = operation(floor)
    (root / ".result").write_text(json.dumps(result))


def perform(site, operation, fault="", trace=""):
    """Call `operation(floor)`. False if the fault killed the worker."""
    process = _forks.Process(target=_work, args=(site.root, operation, fault, str(trace)))
    process.start()
    process.join()
    assert process.exitcode == 0 or (fault and process.exitcode == -signal.SIGKILL)
    return not process.exitcode


def run(site, line="L", fault="", trace=""):
    """The result of running the line, or None if the fault killed the worker."""
    ended = perform(site, functools.partial(run_line, line=line, given={}), fault, trace)
    return json.loads((site.root / ".result").read_text()) if ended else None


def complete(site, line="L"):
    result = run(site, line)
    assert [each for each in result["runs"] if each["status"] != "completed"] == []
    assert findings(site, line) == []
    return result


def findings(site, line="L"):
    project = Project(site.root)
    outlines = [station.outline() for station in Definitions.load(project).stations.values()]
    return audit.audit(project, outlines, line).findings


def faults_in(trace):
    """Each time that each point was passed, as a fault to arm."""
    passes = Counter(trace.read_text().split())
    return [f"{point}:{time}" for point, count in passes.items() for time in range(1, count + 1)]


def recorded(site, station):
    """The done and failed counts that a station's records add up to."""
    counts = {}
    for line in (site.root / "temp/reports.jsonl").read_text().splitlines():
        if (report := json.loads(line)).get("station") == station:
            counts[report["id"]] = max(counts.get(report["id"], (0, 0)), (report["done_count"], report["failed_count"]))
    return tuple(map(sum, zip(*counts.values(), strict=True)))
