"""Sending failed workpieces back to `input`."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from fob_worker.actions import handling, repeats
from fob_worker.actions.handling import Result
from fob_worker.inspection.story import read_events
from lib_worker.bins import pointer
from lib_worker.bins.census import Found
from lib_worker.bins.manifest import Entry, Move
from lib_worker.bins.passage import Passage, new_scratch, read_error
from lib_worker.bins.progress import WAIT, Waiting
from lib_worker.errors import DefinitionError, FobError
from lib_worker.running.floor import Floor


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
        events = read_events(place.folder)
        repeats.refuse_skipping(floor, place, repeats.undone(events), place.bin.station)
        in_doubt = _in_doubt(passage, events, fresh)
        if resolve and not in_doubt:
            raise FobError(f"{place} is not in doubt. Retry it without --resolve.")
        if in_doubt and not (resolve or (fresh and repeat_effects)):
            raise FobError(
                f"{place} is in doubt: its last action may have taken effect. "
                "Find out, then give --resolve done or --resolve redo; or use `workpieces rollback`."
            )
        if fresh and not repeat_effects:
            repeats.refuse_repeats(place, repeats.unfinished_effects(floor, place))
        if dry_run:
            return Entry("other", [])
        moves = [_resolution(floor, passage, resolve, result)] if resolve else []
        moves.append(handling.logged(passage, "workpiece_retried", {"by": by, "fresh": fresh, "resolve": resolve}))
        discard = [new_scratch(passage.station_folder)] if fresh else []
        moves += [(passage.progress.folder, spent, False) for spent in discard]
        if fresh and repeat_effects:
            moves += repeats.kept_set_aside(passage.station_folder, passage.pointer["uid"])
        moves.append((place.folder, f"{passage.station_folder}/input/{place.name}", False))
        return Entry("other", moves, [passage.progress.folder], passage.inputs, discard=discard)

    retried = handling.change_each(floor, handling.choose(floor, ids, filters or {}, ["failed"]), entry_for, dry_run)
    stations = [] if dry_run else handling.stations_in(retried["changed"])
    for code in set(stations) if resolve else ():
        floor.driver(code).input.refresh(force=True)
        floor.driver(code).poke()
    retried["notes"] = handling.when_it_runs(floor, stations, woken=bool(resolve))
    return retried


def _in_doubt(passage: Passage, events: Sequence[Mapping[str, Any]], fresh: bool) -> bool:
    doubted = (read_error(passage.folder) or {}).get("name") == "InDoubt"
    if not (doubted or os.path.isdir(passage.progress.state)):
        return False
    turns = ("station_failed", "rollback_started", "rolled_back")
    last = [event["event"] for event in events if event["event"] in turns][-1:]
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
