"""Finding a workpiece by what a person types: its id, its uid, its folder's name, or `STATION/bin/name`."""

import bisect
import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from lib_worker import jsonio
from lib_worker.bins import census, disk, names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.ledger import Ledger
from lib_worker.bins.listing import visible
from lib_worker.bins.recovery import check_bins_format
from lib_worker.errors import FobError, did_you_mean
from lib_worker.layout import DISMISSED, Bin, natural
from lib_worker.project import Project
from lib_worker.terminal import some

LIVE = ("input", "failed", "output")
EVERYWHERE = ("input", "failed", "done", "output", DISMISSED)
_CLASHES = re.compile(r"(~\d+)+$")
_UID = re.compile(r"[0-9a-f]{24}")
_NEIGHBOURS = 100


class NotFound(FobError):
    pass


class Ambiguous(FobError):
    pass


class Located(NamedTuple):
    id: str
    uid: str
    places: list[Found]
    """Its live folder, its receipts and so on. None is left of one that was archived, collected or removed."""

    def at(self, *bins: str) -> list[Found]:
        return [place for place in self.places if place.bin.name in bins]


class Fates(Ledger):
    """The lineage ledger, for a reader: only the worker may write its index."""

    def __init__(self, project: Project) -> None:
        super().__init__(f"{project.stations_dir}/{names.LINEAGE}")
        self.refresh()

    def _store_recent(self) -> None:
        pass


def stations_on_disk(project: Project) -> list[str]:
    check_bins_format(project)
    return sorted(visible(project.stations_dir), key=natural)


def scan(project: Project, stations: Iterable[str], bins: Collection[str]) -> Iterator[Found]:
    """The workpieces in these bins."""
    for station in stations:
        for name in bins:
            yield from (found for found in census.scan(project, Bin(station, name)) if found.is_workpiece)


def stem(name: str) -> str:
    return _CLASHES.sub("", name) if "~" in name else name


class Finder:
    """One look at the bins, for any number of look-ups."""

    def __init__(self, project: Project) -> None:
        self.project = project

    @cached_property
    def _by_stem(self) -> dict[str, list[Found]]:
        found: dict[str, list[Found]] = {}
        for place in scan(self.project, stations_on_disk(self.project), EVERYWHERE):
            found.setdefault(stem(place.name), []).append(place)
        return found

    def alike(self, key: str) -> list[Found]:
        """The folders whose name has this stem."""
        return self._by_stem.get(key, [])

    def identified(self, id: str, uid: str, name: str = "") -> Located:
        """`name` is that of one of its folders, which someone may have changed."""
        alike = [place for key in {stem(id), stem(name)} for place in self.alike(key)]
        return Located(id, uid, [place for place in alike if pointer.identify(place.folder)["uid"] == uid])

    def around(self, place: Found) -> Located:
        own = pointer.identify(place.folder)
        return self.identified(own["workpiece_id"], own["uid"], place.name)

    def find(self, text: str) -> Located:
        """The one workpiece that `text` names, wherever it is or was."""
        if places := self._named(text):
            known = {pointer.identify(place.folder)["uid"]: place for place in places}
            if len(known) > 1:
                raise _ambiguous(text, [f"{place} (uid {uid})" for uid, place in known.items()])
            return self.around(places[0])
        remembered = _remembered(self.project, text)
        if len(remembered) > 1:
            raise _ambiguous(text, [f"uid {uid}" for uid in remembered])
        if not remembered:
            raise NotFound(f"No workpiece {text!r}.{self._nearest(text) or ' `fob-worker workpieces list` has them.'}")
        ((uid, id),) = remembered.items()
        return self.identified(id, uid)

    def find_in(self, text: str, bins: Collection[str]) -> Found:
        """The one folder in such a bin that `text` names."""
        places = [place for place in self._named(text) if place.bin.name in bins]
        if len(places) > 1:
            raise _ambiguous(text, list(map(str, places)))
        if not places:
            located = self.find(text)
            where = located.at(*LIVE, DISMISSED)
            now = f"it is in {where[0].bin}" if where else "it has left the bins"
            raise NotFound(f"{located.id} is not in {' or '.join(bins)}: {now}.")
        return places[0]

    def _named(self, text: str) -> list[Found]:
        if "/" in text:
            return self._addressed(text)
        alike = self.alike(stem(text))
        if named := [p for p in alike if text in (p.name, pointer.identify(p.folder)["workpiece_id"])]:
            return named
        # A uid, or the id of a folder that was named by hand: only the pointers can tell.
        bins = EVERYWHERE if _UID.fullmatch(text) else LIVE
        needle = jsonio.encode(text)
        places = [place for group in self._by_stem.values() for place in group if place.bin.name in bins]
        return [place for place in places if _is_called(place, text, needle)]

    def _addressed(self, text: str) -> list[Found]:
        address, _, name = text.rstrip("/").rpartition("temp/stations/")[2].rpartition("/")
        with contextlib.suppress(FobError):
            bin = Bin.parse(address)
            folder = f"{self.project.bin_dir(bin)}/{name}"
            if bin.name in EVERYWHERE and not name.startswith(".") and pointer.is_workpiece(folder):
                return [Found(bin, name, folder, True)]
        return []

    def _nearest(self, text: str) -> str:
        """Comparing with 100,000 ids would take seconds. A slip leaves either the start or the end as it was."""
        text, near = text.rpartition("/")[2], set[str]()
        for step in 1, -1:
            ordered = sorted((key[::step].casefold(), key) for key in self._by_stem)
            at = bisect.bisect(ordered, (text[::step].casefold(),))
            near.update(key for _, key in ordered[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS])
        return did_you_mean(text, near)


def _is_called(place: Found, text: str, needle: bytes) -> bool:
    with contextlib.suppress(OSError):
        data = disk.read(f"{place.folder}/{names.POINTER}")
        if needle not in data and b'"uid"' in data:
            return False
    own = pointer.identify(place.folder)
    return text in (own["workpiece_id"], own["uid"])


def _ambiguous(text: str, choices: list[str]) -> Ambiguous:
    return Ambiguous(f"{text!r} is ambiguous. Name one of: {some(choices)}.")


def records_with(path: disk.StrPath, needle: bytes) -> Iterator[dict[str, Any]]:
    """The lines of a ledger that hold these bytes."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as file:
        for line in file:
            if needle in line:
                with contextlib.suppress(ValueError):
                    if isinstance(record := json.loads(line), dict):
                        yield record


def _remembered(project: Project, text: str) -> dict[str, str]:
    """The id of each uid that the ledgers know by this id or uid."""
    needle = jsonio.encode(text)
    pairs: list[Any] = []
    for record in records_with(project.stations_dir / names.LINEAGE, needle):
        pairs += [(record.get("workpiece_id"), record.get("key")), *record.get("children", ()), *record.get("into", ())]
    for station in stations_on_disk(project):
        registry = records_with(project.station_dir(station) / names.REGISTRY, needle)
        pairs += [(record.get("workpiece_id"), record.get("uid")) for record in registry]
    return {uid: id for id, uid in pairs if id and uid and "@" not in uid and text in (id, uid)}
