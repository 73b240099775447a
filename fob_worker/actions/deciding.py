"""A person's word on a workpiece: dismiss, signal, approve, reject."""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from fob_worker.actions import handling
from fob_worker.actions.handling import Result
from fob_worker.inspection import listing
from fob_worker.inspection.finding import LIVE, Finder
from lib_worker import jsonio
from lib_worker.bins import disk, names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.manifest import Entry
from lib_worker.bins.passage import Passage
from lib_worker.bins.progress import WAIT, Waiting
from lib_worker.errors import DefinitionError, FobError, did_you_mean
from lib_worker.reports import timestamp
from lib_worker.running.floor import Floor

MAX_SIGNAL_BYTES = 1 << 20
_AMOUNT = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class NotAnApprover(FobError):
    pass


def dismiss(
    floor: Floor,
    ids: Sequence[str] = (),
    filters: Mapping[str, str | None] | None = None,
    *,
    by: str,
    note: str = "",
    now: float = math.inf,
    dry_run: bool = False,
) -> Result:
    """`now` is when the operator was shown what would go: what has arrived since stays."""

    def entry_for(place: Found) -> Entry:
        if dry_run:
            return Entry("other", [])
        return handling.passage_of(floor, place).dismissed(note or f"dismissed by {by}", by=by)

    chosen = [place for place in handling.choose(floor, ids, filters or {}, LIVE) if listing.arrived(place) <= now]
    return handling.change_each(floor, chosen, entry_for, dry_run)


def signal(floor: Floor, id: str, data: Any = True, *, by: str) -> Result:
    if data is None or len(jsonio.encode(data)) > MAX_SIGNAL_BYTES:
        raise DefinitionError("A signal's data is any JSON but null, up to 1 MB.")
    place = Finder(floor.project).find_in(id, ["input"])
    with handling.in_hand(floor, place):
        passage, wait = _waiting(floor, place)
        if "approval" in wait["details"]:
            raise FobError(f"{place} waits for approval. Use `workpieces approve` or `workpieces reject`.")
        floor.commit([woken(passage, wait, data, "workpiece_signalled", {"by": by})])
    return _after_waking(floor, place)


def approve(
    floor: Floor, id: str, *, by: str, note: str = "", fields: Mapping[str, Any] | None = None, login: str = ""
) -> Result:
    """`fields` are corrections; text is read as the kind of value that it replaces. `login` is who typed `by`."""
    place = Finder(floor.project).find_in(id, ["input"])
    with handling.in_hand(floor, place):
        passage, wait = _up_for_decision(floor, place, by)
        asked = wait["details"]["approval"]["fields"]
        given = {name: _correction(name, value, asked) for name, value in (fields or {}).items()}
        corrected = {name: value for name, value in given.items() if value != asked[name]}
        decision = {"by": by, "at": timestamp(), "note": note, "fields": corrected}
        told = decision | {"step": wait["step"], "login": login}
        floor.commit([woken(passage, wait, {"decision": "approved", "shown": asked, **decision}, "approved", told)])
    return _after_waking(floor, place)


def reject(floor: Floor, id: str, *, by: str, note: str = "", login: str = "") -> Result:
    place = Finder(floor.project).find_in(id, ["input"])
    with handling.in_hand(floor, place):
        passage, wait = _up_for_decision(floor, place, by)
        entry = passage.dismissed(f"rejected by {by}: {note}" if note else f"rejected by {by}", by=by)
        # The decision goes before the dismissal in the log that the commit puts in place.
        *earlier, last = pointer.read_log(passage.progress.folder).splitlines(keepends=True)
        told = {"by": by, "at": timestamp(), "note": note, "step": wait["step"], "login": login}
        event = passage.event("rejected", {key: value for key, value in told.items() if value})
        disk.write_durably(f"{passage.progress.folder}/{names.LOG}", b"".join([*earlier, event, last]))
        floor.commit([entry])
    return Result(changed=[str(place)], refused=[], notes=[])


def woken(passage: Passage, wait: Waiting, data: Any, event: str, fields: Mapping[str, Any]) -> Entry:
    due = wait.copy()
    due["until"], due["signal"], due["scope"] = time.time(), data, "workpiece"
    moves = [passage.open_progress().stage(WAIT, due), handling.logged(passage, event, fields)]
    return Entry("other", moves, [passage.progress.folder], passage.inputs)


def _after_waking(floor: Floor, place: Found) -> Result:
    floor.driver(place.bin.station).end_rest()
    return Result(changed=[str(place)], refused=[], notes=handling.when_it_runs(floor, [place.bin.station], woken=True))


def _waiting(floor: Floor, place: Found) -> tuple[Passage, Waiting]:
    passage = handling.passage_of(floor, place)
    if not (wait := passage.progress.waiting()):
        raise FobError(f"{place} waits for no approval or signal: its station has not come to it yet.")
    if "signal" in wait:
        had = f"was approved by {wait['signal'].get('by')}" if "approval" in wait["details"] else "has a signal"
        raise FobError(f"{place} {had} already, and goes on at its station's next run.")
    return passage, wait


def approvers_of(floor: Floor, place: Found, wait: Waiting) -> list[str]:
    """Today's list rules where the file spells it out, so that taking a name off it holds for those that wait."""
    approvers: list[str] = wait["details"]["approval"]["approvers"]
    station = floor.crew.definitions.stations.get(place.bin.station)
    if station and wait["step"] == "lib-worker:approval" and wait["slot"] in station.slots():
        today = station.steps[station.slots().index(wait["slot"])].config.get("approvers", [])
        if isinstance(today, list) and "{{" not in str(today):
            approvers = today
    return approvers


def _up_for_decision(floor: Floor, place: Found, by: str) -> tuple[Passage, Waiting]:
    passage, wait = _waiting(floor, place)
    if not wait["details"].get("approval"):
        raise FobError(f"{place} does not wait for approval: {wait['reason']}.")
    approvers = approvers_of(floor, place, wait)
    if not by.strip() or (approvers and by not in approvers):
        raise NotAnApprover(f"{by!r} may not decide on {place}. Its approvers: {', '.join(approvers) or 'any name'}.")
    if wait["until"] is not None and wait["until"] <= time.time():
        raise FobError(f"The approval of {place} expired at {timestamp(wait['until'])}. Once it has failed, retry it.")
    return passage, wait


def _correction(name: str, value: Any, asked: Mapping[str, Any]) -> Any:
    if name not in asked:
        hint = did_you_mean(name, asked) or f" Its fields: {', '.join(asked) or 'none'}."
        raise DefinitionError(f"{name!r} is not a field that an approver may correct.{hint}")
    old = asked[name]
    if old is None:
        return value
    if isinstance(value, str) and not isinstance(old, str):
        try:
            value = json.loads(value, parse_constant=str)
        except (ValueError, RecursionError):
            value = None
    numbers = {type(old), type(value)} <= {int, float}
    if not (abs(value) < math.inf if numbers else type(old) is type(value)):
        raise DefinitionError(f"{name} must be the same kind of value as now, which is {jsonio.encode(old).decode()}.")
    # Amounts travel as text. Digits alone may be an invoice's number, which a person may correct to anything.
    if isinstance(old, str) and "." in old and _AMOUNT.fullmatch(old) and not _AMOUNT.fullmatch(value):
        raise DefinitionError(f"{name} must be a number like {old}, with a point and no thousands separator.")
    return value
