"""Being the worker for one command, where no daemon is running."""

import os
from concurrent import futures
from typing import Any

from fob_worker import control
from fob_worker.runners import Forking
from fob_worker.stopping import Signals
from fob_worker.worker import Worker
from lib_worker import terminal
from lib_worker.errors import FobError
from lib_worker.project import Project


def run_errand(
    project: Project, profile: str | None, forking: Forking, operation: str, arguments: dict[str, Any]
) -> Any:
    def handle(other: str, given: dict[str, Any]) -> Any:
        if other in control.RUNS:
            raise FobError(f"Another worker (pid {os.getpid()}) is running in {project.root}. Wait for it to end.")
        return control.perform(worker.floor, other, given)

    with Worker(project, profile, forking) as worker, Signals().counting() as signals:
        worker.link.start(None)
        with control.serving(project, handle), futures.ThreadPoolExecutor(1) as pool:
            errand = pool.submit(control.perform, worker.floor, operation, arguments)
            while not (futures.wait([errand], 0.1).done or signals.count):
                pass
            signals.drain(worker.floor)
        result = errand.result()
        for problem in worker.crew.broken if operation in control.RUNS else ():
            terminal.warn(f"warning: {problem}")
    if signals.count:
        raise FobError("Stopped. What was not finished is in `input`, for the next run.")
    return result
