"""Choosing who is gathered together, and seeing each gathering through.

A gathering is pinned before its step is called. One that is cut short keeps its members, and so its idempotency key.
"""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING

from lib_worker import jsonio
from lib_worker.bins import disk, names, pointer
from lib_worker.bins.passage import Passage
from lib_worker.errors import FobError
from lib_worker.outcomes import Fail
from lib_worker.running.gather_try import GATHERING, Gathering
from lib_worker.running.run_try import run_progress

if TYPE_CHECKING:
    from lib_worker.running.station_run import StationRun

_PIN = "members.json"


def gather_all(run: "StationRun", place: int) -> None:
    """Gather all of `input`, or each family that is ready. One that fails or waits does not hold up the others."""
    driver, errors = run.driver, []
    driver.input.refresh(force=True)
    ready = driver.input.ready(time.time())
    resumed = []
    for folder in sorted(Path(driver.folder, names.PROGRESS).glob(f"{GATHERING}*")):
        if gathering := pinned(folder):
            resumed.append(gathering)
        else:
            disk.remove(folder)
    free, taken = set(ready), {name for gathering in resumed for name in gathering.members}
    for gathering in resumed:
        if free.issuperset(gathering.members):
            errors += _gather(run, place, gathering)
    for gathering in _new_gatherings(run, [name for name in ready if name not in taken]):
        errors += _gather(run, place, gathering)
    run.outputs[run.station.steps[place].slug] = {"done_count": run.run.done_count}
    if errors:
        run.must_rest = True
        raise errors[0]


def pinned(folder: Path) -> Gathering | None:
    """The gathering whose progress is in this folder, if all its members are still in `input`."""
    if not (folder / _PIN).exists():
        return None
    pin = json.loads((folder / _PIN).read_bytes())
    gathering = Gathering(*pin["gathering"])
    return gathering if _uids(str(folder.parent.parent), gathering.members) == pin["uids"] else None


def _uids(station_folder: str, members: list[str]) -> list[str]:
    folders = (f"{station_folder}/input/{name}" for name in members)
    return [pointer.identify(folder)["uid"] for folder in folders if pointer.is_workpiece(folder)]


def _new_gatherings(run: "StationRun", ready: list[str]) -> list[Gathering]:
    if rule := run.station.gather:
        return [
            Gathering(family.members, family.parent, tuple(id for id, _ in family.missing), family.parents_family)
            for family in run.driver.families.of(ready)
            if family.ready(rule.timeout_seconds, time.time())
        ]
    members = [name for name in ready if pointer.is_workpiece(run.driver.input_prefix + name)]
    return [Gathering(members)] if members else []


def _gather(run: "StationRun", place: int, gathering: Gathering) -> list[FobError]:
    if not run.may_start():
        run.left_over = True
        return []
    reserved = run.driver.input.reserve(gathering.members)
    try:
        if len(reserved) == len(gathering.members):  # or an operator has one of them in hand
            _see_through(run, place, gathering)
    except FobError as error:
        return [error]
    finally:
        run.driver.input.release(reserved)
    return []


def _see_through(run: "StationRun", place: int, gathering: Gathering) -> None:
    driver, members = run.driver, gathering.members
    progress = run_progress(driver.folder, gathering.progress_name())
    disk.make_folder(progress.folder)
    pin = {"gathering": gathering, "uids": _uids(driver.folder, members)}
    disk.write_durably(f"{progress.folder}/{_PIN}", jsonio.encode(pin))
    ending = run.shift.see_through(run.assignment(), ("gather", place, gathering), lambda: False)
    run.await_commits()  # first: a runner can die after handing in the very copies that would be put back
    if ending.how == "ok":
        if ending.value:
            disk.remove(progress.folder)
            if not gathering.parent:  # a family is held back by a sibling in `failed`
                _see_through(run, place, Gathering(ending.value))
        return
    for name in members:
        Passage(driver.folder, name, run.run.id).put_back()
    if ending.how == "wait" and ending.value["scope"] == "workpiece":
        driver.input.postpone(members, ending.value["until"])
        run.progressed = True
        return
    # An error may come after the effect, as when the bank's answer is lost. With newcomers the key would be new.
    keep = progress.has_checkpoint() or bool(run.plan.side_effects and ending.raised is not Fail)
    if ending.how == "error" and not keep:
        disk.remove(progress.folder)
    raise run.broken_off(ending, place, progress if keep else None)
