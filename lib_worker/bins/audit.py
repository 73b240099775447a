"""Checking that each workpiece taken in is at one live position, or is accounted for."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from lib_worker.bins import census, disk, ledger, lineage, names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.listing import visible
from lib_worker.bins.passage import read_error
from lib_worker.layout import Bin, Outline, line_order
from lib_worker.project import Project


class Finding(NamedTuple):
    problem: str
    """`missing`, `doubled` or `torn`."""
    workpiece_id: str
    detail: str


class Audit(NamedTuple):
    taken_in: int
    accounted: dict[str, int]
    """How many are live, split, gathered and so on, with those that came of them."""
    findings: list[Finding]


def audit(project: Project, outlines: Collection[Outline], line: str) -> Audit:
    """`outlines` are all the project's stations, since a workpiece may go on to another line."""
    result = _Auditor(project, outlines, line).audit()
    # A running worker moves folders while we look. What is really wrong is still wrong the next time.
    for _ in range(3):
        if result.findings:
            again = _Auditor(project, outlines, line).audit()
            before = {finding[:2] for finding in result.findings}
            result = again._replace(findings=[finding for finding in again.findings if finding[:2] in before])
    return result


class _Auditor:
    def __init__(self, project: Project, outlines: Collection[Outline], line: str) -> None:
        self._project = project
        self._own = [outline.code for outline in outlines if outline.line == line]
        self._drained = {conveyor.source for outline in outlines for conveyor in outline.conveyors}
        order = line_order(outlines)
        self._stations = order + sorted(set(visible(project.stations_dir)) - set(order))
        self._live: dict[str, list[Found]] = {}
        self._receipts: dict[str, list[Found]] = {}
        self._seen: set[str] = set()
        self._accounted: Counter[str] = Counter()
        self._findings: list[Finding] = []

    def audit(self) -> Audit:
        # The registry, then the bins downstream, then the fates: in the order that a workpiece reaches them.
        taken = [(station, record) for station in self._own for record in self._registry(station)]
        for station in self._stations:
            self._look_at(station)
        path = self._project.stations_dir / names.LINEAGE
        self._fates = {record["key"]: record for record in ledger.records(path) if record}
        for station, record in taken:
            self._follow(record["workpiece_id"], record["uid"], Bin(station, "output"))
        for uid, places in self._live.items():  # made by hand, or by the JavaScript tools
            if uid not in self._seen and places[0].bin.station in self._own:
                self._follow(pointer.id_from_name(places[0].name), uid, places[0].bin)
        return Audit(len({record["uid"] for _, record in taken}), dict(self._accounted), self._findings)

    def _registry(self, station: str) -> Iterator[ledger.Record]:
        for record in ledger.records(self._project.station_dir(station) / names.REGISTRY):
            if record and "uid" in record:
                yield record

    def _look_at(self, station: str) -> None:
        for name in "input", "failed", "done", "output":
            for found in census.scan(self._project, Bin(station, name)):
                if found.is_workpiece:
                    uid = pointer.identify(found.folder)["uid"]
                    (self._receipts if name == "done" else self._live).setdefault(uid, []).append(found)
                elif station in self._own and disk.exists(f"{found.folder}/{names.LOG}"):
                    self._findings.append(Finding("torn", found.name, f"{found} has no {names.POINTER}"))

    def _follow(self, id: str, uid: str, born_in: Bin) -> None:
        if uid in self._seen:
            return
        self._seen.add(uid)
        places, record = self._live.get(uid, []), self._fates.get(uid, {})
        fate, successors = record.get("fate"), record.get("children") or record.get("into")
        if len(places) > 1:
            self._findings.append(Finding("doubled", id, f"it is in {' and '.join(map(str, places))}"))
        elif places and successors:
            self._findings.append(
                Finding("doubled", id, f"it was {fate} at {record['station']}, yet is in {places[0]}")
            )
        for place in places:
            if harm := _torn(place):
                self._findings.append(Finding("torn", id, f"{place}: {harm}"))
        for successor in successors or ():
            self._follow(successor[0], successor[1], Bin(record["station"], "output", record.get("route", "")))
        if places:
            self._accounted["live"] += 1
        elif successors or fate in lineage.CLOSED:
            self._accounted[str(fate)] += 1
        else:
            last = lineage.last_output(self._fates.get, uid, self._receipts.get(uid, ()), self._stations) or born_in
            if last in self._drained:
                self._findings.append(Finding("missing", id, f"it reached {last}, and is in no bin now"))
            else:
                self._accounted["collected"] += 1


def _torn(place: Found) -> str | None:
    try:
        pointer.read_pointer(place.folder)
    except pointer.Damaged:
        return f"{names.POINTER} cannot be read"
    try:
        log = disk.read(f"{place.folder}/{names.LOG}")
        json.loads(b"[%b]" % b",".join(log.splitlines()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        return f"{names.LOG} has a torn line"
    if not log:
        return f"{names.LOG} is empty"
    if place.bin.name == "failed" and b'"station_failed"' in log.splitlines()[-1] and not read_error(place.folder):
        return f"{names.ERROR_JSON} cannot be read"
    return None
