"""`steps run`: one step, on a copy."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fob_worker.actions.restarting import copy_workpiece
from fob_worker.inspection import listing, story
from fob_worker.inspection.finding import Finder, Located, scan
from fob_worker.trials import differences
from fob_worker.trials.bench import bench, step_code
from lib_worker.bins import creating, pointer
from lib_worker.bins.progress import Progress
from lib_worker.builtin import MODULES
from lib_worker.definitions import Definitions, Station, StepEntry
from lib_worker.errors import DefinitionError, FobError
from lib_worker.layout import MOVE_FILES
from lib_worker.project import Project
from lib_worker.testing import scratch

_NO_STATION = "trial"


def station_for(definitions: Definitions, slug: str, code: str | None) -> Station | None:
    """The station named, or else the only one that has this step."""
    users = [each.short_code for each in definitions.stations.values() if any(s.slug == slug for s in each.steps)]
    if code is not None and definitions.station(code).short_code not in users:
        steps = ", ".join(step.slug for step in definitions.station(code).steps)
        raise DefinitionError(f"{code} has no step {slug!r}. Its steps: {steps}.")
    if code is None and len(users) > 1:
        raise DefinitionError(f"{slug} is a step of {', '.join(users)}. Choose one with --station, or give --empty.")
    return definitions.stations.get(code or "".join(users))


def try_step(
    project: Project,
    slug: str,
    station: Station | None,
    workpiece: str | None,
    scenario: Mapping[str, Any],
    given: Mapping[str, Any],
    agree: Callable[[], None],
) -> dict[str, Any]:
    """With no station its config holds only `given`. Of a `scenario`, the keys for other steps are passed over.

    `agree` is called before a step with side effects, and raises to refuse.
    """
    own = station or Station(short_code=_NO_STATION, line=_NO_STATION, steps=[StepEntry(slug=slug, config=dict(given))])
    slugs = [entry.slug for entry in own.steps]
    code, place = own.short_code, slugs.index(slug)
    with step_code(project) as catalog:
        step, fed = catalog.find(slug), MOVE_FILES in slugs or workpiece is not None
        kinds = [catalog.find(entry.slug).kind(entry.config, fed) for entry in own.steps[: place + 1]]
        keys = {*own.steps[place].config, *(step.config_keys or ())}
    # The built-in steps heed a dry run, but a flow's scripts are the project's own.
    if slug == "lib-worker:flow" or (step.side_effects and slug not in MODULES):
        agree()
    takes_input = kinds[-1] != "run"
    if workpiece is not None and not takes_input:
        raise DefinitionError(f"{slug} runs once per run, and takes no workpiece. Leave out --workpiece.")
    if takes_input and place == 0:  # a flow takes workpieces only behind a conveyor
        own, place = own.model_copy(update={"steps": own.steps[:1] * 2}), 1
    trial = scratch.only(own, [place]).model_copy(update={"gather": None})
    with bench(project, trial) as floor:
        source, located = None, None
        if takes_input:
            located = Finder(project).find(workpiece) if workpiece is not None else _any_workpiece(project, own, slug)
            source = _copy_in(located, code, floor.project, first=set(kinds[:-1]) <= {"run"})
        run = scratch.run_once(floor, code, {key: scenario[key] for key in scenario.keys() & keys} | dict(given))
        came_out = scratch.results(floor.project, code)
        itself = next((each for each in came_out if located and each.pointer["uid"] == located.uid), None)
        outputs = (itself or came_out[0]).outputs if takes_input and came_out else run.step_outputs
        done = itself is None or itself.state == "done"
        changes = differences.in_files(source, itself.path) if source and itself and done else ()
        return {
            "step": slug,
            "station": station and code,
            "workpiece": located and located.id,
            "state": itself.state if itself else "done",
            "reason": itself.reason if itself else "",
            "route": itself.route if itself else "",
            "stack": itself.read_json("error.json")["stack"] if itself and itself.state == "failed" else "",
            "output": outputs.get(slug) if done else None,
            "files": list(changes),
            "created": [each.id for each in came_out if each is not itself],
        }


def _any_workpiece(project: Project, station: Station, slug: str) -> Located:
    """The latest that is at the station, or has been, or is next in line for it."""
    bins = [(station.short_code, name) for name in ("input", "failed", "done")]
    for code, name in *bins, *(conveyor.source[:2] for conveyor in station.outline().conveyors):
        if place := max(scan(project, [code], [name]), key=listing.arrived, default=None):
            return Finder(project).around(place)
    raise DefinitionError(f"{slug} needs a workpiece, and none is at hand. Name one with --workpiece ID.")


def _copy_in(located: Located, code: str, scratch_project: Project, first: bool) -> Path:
    """The first step gets what came to the station. A later one needs what those before it have written."""
    if not (latest := story.latest_folder(located, {})):
        raise FobError(f"{located.id} has left the bins, and no receipt of it is left to copy.")
    here = [place for place in located.at("input", "failed", "dismissed", "done") if place.bin.station == code]
    source = max(here, key=listing.arrived).folder if here and first else latest
    if not first and pointer.is_workpiece(partial := Progress.of(latest).work):
        source = partial
    copy = str(scratch_project.station_dir(code) / "input" / Path(latest).name)
    copy_workpiece(source, copy)
    if not first:
        creating.write_outputs(copy, story.outputs(latest, []))
    return Path(source)
