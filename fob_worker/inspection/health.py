"""How lines and stations are doing: what is on its way, what is stuck, and why."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fob_worker import control
from fob_worker.inspection import listing
from fob_worker.inspection.finding import Fates, Finder, records_with, scan
from lib_worker import inbox
from lib_worker.bins import census, disk, names
from lib_worker.bins.families import Families
from lib_worker.bins.progress import Progress
from lib_worker.layout import Bin, Outline
from lib_worker.project import Project
from lib_worker.reports import timestamp
from lib_worker.terminal import cut, duration, some

if TYPE_CHECKING:
    from lib_worker.running.floor import Floor

Json = dict[str, Any]
_NAMED = 5
CANNOT_RUN, RUN_FAILED = "cannot run", "last run failed"


class Problem(NamedTuple):
    station: str | None
    text: str
    stoppage: str | None = None
    """CANNOT_RUN or RUN_FAILED, which the bins do not show."""

    @property
    def why(self) -> str:
        return f"{self.stoppage}: {self.text}" if self.stoppage else self.text

    def __str__(self) -> str:
        return f"{self.station}: {self.why}" if self.station else self.why


def onward_bins(outlines: Sequence[Outline]) -> set[Bin]:
    """The bins from which a conveyor takes workpieces to another bin."""
    return {conveyor.source for outline in outlines for conveyor in outline.conveyors if conveyor.target}


def ask_worker(project: Project, profile: str | None) -> list[Problem]:
    return [Problem(*each) for each in control.ask(project, profile, "worker_problems")]


def stoppages(project: Project, profile: str | None) -> list[Problem]:
    """What a running worker says of stations that cannot run, or whose last run failed."""
    return [each for each in ask_worker(project, profile) if each.stoppage] if control.is_running(project) else []


def station_health(
    project: Project, outlines: Sequence[Outline], code: str, gathers: bool, stops: Sequence[Problem]
) -> Json:
    folder, onward = str(project.station_dir(code)), onward_bins(outlines)
    counts: Counter[str] = Counter()
    waits: Counter[str] = Counter()
    oldest: dict[str, tuple[float, str]] = {}
    strays, ready = [], []
    for name in "input", "failed", "output":
        for found in census.scan(project, Bin(code, name)):
            if not found.is_workpiece:
                strays.append(str(found))
                continue
            kind = (
                "stuck" if name == "failed" else "in_flight" if name == "input" or found.bin in onward else "finished"
            )
            counts[kind] += 1
            if kind != "finished" and (since := listing.arrived(found)):
                oldest[kind] = min(oldest.get(kind, (since, str(found))), (since, str(found)))
            if (wait := listing.wait_of(found)) and "signal" not in wait:
                waits[_why(wait["reason"], "approval" in wait["details"], wait["attempt"])] += 1
            elif name == "input":
                ready.append(found.name)
    problems = inbox.read_problems(f"{folder}/{names.STATION_STATE}")
    holds = [Progress(str(each)).waiting() for each in project.station_dir(code).glob(f"{names.PROGRESS}/*")]
    return {
        "station": code,
        **{kind: counts[kind] for kind in ("in_flight", "stuck", "finished")},
        "waiting": dict(waits.most_common()),
        "oldest": {
            kind: {"since": timestamp(at), "seconds": time.time() - at, "address": address}
            for kind, (at, address) in oldest.items()
        },
        "paused": disk.exists(f"{folder}/{names.STATION_STATE}/paused"),
        "stopped": next((each.why for each in stops if each.station == code), None),
        "holding_off": [
            f"until {timestamp(hold['until'])}: {hold['reason']}"
            for hold in holds
            if hold and (hold["until"] or 0) > time.time()
        ],
        "intake_problems": {path: why for files in problems.values() for path, why in files.items()},
        "held_families": _held_families(project, folder, ready) if gathers and ready else [],
        "strays": strays,
    }


def _why(reason: str, approval: bool, attempt: int) -> str:
    if approval:
        return "for approval"
    return "for another try" if attempt > 1 and reason.startswith("try ") else f"because {reason}"


def _held_families(project: Project, folder: str, ready: list[str]) -> list[Json]:
    finder, held = Finder(project), []
    with contextlib.closing(Fates(project)) as fates:
        incomplete = [family for family in Families(folder, fates).of(ready) if family.missing]
    failed = {found.name for found in scan(project, listing.stations_of(project, [], None), ["failed"])}
    stems = {name.partition("~")[0] for name in failed}
    for family in incomplete:
        suspects = [pair for pair in family.missing if pair[0].partition("~")[0] in stems]
        stuck = [str(place) for id, uid in suspects for place in finder.identified(id, uid).at("failed")]
        held.append({"parent": family.parent, "missing": len(family.missing), "failed": stuck})
    return sorted(held, key=lambda family: not family["failed"])


def line_health(
    project: Project, outlines: Sequence[Outline], line: str, gathering: Sequence[str], stops: Sequence[Problem]
) -> Json:
    """`gathering` are the codes of the stations that gather by parent, and `stops` the `stoppages`."""
    codes = listing.stations_of(project, outlines, line)
    stations = [station_health(project, outlines, code, code in gathering, stops) for code in codes]
    totals = {kind: sum(station[kind] for station in stations) for kind in ("in_flight", "stuck", "finished")}
    archived = records_with(project.stations_dir / names.LINEAGE, b'"archived"')
    totals["finished"] += sum(each.get("fate") == "archived" and each.get("station") in codes for each in archived)
    full = disk.is_nearly_full(project.temp)
    stopped = {each.stoppage for each in stops if each.station in codes}
    troubles = {
        "disk full": full,
        "paused": any(station["paused"] for station in stations),
        **{why: why in stopped for why in (CANNOT_RUN, RUN_FAILED)},
        "intake problem": any(station["intake_problems"] for station in stations),
        "failures": totals["stuck"],
    }
    return {
        "line": line,
        **totals,
        "waiting": sum(sum(station["waiting"].values()) for station in stations),
        "health": ", ".join(trouble for trouble, present in troubles.items() if present) or "ok",
        "notes": [*["The disk is full. Work resumes when there is room."] * full]
        + [note for station in stations for note in notes(station)],
        "stations": stations,
    }


def notes(station: Json) -> list[str]:
    """A station's health as sentences."""
    code, found = station["station"], []
    if station["paused"]:
        found.append(f"paused. `fob-worker stations resume {code}` lets it run")
    if station["stopped"]:
        found.append(station["stopped"].removesuffix("."))
    found += [f"holds off {hold}" for hold in station["holding_off"]]
    if waits := station["waiting"]:
        found.append(f"waiting: {some([f'{count} {why}' for why, count in waits.items()])}")
    for kind, what in ("in_flight", "in flight"), ("stuck", "failure"):
        if oldest := station["oldest"].get(kind):
            found.append(f"the oldest {what} is {oldest['address']}, there for {duration(max(oldest['seconds'], 0))}")
    for family in station["held_families"][:_NAMED]:
        why = f"is held back by {some(family['failed'])}" if family["failed"] else f"lacks {family['missing']} more"
        found.append(f"the family of {family['parent']} {why}")
    if more := len(station["held_families"][_NAMED:]):
        found.append(f"{more} more families are incomplete")
    if problems := station["intake_problems"]:
        found.append(f"intake problem: {some([f'{path}: {why}' for path, why in problems.items()])}")
    if station["strays"]:
        found.append(f"not a workpiece, and left alone: {some(station['strays'])}")
    return [f"{code}: {text}." for text in found]


def worker_problems(floor: "Floor") -> list[Problem]:
    """What only a running worker knows."""
    found = [Problem(None, f"Work is paused: {floor.committer.problem}.")] if floor.committer.problem else []
    crew = floor.crew  # a reload replaces it
    for code, plan in crew.plans.items():
        driver = floor.driver(code)
        if not crew.definitions.stations[code].is_enabled:
            continue
        if plan.problem:
            found.append(Problem(code, plan.problem, CANNOT_RUN))
        elif driver.last_error and not driver.out_of_room:
            found.append(Problem(code, cut(driver.last_error, 400), RUN_FAILED))
        if driver.out_of_room:
            found.append(Problem(code, "the disk is full. Work resumes when there is room."))
        if driver.input.hold_until > time.time():
            found.append(Problem(code, f"holds off until {timestamp(driver.input.hold_until)}: {driver.hold_reason}."))
    if problem := getattr(floor.reporter, "problem", None):
        found.append(Problem(None, f"The orchestrator is not hearing from the worker: {problem}"))
    return found
