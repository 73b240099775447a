"""`flows test`: run a flow outside any station, in a scratch folder."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lib_worker import terminal
from lib_worker.bins import pointer
from lib_worker.errors import DefinitionError, FobError
from lib_worker.flow import engine
from lib_worker.flow.jobs import Event
from lib_worker.flow.loading import FindStep, load
from lib_worker.masking import Masker, secrets_of
from lib_worker.outcomes import Dismiss, InDoubt, Wait
from lib_worker.running.alone import context
from lib_worker.workpiece import Workpiece

PATIENCE_SECONDS = 60


def try_out(
    file: Path,
    given: Any,
    find_step: FindStep,
    *,
    sample: Path | None = None,
    watch: Callable[[Event], None] | None = None,
) -> dict[str, Any]:
    """The flow's `status`, `output`, `error` and `stages`. A copy of the folder `sample` is its workpiece."""
    flow = load(file, find_step)
    # A stage that the flow stops in has failed, and one that it never reaches was skipped.
    stages = {name: {"status": "skipped"} for name in flow.stages}

    def note(event: Event) -> None:
        if event.kind == "stage":
            stages[event.job]["status"] = "failed" if event.value == "running" else event.value
        elif watch:
            watch(event)

    with tempfile.TemporaryDirectory(prefix="fob-flow-") as scratch:
        ctx = context(Path(scratch, "state"), find_step)
        ctx.host.mask = Masker(secrets_of((), os.environ)).text  # type: ignore[method-assign]
        workpiece = _copy_of(sample, Path(scratch, "work")) if sample else None
        output = error = None
        try:
            outcome = engine.run(flow, given, ctx, workpiece, watch=note, patience=PATIENCE_SECONDS)
            output, error = (outcome.output, None) if outcome.status == "done" else (None, outcome.error)
        except DefinitionError:
            raise
        except Wait as wait:
            length = "for a signal" if wait.until is None else terminal.duration(max(wait.until - time.time(), 0))
            error = f"the flow would wait {length} ({wait.reason}), which it can do only at a station"
        except Dismiss as dismissal:
            error = f"a job dismissed the workpiece: {dismissal}"
        except (InDoubt, FobError) as stop:
            error = str(stop)
    return {"status": "done" if error is None else "failed", "output": output, "error": error, "stages": stages}


def _copy_of(sample: Path, folder: Path) -> Workpiece:
    if not sample.is_dir():
        raise DefinitionError(f"{sample} is not a folder. Give --workpiece a folder that holds the workpiece's files.")
    shutil.copytree(sample, folder)
    return Workpiece(str(folder), pointer.new_pointer(sample.resolve().name, None), lambda event, fields: None)
