"""Deleting from the bins: `prune`, `keep_done_days` and `empty-bins`. The lineage ledger keeps the audit whole."""

import contextlib
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fob_worker.actions import handling
from fob_worker.actions.pausing import stations_named
from fob_worker.inspection import listing
from fob_worker.inspection.finding import EVERYWHERE, LIVE, scan, stem
from lib_worker import inbox
from lib_worker.bins import disk, ledger, lineage, names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.listing import visible
from lib_worker.bins.manifest import Entry
from lib_worker.bins.passage import new_scratch
from lib_worker.errors import DefinitionError, FobError
from lib_worker.reports import timestamp
from lib_worker.running.floor import Floor

log = logging.getLogger("fob.worker")

_DAY = 86400
_PRUNE_EVERY = 3600.0  # seconds
_LEDGERS = (
    names.REGISTRY,
    f".ledger/{names.REGISTRY}.index",
    names.CLAIMS,
    f"{names.CLAIMS}.index",
    f"{names.STATION_STATE}/{inbox.KEPT_SOURCES}",
)


def prune(
    floor: Floor,
    line: str | None = None,
    station: str | None = None,
    days: float | None = None,
    *,
    now: float | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Delete receipts older than `days`, by default each station's `keep_done_days`.

    Returns the number `deleted` by bin, and how many are `spared` because their workpiece had not finished by `now`.
    """
    now, stations = now or time.time(), floor.crew.definitions.stations
    ages = {
        code: stations[code].keep_done_days if days is None else days for code in stations_named(floor, line, station)
    }
    limits = {code: now - age * _DAY for code, age in ages.items() if age is not None}
    if not limits:
        raise DefinitionError("No station here has keep_done_days. Set it, or give --older-than DAYS.")
    old = [each for each in scan(floor.project, limits, ["done"]) if listing.arrived(each) <= limits[each.bin.station]]
    if not old:
        return {"deleted": {}, "spared": 0, "refused": []}
    books = _Books(floor)
    over = [receipt for receipt in old if books.is_over(receipt) and books.has_rested_since(receipt, now)]
    return _delete(floor, books, over, dry_run) | {"spared": len(old) - len(over)}


class Pruner:
    """`keep_done_days` in a daemon: beside its loop, once an hour and whenever the setting changes."""

    def __init__(self, floor: Floor) -> None:
        self._floor = floor
        self._ages: dict[str, float] = {}
        self._due = 0.0
        self._thread: threading.Thread | None = None

    def tick(self, now: float) -> None:
        stations = self._floor.crew.definitions.stations
        ages = {code: each.keep_done_days for code, each in stations.items() if each.keep_done_days is not None}
        if ages and (now >= self._due or ages != self._ages) and not (self._thread and self._thread.is_alive()):
            self._ages, self._due = ages, now + _PRUNE_EVERY
            self._thread = threading.Thread(target=self._prune, name="pruner", daemon=True)
            self._thread.start()

    def _prune(self) -> None:
        try:
            for bin, count in prune(self._floor)["deleted"].items():
                log.info("pruned %d from %s", count, bin, extra={"event": "pruned"})
        except (FobError, OSError) as error:
            log.error("Receipts could not be pruned: %s", error, extra={"event": "prune_failed"})

    def close(self) -> None:
        """Before the floor closes, since a deletion in progress still commits."""
        if self._thread:
            self._floor.drain()
            self._thread.join()


def empty_bins(
    floor: Floor,
    bins: Sequence[str],
    registry: bool,
    line: str | None = None,
    station: str | None = None,
    *,
    now: float | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """`now` is when the operator was shown what would go: what has arrived since stays."""
    if not set(bins) <= set(EVERYWHERE):
        raise DefinitionError(f"Only these bins can be emptied: {', '.join(EVERYWHERE)}.")
    codes, now = stations_named(floor, line, station), now or time.time()
    doomed = [place for place in scan(floor.project, codes, bins) if listing.arrived(place) <= now]
    result = _delete(floor, _Books(floor), doomed, dry_run)
    result["registries"] = []
    for code in codes if registry else ():
        folder = floor.project.station_dir(code)
        if present := [folder / name for name in _LEDGERS if disk.exists(folder / name)]:
            result["registries"].append(code)
        if present and not dry_run:
            for path in present:
                disk.remove(path)
            disk.sync_all({str(path.parent) for path in present})
            floor.driver(code).end_rest()
    return result


class _Books:
    """Where everything stands before a deletion."""

    def __init__(self, floor: Floor) -> None:
        outlines = handling.outlines(floor)
        self._floor = floor
        self._drained = {conveyor.source for outline in outlines for conveyor in outline.conveyors}
        self._order = listing.stations_of(floor.project, outlines, None)
        self._identities: dict[str, tuple[str, str]] = {}
        self._live: dict[str, Found] = {}
        self._receipts: dict[str, list[Found]] = {}
        self._loaded = False
        self._written: set[str] = set()

    def load(self) -> None:
        if not self._loaded:
            self._loaded = True
            for place in scan(self._floor.project, self._order, ("input", "failed", "done", "output")):
                if place.bin.name == "done":
                    self._receipts.setdefault(self.identity(place)[1], []).append(place)
                else:
                    self._live[self.identity(place)[1]] = place
            self._floor.lineage.refresh()

    def identity(self, place: Found) -> tuple[str, str]:
        if place.folder not in self._identities:
            own = pointer.identify(place.folder)
            self._identities[place.folder] = own["workpiece_id"], own["uid"]
        return self._identities[place.folder]

    def _settled(self, uid: str) -> bool:
        record = self._floor.lineage.get(uid) or {}
        return bool(record.get("fate") in lineage.CLOSED or record.get("children") or record.get("into"))

    def is_over(self, receipt: Found) -> bool:
        """Whether its workpiece has come to an end. One that has gone missing has not, so the audit still finds it."""
        self.load()
        uid = self.identity(receipt)[1]
        if live := self._live.get(uid):
            return live.bin.name == "output" and live.bin not in self._drained
        last = lineage.last_output(self._floor.lineage.get, uid, self._receipts.get(uid, [receipt]), self._order)
        return self._settled(uid) or last not in self._drained

    def has_rested_since(self, receipt: Found, then: float) -> bool:
        """One that has finished while the operator was being asked is not among those that were shown."""
        uid = self.identity(receipt)[1]
        places = [self._live[uid]] if uid in self._live else self._receipts.get(uid, [])
        record = self._floor.lineage.get(uid) or {}
        return record.get("ts", "") <= timestamp(then) and all(listing.arrived(each) <= then for each in places)

    def fate(self, place: Found) -> list[ledger.Line]:
        """What must be written down when this folder goes."""
        (id, uid), folder = self.identity(place), f"{self._floor.project.stations_dir}/{place.bin.station}"
        own = {"workpiece_id": id, "uid": uid}
        if self._settled(uid) or uid in self._written:
            return []
        if place.bin.name in LIVE:
            self._written.add(uid)
            return [lineage.fate(folder, None, own, "removed", bin=str(place.bin))]
        furthest = self._receipts.get(uid, [place])[-1].bin.station
        if place.bin.name == "done" and place.bin.station == furthest and self.is_over(place):
            # One that still lies in the last output is not removed. The audit needs only to know how far it came.
            key = f"{uid}@{place.bin}" if uid in self._live else uid
            return [lineage.fate(folder, None, own | {"uid": key}, "removed", bin=str(place.bin))]
        return []


def _delete(floor: Floor, books: _Books, places: list[Found], dry_run: bool) -> dict[str, Any]:
    if dry_run or not places:
        return {"deleted": Counter(str(place.bin) for place in places), "refused": []}
    books.load()
    # One that is still on its way needs what is kept: to be rolled back, and to repeat no action.
    ended = {books.identity(place)[1] for place in places if place.bin.name == "done" and books.is_over(place)}

    def entry_for(place: Found) -> Entry:
        if floor.stopping:
            raise FobError("The worker is stopping.")
        uid, spent = books.identity(place)[1], new_scratch(f"{floor.project.stations_dir}/{place.bin.station}")
        if place.bin.name != "done" and pointer.identify(place.folder)["uid"] != uid:
            raise FobError(f"{place} has only just arrived.")
        inputs = [(place.folder, uid, os.lstat(place.folder).st_ino)]
        return Entry("other", [(place.folder, spent, False)], (), inputs, books.fate(place), discard=[spent])

    # Live ones first, so that `removed` is their last word.
    result = handling.change_each(floor, sorted(places, key=lambda place: place.bin.name == "done"), entry_for)
    gone = set(result["changed"])
    receipts = [place for place in places if place.bin.name == "done" and str(place) in gone]
    ended |= {books.identity(place)[1] for place in places if place.bin.name in LIVE and str(place) in gone}
    for code in {receipt.bin.station for receipt in receipts}:
        _clear_kept(floor, code, ended)
    return {
        "deleted": Counter(address.rpartition("/")[0] for address in result["changed"]),
        "refused": result["refused"],
    }


def _clear_kept(floor: Floor, code: str, uids: set[str]) -> None:
    """What a station keeps beside a workpiece's receipts goes with the last of them."""
    folder = floor.project.station_dir(code) / names.KEPT
    if kept := visible(folder):
        uids = uids - {pointer.identify(place.folder)["uid"] for place in scan(floor.project, [code], ["done"])}
        for name in kept:
            if stem(name).removeprefix("superseded-").removeprefix("foreign-") in uids:
                with contextlib.suppress(FileNotFoundError):
                    disk.rename(folder / name, spent := new_scratch(str(folder.parent)))
                    disk.remove(spent)
