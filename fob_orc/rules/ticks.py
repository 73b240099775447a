"""What a schedule owes, as a pure function of the time."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any, NamedTuple

from lib_worker import cron

GRACE_SECONDS = 60
"""A tick this late is still on time."""
_MOST_COUNTED = 10_000


class Due(NamedTuple):
    ticks: int
    run: bool
    missed: int


def scheduled(definition: Mapping[str, Any]) -> bool:
    return bool(definition["schedule_cron"] and definition["schedule_enabled"] and definition["is_enabled"])


def due(definition: Mapping[str, Any], through: float, now: float) -> Due | None:
    """What to do about the ticks after `through` and up to `now`; None if there were none."""

    def ticks_since(start: float) -> int:
        after = datetime.fromtimestamp(start, UTC)
        fires = cron.fires(definition["schedule_cron"], definition["schedule_timezone"], after)
        return sum(1 for _ in islice(takewhile(lambda fire: fire.timestamp() <= now, fires), _MOST_COUNTED))

    if not scheduled(definition) or not (ticks := ticks_since(through)):
        return None
    if ticks_since(max(through, now - GRACE_SECONDS)):
        return Due(ticks, run=True, missed=ticks - 1)
    return Due(ticks, run=definition["schedule_missed"] == "once", missed=ticks)
