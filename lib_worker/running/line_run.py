"""Running a line, or one station, by hand: until nothing more can move."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from lib_worker import overrides
from lib_worker.definitions import Station
from lib_worker.errors import DefinitionError
from lib_worker.layout import feeders
from lib_worker.reports import timestamp
from lib_worker.running.floor import Floor, Following
from lib_worker.running.plan import Plan
from lib_worker.running.run import Run
from lib_worker.running.station_run import SITS_OUT
from lib_worker.terminal import duration


class Result(TypedDict):
    runs: list[dict[str, Any]]
    notes: list[str]
    """What was left, and why."""


def run_line(floor: Floor, line: str, given: Mapping[str, Any], sit_out: float = SITS_OUT) -> Result:
    """Each line head runs once, and the other stations whenever they have work."""
    on_line = floor.crew.definitions.on_line(line)
    stations = [station for station in on_line if station.is_enabled]
    if not stations:
        raise DefinitionError(f"Line {line} has no enabled station. Set is_enabled in a station's file.")
    with _following(floor, stations, given, f"line {line}") as (following, plans):
        before = feeders(station.outline() for station in stations)
        once = [station.short_code for station in stations]
        heads = [code for code in once if not before[code] and not plans[code].conveyors]
        gathers_all = {s.short_code for s in stations if "gather" in plans[s.short_code].kinds and not s.gather}
        following.fed.update(code for code in once if plans[code].conveyors or plans[code].takes_input)
        following.fed.difference_update(heads, gathers_all)
        for code in heads:
            _request(floor, following, code)
        for code in once:
            floor.driver(code).end_rest()
        _settle(floor, once, sit_out)
        # Now that all before them is still: those that take everything at once, and those that no work has started.
        for code in once:
            if code not in heads and (code in gathers_all or all(run.station != code for run in following.runs)):
                _request(floor, following, code)
                _settle(floor, once, sit_out)
        result = _result(floor, following)
    skipped = [station.short_code for station in on_line if not station.is_enabled]
    result["notes"] += [f"{code} is disabled, and did not run. Set is_enabled in its file." for code in skipped]
    return result


def run_station(floor: Floor, code: str, given: Mapping[str, Any], sit_out: float = SITS_OUT) -> Result:
    station = floor.crew.definitions.station(code)
    if not station.is_enabled:
        raise DefinitionError(f"{floor.crew.definitions.source(code)}: is_enabled is false. Set it to run {code}.")
    with _following(floor, [station], given, f"station {code}") as (following, _):
        _request(floor, following, code)
        _settle(floor, [code], sit_out)
        return _result(floor, following)


@contextlib.contextmanager
def _following(
    floor: Floor, stations: list[Station], given: Mapping[str, Any], what: str
) -> Iterator[tuple[Following, dict[str, Plan]]]:
    """Refuses, before anything moves, if any of the stations cannot run."""
    with floor.borrowed_crew() as crew:
        surveyed = crew.survey(given).plans if given else crew.plans
    plans = {station.short_code: surveyed[station.short_code] for station in stations}
    for problem in (*crew.clashes, *(plan.problem for plan in plans.values())):
        if problem:
            raise DefinitionError(problem)
    overrides.refuse_untaken(given, {key for plan in plans.values() for key in plan.override_keys}, what)
    following = Following(
        {code: {key: given[key] for key in given if key in plan.override_keys} for code, plan in plans.items()}
    )
    floor.followings = [*floor.followings, following]
    try:
        yield following, plans
    finally:
        floor.followings = [other for other in floor.followings if other is not following]
        for run in floor.runs():
            if run.overrides is following.overrides.get(run.station) and not run.started_at:
                floor.cancel(run, "The station was paused or holding off.")


def _request(floor: Floor, following: Following, code: str) -> None:
    if not floor.driver(code).paused:
        floor.request(Run(code, "manual", following.overrides[code]))


def _settle(floor: Floor, codes: list[str], sit_out: float) -> None:
    """Until all these stations are idle, and no wait among them ends within `sit_out` seconds."""
    drivers = [floor.driver(code) for code in codes]
    with floor.changed:
        while True:
            floor.changed.wait_for(lambda: not any(driver.awake for driver in drivers))
            now = time.time()
            wake = min(driver.next_wake(now) for driver in drivers)
            if floor.stopping or wake > now + sit_out:
                return
            floor.changed.wait(max(wake - now, 0.01))
            for driver in drivers:
                driver.poke()


def _result(floor: Floor, following: Following) -> Result:
    notes, now = [], time.time()
    for code in following.overrides:
        driver = floor.driver(code)
        if driver.paused:
            notes.append(f"{code} is paused. `fob-worker stations resume {code}` lets it run.")
        elif (plan := floor.crew.plans.get(code)) and plan.problem and not following.overrides[code]:
            notes.append(f"{code} can no longer run: {plan.problem}")
        elif driver.input.hold_until > now:
            notes.append(f"{code} holds off until {timestamp(driver.input.hold_until)}: {driver.hold_reason}.")
        elif count := driver.input.waiting_count:
            wake = driver.input.next_wake()
            when = "for a signal or an approval"
            if wake < math.inf:
                when = f"the first for another {duration(max(wake - now, 0))}"
            notes.append(f"{code}: {count} waiting, {when}.")
    return Result(runs=[run.summary() for run in following.runs], notes=notes)
