"""Any operation of the worker, in a fork that a fault point may kill."""

import multiprocessing
import os
import signal

from fob_worker.actions.clearing import prune
from fob_worker.actions.retrying import retry
from fob_worker.outbox import Outbox
from lib_worker import faults
from lib_worker.definitions import Definitions, WorkerSettings
from lib_worker.project import Project
from lib_worker.running.crew import Crew, InProcess
from lib_worker.running.floor import Floor
from lib_worker.running.line_run import run_line
from tests.core import forked

_BUILT_IN = ("intake_files", "move_files", "archive")
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, forked.__name__, *(f"lib_worker.builtin.{name}" for name in _BUILT_IN)])
_SETTINGS = WorkerSettings()  # made before the fork: pydantic's first model costs more than a whole run

_OPERATIONS = {
    "recover": lambda floor: None,
    "run": lambda floor: run_line(floor, "L", {}),
    "retry": lambda floor: retry(floor, filters={"line": "L"}, by="test"),
    "prune": lambda floor: prune(floor, days=0),
}


def _perform(root, operation, fault):
    faults.arm(fault, "")
    os.chdir(root)
    project = Project(root)
    floor = Floor(project, Outbox(root / "temp/reports.jsonl"))
    floor.load(Crew(Definitions.load(project), _SETTINGS, InProcess(project, _SETTINGS), []))
    _OPERATIONS[operation](floor)
    floor.close()


def perform(site, operation, fault=""):
    """Whether it came to its end."""
    process = _forks.Process(target=_perform, args=(site.root, operation, fault))
    process.start()
    process.join()
    assert process.exitcode in ((0, -signal.SIGKILL) if fault else (0,))
    return not process.exitcode
