"""`stations replay`: today's code over what a station has been given, held against what came of it then."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fob_worker.actions import deciding, handling
from fob_worker.actions.restarting import copy_workpiece
from fob_worker.inspection import listing, story
from fob_worker.inspection.finding import Fates, Finder, Located, scan
from fob_worker.trials import differences
from fob_worker.trials.bench import bench, step_code
from lib_worker.bins import disk, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.passage import read_error
from lib_worker.builtin import MODULES
from lib_worker.definitions import Station
from lib_worker.errors import DefinitionError, FobError
from lib_worker.layout import DISMISSED, MOVE_FILES, natural
from lib_worker.project import Project
from lib_worker.running.floor import Floor
from lib_worker.testing import scratch
from lib_worker.testing.scratch import Result

Json = dict[str, Any]
_AT_ONCE = 1000  # copies in the scratch folder
_FLOW = "lib-worker:flow"


@dataclass
class _Past:
    """A workpiece's last pass through the station."""

    given: Found
    located: Located
    state: str
    successors: list[Sequence[str]]
    """The id and uid of each that was split off it, or that it was gathered into."""
    left: str | None
    """A copy as it left the station, if one is still there."""
    events: list[Json]
    gathering: str


def replay(
    project: Project, station: Station, last: int | None, given: Mapping[str, Any], agree: Callable[[list[str]], None]
) -> Json:
    """`agree` is given the steps that may have side effects, before any runs, and raises to stop."""
    places, effects, gathers = _steps_to_run(project, station)
    code = station.short_code
    report: Json = {"station": code, "replayed": 0, "outcome_only": 0, "changed": [], "undecided": []}
    with contextlib.closing(Fates(project)) as fates:
        history = _History(project, code, fates)
        rounds = history.gatherings(last) if gathers else history.batches(last)
        if rounds and effects:
            agree(effects)
        # A family that was gathered at its time-out is not waited for again.
        at_once = station.gather and station.gather.model_copy(update={"timeout_seconds": 0})
        with bench(project, scratch.only(station, places).model_copy(update={"gather": at_once})) as floor:
            for chosen in rounds:
                pasts = _run(floor, code, [history.past(place) for place in chosen], given, report)
                _compare(history, pasts, scratch.results(floor.project, code), report)
                for name in "input", "output", "failed", "done", DISMISSED:
                    disk.remove(floor.project.station_dir(code) / name)
                floor.driver(code).input.forget([past.given.name for past in pasts])
    for key in "changed", "undecided":
        report[key].sort(key=lambda each: natural(each["id"]))
    return report


def _steps_to_run(project: Project, station: Station) -> tuple[list[int], list[str], bool]:
    """The steps that take workpieces, and the project's own before them, whose outputs they may read."""
    with step_code(project) as catalog:
        steps = [catalog.find(entry.slug) for entry in station.steps]
        fed = any(step.slug == MOVE_FILES for step in steps)
        kinds = [step.kind(entry.config, fed) for step, entry in zip(steps, station.steps, strict=True)]
    if not (working := [place for place, kind in enumerate(kinds) if kind != "run"]):
        raise DefinitionError(f"No step of {station.short_code} takes workpieces, so there is nothing to replay.")
    before = [place for place in range(working[0]) if steps[place].slug not in MODULES.keys() - {_FLOW}]
    places = [*before, *working]
    return places, [steps[place].slug for place in places if steps[place].side_effects], "gather" in kinds


class _History:
    def __init__(self, project: Project, code: str, fates: Fates) -> None:
        self._project, self._code, self._fates = project, code, fates
        self._finder = Finder(project)

    def _given(self, bins: Sequence[str], last: int | None) -> list[Found]:
        """The latest pass of each workpiece, newest first. What a person dismissed is not the code's doing."""
        latest: dict[str, Found] = {}
        for place in sorted(scan(self._project, [self._code], bins), key=listing.arrived, reverse=True):
            if len(latest) == last:
                break
            if place.bin.name != DISMISSED or not any("by" in each for each in story.read_events(place.folder)[-1:]):
                latest.setdefault(pointer.identify(place.folder)["uid"], place)
        return list(latest.values())

    def batches(self, last: int | None) -> list[list[Found]]:
        places = self._given(("done", "failed", DISMISSED), last)[::-1]
        return [places[start : start + _AT_ONCE] for start in range(0, len(places), _AT_ONCE)]

    def gatherings(self, last: int | None) -> list[list[Found]]:
        """Members come together as they did then."""
        groups: dict[str, list[Found]] = {}
        for place in self._given(["done"], None):
            groups.setdefault(self.past(place).gathering, []).append(place)
        return list(groups.values())[:last][::-1]

    def past(self, given: Found) -> _Past:
        located = self._finder.around(given)
        fate = self._fates.get(located.uid) or {}
        own = fate if fate.get("station") == self._code else {}
        if given.bin.name != "done":
            return _Past(given, located, given.bin.name, [], None, self._events(given.folder), "")
        successors = own.get("children") or own.get("into") or []
        left = None if successors else self.as_it_left(located)
        events = self._events(
            left or story.log_folder(self._project, located, story.latest_folder(located, fate) or "")
        )
        gathering = str(own.get("into") or (events[-1].get("wr") if left else own.get("wr")))
        return _Past(given, located, "done", successors, left, events, gathering)

    def _events(self, folder: str) -> list[Json]:
        return [event for event in story.read_events(folder) if event["station"] == self._code]

    def as_it_left(self, located: Located) -> str | None:
        """It is in this station's output, or else the next station has it untouched."""
        folders = [place.folder for place in sorted(located.places, key=listing.arrived, reverse=True)]
        for folder in *folders, *filter(None, [(self._fates.get(located.uid) or {}).get("path")]):
            made = [e for e in story.read_events(folder) if e["event"] in ("station_complete", "workpiece_created")]
            if made and made[-1]["station"] == self._code:
                return str(folder)
        return None

    def successor(self, id: str, uid: str) -> str | None:
        return self.as_it_left(self._finder.identified(id, uid))


def _run(floor: Floor, code: str, pasts: list[_Past], given: Mapping[str, Any], report: Json) -> list[_Past]:
    """Returns those that could be copied."""
    folder, copied = floor.project.station_dir(code) / "input", []
    folder.mkdir(exist_ok=True)
    for past in pasts:
        copy = disk.free_name(str(folder / past.given.name))
        try:
            copy_workpiece(past.given.folder, copy)
            copied.append(past)
        except (FobError, OSError) as error:
            disk.remove(copy)
            report["undecided"].append({"id": past.located.id, "why": f"it cannot be copied: {error}"})
    approvals = {past.located.uid: [e for e in past.events if e["event"] == "approved"] for past in copied}
    scratch.run_once(floor, code, given)
    while _approve_as_then(floor, code, approvals):
        scratch.run_once(floor, code, given)
    return copied


def _approve_as_then(floor: Floor, code: str, approvals: dict[str, list[Json]]) -> bool:
    entries = []
    with contextlib.ExitStack() as held:
        for place in scan(floor.project, [code], ["input"]):
            wait, left = listing.wait_of(place), approvals.get(pointer.identify(place.folder)["uid"])
            if wait and left and "approval" in wait["details"]:
                word = {"decision": "approved", "note": "", "fields": {}} | left.pop(0)
                held.enter_context(handling.in_hand(floor, place))
                entries.append(deciding.woken(handling.passage_of(floor, place), wait, word, "approved", {}))
        floor.commit(entries)
    return bool(entries)


def _compare(history: _History, pasts: list[_Past], results: list[Result], report: Json) -> None:
    own = {result.pointer["uid"]: result for result in results}
    replayed = {past.located.uid for past in pasts}
    successors: dict[str, list[Result]] = {}
    for result in results:
        if result.pointer["uid"] not in replayed:
            for uid in result.pointer.get("member_uids") or [result.pointer.get("parent_uid")]:
                successors.setdefault(uid, []).append(result)
    known: dict[tuple[str, ...], list[str]] = {}  # the members of a gathering share what came of it
    for past in pasts:
        now, made = own.get(past.located.uid), successors.get(past.located.uid, [])
        state, how = now.state if now else "done", []
        if now and state == "waiting" and any(event["event"] == "station_waiting" for event in past.events):
            report["undecided"].append({"id": past.located.id, "why": f"it waits, as it did then: {now.reason}"})
            continue
        if state != past.state:
            how = [now.reason] if now and now.reason else []
        elif now and state == "failed":
            causes = [listing.cause(past.given, read_error(each) or {}) for each in (past.given.folder, now.path)]
            how = [f"for another cause: {now.reason}"] if causes[0] != causes[1] else []
        elif made or past.successors:
            if (key := (*(each.pointer["uid"] for each in made), *(uid for _, uid in past.successors))) not in known:
                known[key] = list(_in_successors(history, past.successors, made))
            how = known[key]
        elif now and state == "done" and past.left:
            route = past.events[-1].get("route", "")
            how = [f"route: {route or 'none'} -> {now.route or 'none'}"] if route != now.route else []
            how += _in_copies(past.left, now)
        elif state == "done":
            report["outcome_only"] += 1
        report["replayed"] += 1
        if how or state != past.state:
            change = {"id": past.located.id, "uid": past.located.uid, "before": past.state, "now": state, "how": how}
            report["changed"].append(change)


def _in_copies(before: str, now: Result) -> Iterator[str]:
    yield from differences.in_values("", story.stored_outputs(before, []), now.outputs)
    yield from differences.in_files(Path(before), now.path)


def _in_successors(history: _History, before: list[Sequence[str]], now: list[Result]) -> Iterator[str]:
    unmatched: dict[str, list[Result]] = {}
    for result in now:
        unmatched.setdefault(result.id, []).append(result)
    for id, uid in before:
        if not unmatched.get(id):
            yield f"{id} is no longer made"
        elif (twin := unmatched[id].pop(0)) and (left := history.successor(id, uid)):
            yield from (f"{id}: {each}" for each in _in_copies(left, twin))
    yield from (f"{result.id} is made now" for results in unmatched.values() for result in results)
