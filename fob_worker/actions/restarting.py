"""`retry --from`: starting again from a station's receipt, in place of the copy that is live."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property

from fob_worker.actions import handling, repeats
from fob_worker.actions.handling import Result
from fob_worker.inspection import listing
from fob_worker.inspection.finding import LIVE, Finder, Located, scan
from fob_worker.inspection.story import read_events
from lib_worker.bins import disk, lineage, names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.manifest import Entry, Move
from lib_worker.bins.passage import new_scratch, read_error
from lib_worker.errors import FobError
from lib_worker.running.floor import Floor


def retry_from(
    floor: Floor,
    station: str,
    ids: Sequence[str] = (),
    filters: Mapping[str, str | None] | None = None,
    *,
    by: str,
    repeat_effects: bool = False,
    dry_run: bool = False,
) -> Result:
    floor.crew.definitions.station(station)
    restart = _Restart(floor, station, by, repeat_effects, dry_run)
    if ids and not any((filters or {}).values()):
        chosen = [restart.finder.find(id) for id in ids]
    else:
        chosen = [restart.finder.around(place) for place in handling.choose(floor, ids, filters or {}, LIVE)]
    # One that is no longer live is held by its receipt.
    held, refused = {}, []
    for located in chosen:
        try:
            receipt = restart.receipt(located)
            held[next(iter(located.at(*LIVE)), receipt)] = located
        except FobError as refusal:
            refused.append(str(refusal))
    result = handling.change_each(floor, list(held), lambda place: restart.entry(held[place], place), dry_run)
    result["refused"] += refused
    result["notes"] = handling.when_it_runs(floor, [station] if result["changed"] and not dry_run else [])
    return result


class _Restart:
    def __init__(self, floor: Floor, station: str, by: str, repeat_effects: bool, dry_run: bool) -> None:
        self.floor, self.station, self.by = floor, station, by
        self.repeat_effects, self.dry_run = repeat_effects, dry_run
        self.finder = Finder(floor.project)
        self.folder = str(floor.project.station_dir(station))
        self.outlines = handling.outlines(floor)
        self.order = listing.stations_of(floor.project, self.outlines, None)
        self.onwards = self.order[self.order.index(station) :]
        floor.lineage.refresh()

    def receipt(self, located: Located) -> Found:
        record = self.floor.lineage.get(located.uid) or {}
        fate = record.get("fate")
        if fate in ("split", "dismissed", "archived") or record.get("into"):
            hint = " Retry what came of it instead." if fate in ("split", "gathered") else ""
            raise FobError(f"{located.id} was {fate} at {record['station']}, so it cannot start again.{hint}")
        if fate == "gathered" and record["station"] in self.onwards:
            raise FobError(f"{located.id} was gathered at {record['station']}, and would be counted twice.")
        if len(live := located.at(*LIVE)) > 1:
            raise FobError(f"{located.id} is in {' and '.join(map(str, live))}. See `fob-worker lines audit`.")
        receipts = [place for place in located.at("done") if place.bin.station == self.station]
        if not receipts:
            others = ", ".join(dict.fromkeys(place.bin.station for place in located.at("done"))) or "no station"
            raise FobError(
                f"{located.id} has no receipt at {self.station}; it has at {others}. "
                "To start afresh where it failed, use --fresh."
            )
        return max(receipts, key=listing.arrived)

    @cached_property
    def _under_way(self) -> set[str]:
        """By their pointers, in the order in which a worker moves them: a wrong `no` would double one."""
        places = scan(self.floor.project, self.order, ("input", "doing", "failed", "output"))
        return {pointer.identify(place.folder)["uid"] for place in places}

    def _check_gone(self, located: Located) -> None:
        record = self.floor.lineage.get(located.uid) or {}
        left_from = lineage.last_output(self.floor.lineage.get, located.uid, located.at("done"), self.order)
        drained = any(each.source == left_from for outline in self.outlines for each in outline.conveyors)
        if located.uid in self._under_way or (drained and self.floor.watching and record.get("fate") != "removed"):
            raise FobError(f"{located.id} is on its way, or missing. Pause the line, and see `fob-worker lines audit`.")
        if not self.repeat_effects:
            raise FobError(f"{located.id} has left the bins, and would be delivered twice. Give --repeat-effects.")

    def _check_repeats(self, id: str, place: Found, passed: list[str], undone: dict[str, list[str]]) -> None:
        here = place.bin.station
        effects = [(code, slug) for code in passed for slug in repeats.with_effects(self.floor, code)]
        effects += [(here, slug) for slug in repeats.unfinished_effects(self.floor, place)]
        slugs = [slug for code, slug in effects if slug not in undone.get(code, ())]
        if (read_error(place.folder) or {}).get("name") == "InDoubt":
            slugs += repeats.with_effects(self.floor, here)
        repeats.refuse_repeats(id, slugs)

    def entry(self, located: Located, place: Found) -> Entry:
        floor, live, old = self.floor, place.bin.name != "done", handling.passage_of(self.floor, place)
        events = read_events(handling.log_folder(old))
        # The log too, since a station's receipt may have been pruned.
        been = {each.bin.station for each in located.at("done")}
        been |= {event["station"] for event in events if event["event"] == "station_complete"}
        passed, undone = [code for code in self.onwards if code in been], repeats.undone(events)
        repeats.refuse_skipping(floor, located.id, undone, self.station)
        if not live:
            self._check_gone(located)
        elif not self.repeat_effects:
            self._check_repeats(located.id, place, passed, undone)
        if self.dry_run:
            return Entry("other", [])
        copy, receipt = new_scratch(self.folder), self.receipt(located)
        event = pointer.log_line(self.station, None, "workpiece_retried", {"by": self.by, "from": str(receipt)})
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        with contextlib.ExitStack() as unless_made:
            unless_made.callback(disk.remove, copy)
            copy_workpiece(receipt.folder, copy)
            disk.write(f"{copy}/{names.LOG}", pointer.read_log(handling.log_folder(old)) + event)
            unless_made.pop_all()
        # Never deleted: someone may have mended its files by hand.
        superseded = f"{old.station_folder}/{names.KEPT}/{repeats.SUPERSEDED}{located.uid}"
        moves: list[Move] = [(place.folder, superseded, False)] if live else []
        # What was rolled back keeps its state, or its new pass would come with the keys of the one that was undone.
        if live and old.station in undone and os.path.isdir(old.progress.state):
            moves.insert(0, (old.progress.folder, f"{old.station_folder}/{names.KEPT}/{located.uid}", False))
        for code in passed if self.repeat_effects else ():
            if code not in undone:
                moves += repeats.kept_set_aside(str(floor.project.station_dir(code)), located.uid)
        moves.append((copy, f"{self.folder}/input/{receipt.name}", False))
        lines = [lineage.fate(self.folder, None, old.pointer, "restarted")] if located.uid in floor.lineage else []
        return Entry("other", moves, [copy], old.inputs, lines)


def copy_workpiece(source: str, target: str) -> None:
    """A copy with the same identity, and nothing of an unfinished pass."""
    left_out = {names.PROGRESS, *((names.ERROR_JSON, names.ERROR_TEXT) if read_error(source) else ())}
    os.mkdir(target)
    disk.copy_entries([entry for entry in os.scandir(source) if entry.name not in left_out], target)
    disk.write(f"{target}/{names.POINTER}", pointer.read_pointer(source)[1])  # one made by hand holds no uid yet
