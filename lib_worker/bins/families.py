"""Which siblings in a gathering station's `input` belong together, and who is still on the way."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from lib_worker.bins import lineage, pointer
from lib_worker.bins.ledger import Ledger


class Family(NamedTuple):
    parent: str | None
    members: list[str]
    """Folder names."""
    missing: list[tuple[str, str]]
    """The id and uid of each sibling that holds it back."""
    since: float
    """When its first member arrived."""
    parents_family: dict[str, Any]

    def ready(self, timeout_seconds: float | None, now: float) -> bool:
        return not self.missing or (timeout_seconds is not None and now >= self.since + timeout_seconds)


class _Arrival(NamedTuple):
    inode: int
    uid: str
    parent: str | None
    parent_uid: str | None
    siblings: int
    since: float


class Families:
    def __init__(self, station_folder: str, fates: Ledger) -> None:
        self._input = f"{station_folder}/input"
        self._station = os.path.basename(station_folder)
        self._fates = fates
        self._arrivals: dict[str, _Arrival] = {}

    def of(self, names: Iterable[str]) -> list[Family]:
        self._fates.refresh()
        self._arrivals = {name: arrival for name in names if (arrival := self._arrival(name))}
        groups: dict[str, list[str]] = {}
        for name, arrival in self._arrivals.items():
            groups.setdefault(arrival.parent_uid or arrival.uid, []).append(name)
        return [self._family(members) for members in groups.values()]

    def _arrival(self, name: str) -> _Arrival | None:
        folder = f"{self._input}/{name}"
        try:
            status = os.lstat(folder)
        except OSError:
            return None
        known = self._arrivals.get(name)
        if known and (known.inode, known.since) == (status.st_ino, status.st_ctime):
            return known
        if not pointer.is_workpiece(folder):
            return None
        own = pointer.identify(folder)
        parent_uid, siblings = own.get("parent_uid"), own.get("siblings")
        if not (isinstance(parent_uid, str) and isinstance(siblings, int)):
            return _Arrival(status.st_ino, own["uid"], None, None, 1, status.st_ctime)
        return _Arrival(status.st_ino, own["uid"], own.get("parent"), parent_uid, siblings, status.st_ctime)

    def _family(self, members: list[str]) -> Family:
        first = self._arrivals[members[0]]
        here = {self._arrivals[name].uid for name in members}
        since = min(self._arrivals[name].since for name in members)
        split = self._fates.get(first.parent_uid) if first.parent_uid else None
        if not split or "children" not in split:  # made by hand, or the ledger was emptied: only the count is known
            unknown = [("?", "")] * (first.siblings - len(here))
            return Family(first.parent, members, unknown, since, {})
        missing = list(self._outstanding(split["children"], here))
        return Family(first.parent, members, missing, since, split["family"])

    def _outstanding(self, pairs: Iterable[tuple[str, str]], here: set[str]) -> Iterator[tuple[str, str]]:
        """Those still to come, looking through splits and gatherings that happened on the way."""
        for id, uid in pairs:
            if uid in here:
                continue
            record = self._fates.get(uid) or {}
            fate = record.get("fate")
            if fate in lineage.CLOSED or (fate == "gathered" and record["station"] == self._station):
                continue
            if fate not in (None, "restarted") and self._fates.get(f"{uid}@{self._station}"):
                continue
            successors = record.get("children") or record.get("into")
            if not successors or any(self._outstanding(successors, here)):
                yield id, uid
