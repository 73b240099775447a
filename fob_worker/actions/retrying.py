"""Sending failed workpieces back to `input`."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fob_worker.actions import handling
from fob_worker.actions.handling import Result
from fob_worker.inspection.story import read_events
from lib_worker.bins import names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.manifest import Entry, Move
from lib_worker.bins.passage import Passage, new_scratch, read_error
from lib_worker.bins.progress import WAIT, Progress, Waiting
from lib_worker.errors import DefinitionError, FobError
from lib_worker.running.floor import Floor

SUPERSEDED = "superseded-"
"""In `.kept`, before a uid: what a new start has replaced."""


def retry(
    floor: Floor,
    ids: Sequence[str] = (),
    filters: Mapping[str, str | None] | None = None,
    *,
    by: str,
    fresh: bool = False,
    repeat_effects: bool = False,
    resolve: str | None = None,
    result: Any = None,
    dry_run: bool = False,
) -> Result:
    """`filters` are `line`, `bin`, `match`, `grep` and `error`, as in a listing."""
    if resolve not in (None, "done", "redo") or (resolve and fresh):
        raise DefinitionError("--resolve takes done or redo, and does not go with --fresh.")
    if result is not None and resolve != "done":
        raise DefinitionError("--result is what an action in doubt returned. Give it with --resolve done.")
    if resolve and not ids:
        raise DefinitionError("--resolve says what happened to one action. Name each workpiece that it is true of.")

    def entry_for(place: Found) -> Entry:
        passage = handling.passage_of(floor, place)
        in_doubt = _in_doubt(passage, fresh)
        if resolve and not in_doubt:
            raise FobError(f"{place} is not in doubt. Retry it without --resolve.")
        if in_doubt and not (resolve or (fresh and repeat_effects)):
            raise FobError(
                f"{place} is in doubt: its last action may have taken effect. "
                "Find out, then give --resolve done or --resolve redo; or use `workpieces rollback`."
            )
        if fresh and not repeat_effects:
            refuse_repeats(place, unfinished_effects(floor, place))
        if dry_run:
            return Entry("other", [])
        moves = [_resolution(floor, passage, resolve, result)] if resolve else []
        moves.append(handling.logged(passage, "workpiece_retried", {"by": by, "fresh": fresh, "resolve": resolve}))
        discard = [new_scratch(passage.station_folder)] if fresh else []
        moves += [(passage.progress.folder, spent, False) for spent in discard]
        if fresh and repeat_effects:
            moves += kept_set_aside(passage.station_folder, passage.pointer["uid"])
        moves.append((place.folder, f"{passage.station_folder}/input/{place.name}", False))
        return Entry("other", moves, [passage.progress.folder], passage.inputs, discard=discard)

    retried = handling.change_each(floor, handling.choose(floor, ids, filters or {}, ["failed"]), entry_for, dry_run)
    stations = [] if dry_run else handling.stations_in(retried["changed"])
    for code in set(stations) if resolve else ():
        floor.driver(code).input.refresh(force=True)
        floor.driver(code).poke()
    retried["notes"] = handling.when_it_runs(floor, stations, woken=bool(resolve))
    return retried


def _in_doubt(passage: Passage, fresh: bool) -> bool:
    doubted = (read_error(passage.folder) or {}).get("name") == "InDoubt"
    if not (doubted or os.path.isdir(passage.progress.state)):
        return False
    turns = ("station_failed", "rollback_started", "rolled_back")
    last = [event["event"] for event in read_events(passage.folder) if event["event"] in turns][-1:]
    if last == ["rollback_started"] and not fresh:
        raise FobError(f"The rollback of {passage.name} did not finish. Run `fob-worker workpieces rollback` again.")
    return doubted and last != ["rolled_back"]


def _resolution(floor: Floor, passage: Passage, resolve: str, result: Any) -> Move:
    station, slug = floor.crew.definitions.station(passage.station), (read_error(passage.folder) or {}).get("step")
    slots = [slot for slot, entry in zip(station.slots(), station.steps, strict=True) if entry.slug == slug]
    checkpoint = passage.progress.checkpoint()
    if not checkpoint or (passed := checkpoint["finished"].count(str(slug))) >= len(slots):
        raise FobError(f"{passage.name} has no checkpoint that fits its station. Use --fresh --repeat-effects.")
    now = time.time()
    wait = Waiting(
        until=now,
        since=now,
        reason=f"resolved as {resolve}",
        slot=slots[passed],
        step=str(slug),
        attempt=1,
        crashes=0,
        scope="workpiece",
        details={},
        signal={"resolve": resolve, "id": pointer.new_uid()} | ({} if result is None else {"result": result}),
    )
    return passage.open_progress().stage(WAIT, wait)


def with_effects(floor: Floor, code: str, slugs: Iterable[str] | None = None) -> list[str]:
    """Those of a station's steps, by default all, that are not known to be free of side effects."""
    station, plan = floor.crew.definitions.stations.get(code), floor.crew.plans.get(code)
    if not (station and plan) or plan.problem:
        return [f"the steps of {code}, which cannot be checked now"] if slugs is None else list(slugs)
    free = {entry.slug for entry in station.steps}.difference(plan.side_effects)
    return list(plan.side_effects) if slugs is None else [slug for slug in slugs if slug not in free]


def unfinished_effects(floor: Floor, place: Found) -> list[str]:
    """The steps with side effects that its checkpoint would keep from running again, in whole or in part."""
    code, progress = place.bin.station, Progress.of(place.folder)
    try:
        checkpoint = progress.checkpoint()
    except pointer.Damaged:
        return with_effects(floor, code)
    if not checkpoint:
        return []
    station = floor.crew.definitions.stations.get(code)
    slugs = {slot: entry.slug for slot, entry in zip(station.slots(), station.steps, strict=True)} if station else {}
    begun = [slugs.get(slot, slot) for slot in progress.begun()]
    return with_effects(floor, code, [*checkpoint["finished"], *begun])


def refuse_repeats(what: object, slugs: Sequence[str]) -> None:
    if slugs:
        raise FobError(
            f"{what}: this would repeat {', '.join(dict.fromkeys(slugs))}, which may have side effects. "
            "Give --repeat-effects to do it anyway."
        )


def kept_set_aside(station_folder: str, uid: str) -> list[Move]:
    """Moves that keep a step from taking up the state of its earlier passes. The latest first: they are numbered."""
    base, latest = f"{station_folder}/{names.KEPT}/{uid}", Progress.kept(station_folder, uid)
    count = int(latest.folder.removeprefix(base)[1:] or 1) if latest else 0
    target = f"{station_folder}/{names.KEPT}/{SUPERSEDED}{uid}"
    return [(base if number == 1 else f"{base}~{number}", target, False) for number in range(count, 0, -1)]
