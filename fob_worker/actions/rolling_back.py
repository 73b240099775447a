"""Undoing what a workpiece's steps did, at the latest station first."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from fob_worker.actions import handling
from fob_worker.inspection import listing
from fob_worker.inspection.finding import LIVE, Finder, Located
from fob_worker.inspection.story import latest_folder, resting_place
from lib_worker.bins import disk, names
from lib_worker.bins.census import Found
from lib_worker.bins.manifest import Entry
from lib_worker.bins.passage import Failure
from lib_worker.bins.progress import CHECKPOINT, Progress
from lib_worker.errors import FobError
from lib_worker.layout import DISMISSED
from lib_worker.running.channel import Assignment
from lib_worker.running.floor import Floor
from lib_worker.running.run import Run
from lib_worker.running.shift import Shift


def rollback(
    floor: Floor,
    id: str,
    station: str | None = None,
    *,
    by: str,
    dry_run: bool = False,
    shown: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns the workpiece's `id` and `uid`, the `stations`, and for each what its steps' rollbacks said.

    `shown` is the result of the dry run that the operator has agreed to.
    """
    if station is not None:
        floor.crew.definitions.station(station)
    located = Finder(floor.project).find(id)
    if not (passes := _passes(floor, located, station)):
        raise FobError(f"{located.id} has nothing to roll back: no step that can be undone has kept state for it.")
    place, folder = resting_place(located), latest_folder(located, {})
    if not folder:
        raise FobError(f"{located.id} has left the bins, and no receipt of it is left for the rollback to work on.")
    conveyors = [each for outline in handling.outlines(floor) for each in outline.conveyors if each.target]
    if place and place.bin.name == "output" and any(each.source == place.bin for each in conveyors):
        raise FobError(f"{place} is on its way to the next station. Dismiss it first, then roll it back.")
    if shown and (shown["uid"], list(shown["stations"])) != (located.uid, list(passes)):
        raise FobError(f"{located.id} has moved on since you were asked. Nothing was undone; give the command again.")
    result: dict[str, Any] = {"id": located.id, "uid": located.uid, "stations": dict.fromkeys(passes), "notes": []}
    if dry_run:
        return result
    with contextlib.ExitStack() as held:
        held.enter_context(handling.in_hand(floor, place or located.at("done")[0]))
        if place and place.bin.name == "input":  # or it would go on as if nothing had been undone
            located = _failed(floor, located, place, by)
            place, passes = located.at("failed")[0], _passes(floor, located, station)
            folder = place.folder
            held.enter_context(handling.in_hand(floor, place))
            result["notes"].append(f"It is in {place.bin} now.")
        told = {"by": by, "stations": list(passes)}
        _note(floor, place, "rollback_started", told)
        for code, progress in passes.items():
            work = progress.work if disk.exists(f"{progress.work}/{names.POINTER}") else folder
            result["stations"][code] = undone = _undo(floor, code, work, progress)
            _reopen(progress, undone)
            result["notes"] += [n for said in undone.values() if isinstance(said, dict) for n in said.get("notes", ())]
        _note(floor, place, "rolled_back", told | {"undone": {code: list(result["stations"][code]) for code in passes}})
    return result


def _passes(floor: Floor, located: Located, only: str | None) -> dict[str, Progress]:
    found = {}
    for code in reversed(listing.stations_of(floor.project, handling.outlines(floor), None)):
        unfinished = [Progress.of(each.folder) for each in located.at(*LIVE, DISMISSED) if each.bin.station == code]
        kept = Progress.kept(floor.project.station_dir(code), located.uid)
        progress = next((each for each in (*unfinished, kept) if each and os.path.isdir(each.state)), None)
        if progress and only in (None, code) and (plan := floor.crew.plans.get(code)):
            if plan.problem:
                raise FobError(f"{code} cannot be rolled back: {plan.problem}")
            if plan.can_roll_back:
                found[code] = progress
    return found


def _failed(floor: Floor, located: Located, place: Found, by: str) -> Located:
    failure = Failure(name="RolledBack", message=f"{by} rolled it back.", stack="", step=None)
    passage = handling.passage_of(floor, place)
    passage.look()
    floor.commit([passage.failed(failure)])
    return Finder(floor.project).identified(located.id, located.uid, place.name)


def _note(floor: Floor, place: Found | None, event: str, fields: dict[str, Any]) -> None:
    if place:
        passage = handling.passage_of(floor, place)
        floor.commit(
            [Entry("other", [handling.logged(passage, event, fields)], [passage.progress.folder], passage.inputs)]
        )
        with contextlib.suppress(OSError):
            os.rmdir(passage.progress.folder)  # if it was made only for this


def _undo(floor: Floor, code: str, folder: str, progress: Progress) -> dict[str, Any]:
    run = Run(code, "manual")
    disk.make_folder(floor.project.station_dir(code) / names.STAGING)
    with floor.borrowed_crew() as crew:
        assignment = Assignment(run.id, crew.definitions.station(code), crew.plans[code].kinds, {}, {}, floor.dry_run)
        shift = Shift(run, crew, _NoDesk())
        try:
            ending = shift.see_through(assignment, ("roll_back", folder, progress.folder), lambda: floor.stopping)
        finally:
            shift.abort()
    if ending.how != "ok":
        why = ending.value["message"] if ending.how == "error" else ending.value or "the disk is full"
        raise FobError(f"The rollback at {code} did not finish: {why} Run it again; what was undone is not repeated.")
    return dict(crew.masker.value(ending.value))


def _reopen(progress: Progress, undone: dict[str, Any]) -> None:
    """A retry must not skip a step that had finished and is now undone."""
    if checkpoint := progress.checkpoint():
        finished = checkpoint["finished"]
        first = next((number for number, slug in enumerate(finished) if slug in undone), None)
        if first is not None:
            checkpoint["finished"] = finished[:first]
            checkpoint["outputs"] = {
                slug: value for slug, value in checkpoint["outputs"].items() if slug in finished[:first]
            }
            progress.save(CHECKPOINT, checkpoint)


class _NoDesk:
    """A rollback changes no bin."""

    def commit(self, entries: list[Entry]) -> None:
        raise FobError("A rollback cannot make workpieces.")

    def passed_over(self, name: str) -> None:
        pass

    def answer(self, question: str, *arguments: Any) -> Any:
        raise FobError("A rollback cannot move or claim anything.")
