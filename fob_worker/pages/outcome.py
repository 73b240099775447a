"""Telling a visitor how an action on workpieces went."""

from fob_orc.pages.site import Visit
from fob_orc.pages.wording import counted
from fob_worker.actions.handling import Result
from fob_worker.monitoring.monitor import Monitor

_REFUSALS_SHOWN = 5


def tell(monitor: Monitor, visit: Visit, verb: str, result: Result) -> None:
    monitor.readings.expire()
    changed, refused = result["changed"], result["refused"]
    if changed:
        visit.tell(f"{verb} {counted(len(changed), 'workpiece') if changed[1:] else changed[0].rpartition('/')[2]}.")
    elif not refused:
        visit.tell("They have all moved on, so nothing was done.", "warn")
    for refusal in refused[:_REFUSALS_SHOWN]:
        visit.tell(refusal, "bad")
    if more := len(refused[_REFUSALS_SHOWN:]):
        visit.tell(f"{more:,} more were left as they are.", "bad")
    for note in result["notes"]:
        visit.tell(note, "warn")
