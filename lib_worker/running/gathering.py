"""Choosing who is gathered together, and seeing each gathering through."""

import json
import time
from typing import TYPE_CHECKING

from lib_worker import jsonio
from lib_worker.bins import disk, names, pointer
from lib_worker.bins.passage import Passage
from lib_worker.errors import FobError
from lib_worker.running.gather_try import Gathering
from lib_worker.running.run_try import run_progress

if TYPE_CHECKING:
    from lib_worker.running.station_run import StationRun

PINNED = "members.json"


def gather_all(run: "StationRun", place: int) -> None:
    """Gather all of `input`, or each family that is ready. One that fails does not hold up the others."""
    driver, errors = run.driver, []
    driver.input.refresh(force=True)
    ready = driver.input.ready(time.time())
    for gathering in _pinned(run, set(ready)):
        errors += _gather(run, place, gathering)
        taken = set(gathering.members)
        ready = [name for name in ready if name not in taken]
    if rule := run.station.gather:
        gatherings = [
            Gathering(family.members, family.parent, tuple(id for id, _ in family.missing), family.parents_family)
            for family in driver.families.of(ready)
            if family.ready(rule.timeout_seconds, time.time())
        ]
    else:
        members = [name for name in ready if pointer.is_workpiece(f"{driver.folder}/input/{name}")]
        gatherings = [Gathering(members)] if members else []
    for gathering in gatherings:
        if run.halted():
            run.left_over = True
            break
        errors += _gather(run, place, gathering)
    run.outputs[run.station.steps[place].slug] = {"done_count": run.run.done_count}
    if errors:
        run.must_rest = True
        raise errors[0]


def _pinned(run: "StationRun", ready: set[str]) -> list[Gathering]:
    """Gatherings that a crash or a Wait cut short. They resume with the same members, and so with the same key."""
    found = []
    for folder in sorted(run.floor.project.station_dir(run.run.station).glob(f"{names.PROGRESS}/gather-*")):
        pin = json.loads((folder / PINNED).read_bytes()) if (folder / PINNED).exists() else None
        members = pin["gathering"][0] if pin else []
        if pin and ready.issuperset(members) and _uids(run, members) == pin["uids"]:
            found.append(Gathering(*pin["gathering"]))
        else:
            disk.remove(folder)
    return found


def _uids(run: "StationRun", members: list[str]) -> list[str]:
    return [pointer.identify(f"{run.driver.folder}/input/{name}")["uid"] for name in members]


def _gather(run: "StationRun", place: int, gathering: Gathering) -> list[FobError]:
    driver, members = run.driver, gathering.members
    reserved = driver.input.reserve(members)
    progress = run_progress(driver.folder, gathering.progress_name())
    try:
        if len(reserved) < len(members):
            return []  # an operator has one of them in hand
        disk.make_folder(progress.folder)
        pin = {"gathering": gathering, "uids": _uids(run, members)}
        disk.write_durably(f"{progress.folder}/{PINNED}", jsonio.encode(pin))
        ending = run.shift.see_through(run.assignment(), ("gather", place, gathering), lambda: False)
        if ending.how != "ok":
            run.await_commits()  # a runner can die after handing in the very copies that would be put back
            for name in members:
                Passage(driver.folder, name, run.run.id).put_back()
        try:
            run.value_of(ending, place)
        except FobError as error:
            if ending.how == "error" and not progress.has_checkpoint():
                disk.remove(progress.folder)
            return [error]
        return []
    finally:
        driver.input.release(reserved)
