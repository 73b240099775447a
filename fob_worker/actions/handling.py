"""What all actions share: choosing workpieces, having them in hand, writing in their logs, and one commit for all."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

from fob_worker.inspection import listing
from fob_worker.inspection.finding import Finder
from lib_worker.bins import disk, names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.manifest import Entry, Move
from lib_worker.bins.passage import Passage, new_scratch
from lib_worker.errors import DefinitionError, FobError
from lib_worker.layout import Outline
from lib_worker.running.floor import Floor

GROUP = 2000


class Result(TypedDict):
    changed: list[str]
    """Where each was before."""
    refused: list[str]
    """A sentence for each that was left as it is."""
    notes: list[str]


def outlines(floor: Floor) -> list[Outline]:
    """With the conveyors as they really are, where a template names a bin."""
    crew = floor.crew
    return [
        each if crew.plans[each.code].problem else each._replace(conveyors=crew.plans[each.code].conveyors)
        for each in (station.outline() for station in crew.definitions.stations.values())
    ]


def choose(floor: Floor, ids: Sequence[str], filters: Mapping[str, str | None], bins: Sequence[str]) -> list[Found]:
    """Those named, in any of `bins`; or else those that meet the filters, by default in `failed`."""
    given: dict[str, Any] = {key: value for key, value in filters.items() if value is not None}
    if bool(ids) == bool(given):
        raise DefinitionError("Name workpieces, or else choose them with --bin, --line, --match or --error.")
    if ids:
        finder = Finder(floor.project)
        return list(dict.fromkeys(finder.find_in(id, bins) for id in ids))
    places, _ = listing.select(floor.project, outlines(floor), bins=["failed"], **given)
    if places and places[0].bin.name not in bins:
        raise DefinitionError(f"--bin {given['bin']}: this works on workpieces in {' or '.join(bins)}.")
    return places


def _key(place: Found) -> str:
    return place.name if place.bin.name == "input" and not place.bin.sub else str(place)


@contextlib.contextmanager
def in_hand(floor: Floor, place: Found) -> Iterator[None]:
    """Keep runners and other operators off a workpiece."""
    driver, source = floor.driver(place.bin.station), os.path.dirname(place.folder)
    if place.bin.name != "input" and any(other.current and source in other.sources for other in floor.drivers.values()):
        raise FobError(f"A conveyor may be taking {place} just now. Try again, or pause the station that it feeds.")
    with driver.input.holding(_key(place)):
        if not pointer.is_workpiece(place.folder):
            raise FobError(f"{place} has moved on.")
        yield


def passage_of(floor: Floor, place: Found) -> Passage:
    station, _, bin = str(place.bin).partition("/")
    passage = Passage(f"{floor.project.stations_dir}/{station}", place.name, None, bin)
    passage.work = new_scratch(passage.station_folder)  # a namesake in `doing` is another workpiece's
    return passage


def log_folder(passage: Passage) -> str:
    """Where its log goes on. While it is in `input`, its own log stays as it came in."""
    for folder in passage.progress.work, passage.progress.folder:
        if disk.exists(f"{folder}/{names.LOG}") and not os.path.islink(passage.progress.folder):
            return folder
    return passage.folder


def logged(passage: Passage, event: str, fields: Mapping[str, Any]) -> Move:
    """Write the log with one more event aside. The move puts it in place, and must come before the folder's own."""
    folder = log_folder(passage)
    draft = f"{passage.open_progress().folder}/{names.LOG}.next"
    told = {key: value for key, value in fields.items() if value}
    disk.write(draft, pointer.read_log(folder) + passage.event(event, told))
    return draft, f"{folder}/{names.LOG}", True


def change_each(
    floor: Floor, places: Sequence[Found], entry_for: Callable[[Found], Entry], dry_run: bool = False
) -> Result:
    """Commit an entry for each, in groups. One that is refused does not stop the others."""
    result = Result(changed=[], refused=[], notes=[])
    for start in range(0, len(places), GROUP):
        with contextlib.ExitStack() as held:
            entries: dict[Found, Entry] = {}
            for place in places[start : start + GROUP]:
                try:
                    held.enter_context(in_hand(floor, place))
                    entries[place] = entry_for(place)
                except (FobError, OSError) as refusal:
                    text = str(refusal)
                    result["refused"].append(text if place.name in text else f"{place}: {text}")
            if not dry_run:
                commit(floor, list(entries.values()))
            result["changed"] += map(str, entries)
    for code in {place.bin.station for place in places}:
        floor.driver(code).end_rest()
    return result


def commit(floor: Floor, entries: Sequence[Entry]) -> None:
    floor.commit(entries)
    for entry in entries:
        for folder in entry.discard:
            disk.remove(folder)


def when_it_runs(floor: Floor, codes: Iterable[str], woken: bool = False) -> list[str]:
    """For each of these stations that will not take up its new work by itself, what to do."""
    notes = []
    for code in dict.fromkeys(codes):
        station = floor.crew.definitions.stations.get(code)
        if not (station and station.is_enabled):
            notes.append(f"{code} is {'disabled' if station else 'no longer defined'}, so nothing runs there.")
        elif floor.driver(code).paused:
            notes.append(f"{code} is paused. `fob-worker stations resume {code}` lets it run.")
        elif not floor.watching:
            notes.append(f"No worker is running. To go on now: `fob-worker lines run {station.line}`.")
        elif not (woken or station.watch_enabled):
            notes.append(f"{code} is not watched, so they wait for its next run: `fob-worker stations run {code}`.")
    return list(dict.fromkeys(notes))


def stations_in(addresses: Iterable[str]) -> list[str]:
    return [address.partition("/")[0] for address in addresses]
