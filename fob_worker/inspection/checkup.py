"""`fob-worker doctor`: what would keep work from flowing."""

import contextlib
import functools
import logging
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from fob_orc import profiles
from fob_orc.store.glance import archived_codes
from fob_worker import control
from fob_worker.daemon import describe
from fob_worker.inspection.finding import LIVE, stations_on_disk
from fob_worker.inspection.health import CANNOT_RUN, ask_worker
from fob_worker.link import known_definitions
from fob_worker.runners import Forking
from lib_worker import inbox, templates
from lib_worker.bins import census, disk, names
from lib_worker.definitions import Definitions, WorkerSettings
from lib_worker.errors import DefinitionError, FobError, did_you_mean
from lib_worker.layout import Bin, feeders
from lib_worker.masking import secrets_of
from lib_worker.project import Project
from lib_worker.running.crew import Crew
from lib_worker.running.driver import PAUSED
from lib_worker.terminal import some

DEFINITIONS = "definitions"
_LITTLE_ROOM = 1 << 30
Remark = tuple[str, str]
"""A level and a text."""


class Finding(NamedTuple):
    level: str
    """`ok`, `warning` or `error`."""
    check: str
    text: str


def check_up(project: Project, profile: str | None) -> list[Finding]:
    findings = _check("orchestrator", _orchestrator(project, profile)) + _check("disk", _disk(project))
    try:
        with contextlib.closing(Forking(project)) as forking:
            definitions = known_definitions(project, profile)
            secrets = secrets_of(definitions.stations.values(), forking.environment)
            crew = Crew(definitions, WorkerSettings.load(project), forking, secrets)
    except FobError as error:
        level = "error" if isinstance(error, DefinitionError) or findings[0].level == "ok" else "warning"
        return [Finding(level, DEFINITIONS, f"{error} Triggers, inboxes and bins were not checked."), *findings]
    return [
        *_check(DEFINITIONS, _code(crew), f"{len(definitions.stations)} stations fit the step code"),
        *_check("triggers", _triggers(project, crew), "each enabled station that can run has one"),
        *_check("inboxes", _inboxes(project, crew), "each can be taken from"),
        *_check("bins", _bins(project, crew), "nothing is left where no station takes it"),
        *findings,
        *_check("worker", _worker(project, profile, crew)),
    ]


def _check(name: str, remarks: Iterable[Remark], all_well: str = "") -> list[Finding]:
    """A check that breaks is a finding, and the others go on."""
    findings = []
    try:
        for level, text in remarks:
            findings.append(Finding(level, name, text))
    except (FobError, OSError) as error:
        findings.append(Finding("error", name, str(error)))
    return findings or [Finding("ok", name, all_well)]


def _code(crew: Crew) -> Iterator[Remark]:
    yield from (("error", problem) for problem in (*crew.broken, *crew.clashes))
    for code, plan in crew.plans.items():
        if plan.problem and not crew.definitions.stations[code].is_enabled:
            yield "warning", f"{code} is disabled. Before you enable it: {plan.problem}"
        elif plan.problem:
            yield "error", plan.problem
        else:
            yield from _templates(crew.definitions, code)
    if not crew.plans:
        yield "warning", "There is no station. Add a file to .orchestrator/stations, or push one to this location."


def _templates(definitions: Definitions, code: str) -> Iterator[Remark]:
    """Only a warning: a workpiece may carry the output of a step that no station has any more."""
    slugs = {"env", *(step.slug for station in definitions.stations.values() for step in station.steps)}
    configs = [step.config for step in definitions.stations[code].steps]
    for reference in dict.fromkeys(templates.references(configs)):
        if not any(f"{reference}.".startswith(f"{slug}.") for slug in slugs):
            hint = (
                did_you_mean(reference.partition(".")[0], slugs) or f" For a variable, write {{{{env.{reference}}}}}."
            )
            yield "warning", f"{definitions.source(code)}: {{{{{reference}}}}} names no step of any station.{hint}"


def _triggers(project: Project, crew: Crew) -> Iterator[Remark]:
    for code, station in crew.definitions.stations.items():
        paused = disk.exists(project.station_dir(code) / PAUSED)
        for level, _, text in describe(station, crew.plans[code], paused, datetime.now(UTC)):
            if level == logging.WARNING:
                yield "warning", f"{code}: {text}"


def _inboxes(project: Project, crew: Crew) -> Iterator[Remark]:
    @functools.cache
    def listed(each: inbox.Inbox) -> tuple[set[str], dict[str, str]]:
        unreadable: dict[str, str] = {}
        return set(each.files(unreadable)), unreadable

    wanted = {path for plan in crew.plans.values() for each in plan.inboxes for path in listed(each)[0]}
    for code, plan in crew.plans.items():
        for each in plan.inboxes if crew.definitions.stations[code].is_enabled else ():
            files, problems = listed(each)[0], dict(listed(each)[1])
            if each.folder in problems and not os.path.exists(each.folder):
                problems[each.folder] += ". Make the folder, or correct source_dir"
            if not (problems or each.keep_source or os.access(each.folder, os.W_OK)):
                problems[each.folder] = "its files cannot be removed. Allow writing there, or set keep_source"
            yield from (("error", f"{code}: {path}: {why}.") for path, why in problems.items())
            noted = inbox.read_problems(project.station_dir(code) / names.STATION_STATE).get(each.folder, {})
            if stuck := [f"{path}: {why}" for path, why in noted.items() if path in files]:
                yield "warning", f"{code}: {some(stuck)}."
            # A folder that is only read may well hold other things.
            if not (each.keep_source and files) and (left := listed(each._replace(pattern="*"))[0] - wanted):
                named = some(sorted(os.path.relpath(path, each.folder) for path in left))
                yield (
                    "warning",
                    f"{code}: left in {each.folder}, for not matching the pattern {each.pattern!r}: {named}.",
                )


def _bins(project: Project, crew: Crew) -> Iterator[Remark]:
    stations, plans = crew.definitions.stations, crew.plans
    working = [code for code, station in stations.items() if station.is_enabled]
    conveyors = [each for code in working for each in (plans[code].conveyors or stations[code].outline().conveyors)]
    drained = {each.source for each in conveyors}
    drained |= {Bin(code, "input") for code in working if plans[code].takes_input or plans[code].problem}
    yield from _miswired(crew, working)
    inner = _followed(crew.definitions)
    fed = {each.target for each in conveyors if each.target and each.target.name == "input"}
    # A station that routes may never use its plain output.
    fed |= {Bin(code, "output") for code in inner if not any(bin[:2] == (code, "output") for bin in drained)}
    held: Counter[Bin] = Counter()
    for code in stations_on_disk(project):
        found = [each for name in LIVE for each in census.scan(project, Bin(code, name))]
        held.update(each.bin for each in found if each.is_workpiece)
        if strays := [each for each in found if not each.is_workpiece]:
            yield "warning", f"not a workpiece, and left alone: {some(strays)}."
    for bin in sorted((fed | held.keys()) - drained):
        if bin.station not in stations:
            yield "warning", f"{bin} holds {held[bin]}, and there is no station {bin.station}."
        elif bin.name == "input" or (bin.name == "output" and bin.station in inner):
            yield (
                "warning",
                f"Nothing drains {bin}, which holds {held[bin]}. Add a step or a conveyor that takes from it.",
            )


def _miswired(crew: Crew, working: list[str]) -> Iterator[Remark]:
    """What is left when a station's file is copied, and a bin in it is not changed."""
    targets = {each.target for code in working for each in crew.plans[code].conveyors}
    takers: defaultdict[Bin, dict[str, None]] = defaultdict(dict)
    for code in working:
        plan = crew.plans[code]
        for each in plan.conveyors:
            takers[each.source][code] = None
        others = [each.target for each in plan.conveyors if each.target and each.target.station != code]
        if plan.takes_input and others and Bin(code, "input") not in targets:
            yield "warning", f"{code} moves work to {some(others)}, and nothing to its own input. Check target_bin."
    for source, codes in takers.items():
        if len(codes) > 1:
            yield "warning", f"{some([*codes])} take from {source}: each gets only a part of it. Check source_bin."


def _followed(definitions: Definitions) -> set[str]:
    """The stations that another comes after. The output of the rest is for people to collect."""
    return set().union(*feeders(station.outline() for station in definitions.stations.values()).values())


def _disk(project: Project) -> Iterator[Remark]:
    folder = project.temp if project.temp.exists() else project.root
    free = shutil.disk_usage(folder).free
    if not os.access(folder, os.W_OK):
        yield "error", f"{folder} cannot be written to."
    elif disk.is_nearly_full(folder):
        yield "error", "The disk is full. Make room, for example with `fob-worker prune`."
    else:
        yield "warning" if free < _LITTLE_ROOM else "ok", f"{free / (1 << 30):.1f} GB free"


def _orchestrator(project: Project, profile: str | None) -> Iterator[Remark]:
    environment = project.environment()
    if not (remote := profiles.chosen(environment, profile)):
        archived_codes(project.database)
        yield "ok", f"embedded, in {project.database.relative_to(project.root)}"
        return
    from fob_orc.client import Client
    from fob_worker.link.cache import as_definitions
    from fob_worker.link.remote import HOW_TO_PUSH, unpushed

    location = project.location()
    with Client(remote) as client:
        pushed = as_definitions(client.worker(location).definitions())
    count = len(pushed.stations)
    yield "ok" if count else "warning", f"{remote!r} answers, with {count} stations for the location {location}"
    if stations := unpushed(project, pushed, location):
        yield "warning", f"Station files differ from what was pushed, which rules: {stations}. {HOW_TO_PUSH}."


def _worker(project: Project, profile: str | None, crew: Crew) -> Iterator[Remark]:
    if control.is_running(project):
        yield "ok", "running"
        yield from (("warning", str(each)) for each in ask_worker(project, profile) if each.stoppage != CANNOT_RUN)
    else:
        triggered = any(each.watch_enabled or each.schedule_cron for each in crew.definitions.stations.values())
        yield (
            ("warning", "Not running, so watches and schedules wait. Run `fob-worker start`.")
            if triggered
            else ("ok", "not running")
        )
