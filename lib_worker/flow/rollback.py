"""`workpieces rollback` for a flow: undo the workflows that it has called, the latest first."""

import filecmp
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lib_worker.bins import disk
from lib_worker.bins.progress import Progress
from lib_worker.context import Context
from lib_worker.errors import FobError
from lib_worker.flow.history import FILE, History
from lib_worker.flow.outcome import map_texts
from lib_worker.parameters import asked_by
from lib_worker.steps import PARAMETERS, call_by_name
from lib_worker.workpiece import Workpiece


def _texts(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a flow's input, after a stand-in that names its place."""
    if isinstance(value, str):
        yield f"\0{place}\0", value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(each, f"{place}/{key}")


def _replaced(value: Any, pairs: list[tuple[str, str]]) -> Any:
    return map_texts(value, lambda text: functools.reduce(lambda text, pair: text.replace(*pair), pairs, text))


def without_secrets(config: Any, flow_input: Any, mask: Callable[[str], str]) -> Any:
    """A job's config, fit to be stored: in place of each secret, where the flow's input holds it."""
    secrets = [(text, stand_in) for stand_in, text in _texts(flow_input) if mask(text) != text]
    return _replaced(config, sorted(secrets, key=lambda pair: -len(pair[0])))


def roll_back(flow_input: Any, ctx: Context, workpiece: Workpiece | None) -> dict[str, Any]:
    """What each job's rollback returned, and their `notes`. One that fails does not stop the others."""
    history = History(ctx.state_dir, ctx.checkpoint)
    if not history.past.undoable:
        return {"jobs": {}, "notes": []}
    # First, so that no crash leaves the flow believing in a result that has been undone.
    history.begin_again()
    history.commit()
    results, problems = {}, []
    for key, job in reversed(history.past.undoable.items()):
        try:
            step = ctx.host.find_step(job["step"])
            if not step.rollback:
                raise FobError(f"the step {step.slug} no longer has a rollback")
            config = step.validate_config(_replaced(job["config"], list(_texts(flow_input))))
            wanted = asked_by(f"the rollback of {step.slug}", step.rollback, PARAMETERS)
            offered = {"ctx": ctx.scoped(key), "workpiece": workpiece, "config": config}
            results[job["of"]] = call_by_name(step.rollback, wanted, offered)
        except Exception as error:
            if disk.is_full(error):
                raise
            problems.append(f"stage {job['of']}: {error}")
    if problems:
        raise FobError(" ".join(problems))
    said = {name: result.get("notes", ()) for name, result in results.items() if isinstance(result, dict)}
    return {"jobs": results, "notes": [f"Stage {name}: {note}" for name, notes in said.items() for note in notes]}


def is_from_last_pass(ctx: Context, workpiece: Workpiece) -> bool:
    """A workpiece that comes through again is handed the state of its last pass, for its workflows' sake."""
    kept = Progress.kept(ctx.host.station_folder, workpiece.uid)
    if not kept:
        return False
    theirs, ours = Path(kept.state, ctx.state_dir.name, FILE), ctx.state_dir / FILE
    return theirs.exists() and ours.exists() and filecmp.cmp(theirs, ours, shallow=False)


def clear_other_jobs(history: History, ctx: Context) -> None:
    """In a new pass, only the jobs that can be undone keep their `state_dir`."""
    kept = {FILE, *(ctx.scoped(key).state_dir.name for key in history.past.undoable)}
    for entry in ctx.state_dir.iterdir():
        if entry.name not in kept:
            disk.remove(entry)
