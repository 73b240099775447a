"""A worker in a fork of a warm process, with threads for runners: real files and real kills at a tenth of the cost."""

import json
import multiprocessing
import os
import signal
from collections import Counter

from fob_worker.outbox import Outbox
from lib_worker import faults
from lib_worker.bins import audit
from lib_worker.bins.recovery import WorkerLock
from lib_worker.definitions import Definitions, WorkerSettings
from lib_worker.masking import secrets_of
from lib_worker.project import Project
from lib_worker.running.crew import Crew, InProcess
from lib_worker.running.floor import Floor
from lib_worker.running.line_run import run_line

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "lib_worker.builtin.intake_files", "lib_worker.builtin.archive"])


def _work(root, line, fault, trace):
    faults.arm(fault, trace)
    os.chdir(root)
    project, settings = Project(root), WorkerSettings()
    os.environ.update(project.environment())
    WorkerLock(project)
    outbox = Outbox(root / "temp/reports.jsonl")
    floor = Floor(project, outbox)
    outbox.close_interrupted()
    definitions = Definitions.load(project)
    floor.load(Crew(definitions, settings, InProcess(project, settings), secrets_of(definitions.stations.values(), {})))
    result = run_line(floor, line, {})
    floor.close()
    (root / ".result").write_text(json.dumps(result))


def run(site, line="L", fault="", trace=""):
    """The result of running the line, or None if the fault killed the worker."""
    process = _forks.Process(target=_work, args=(site.root, line, fault, str(trace)))
    process.start()
    process.join()
    assert process.exitcode == 0 or (fault and process.exitcode == -signal.SIGKILL)
    return None if process.exitcode else json.loads((site.root / ".result").read_text())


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
