"""Failed workpieces, grouped by cause, to retry or dismiss together."""

from functools import partial

from starlette.responses import Response

from fob_orc.pages.site import Site, Visit
from fob_orc.pages.views import ROWS
from fob_worker.actions import deciding, retrying
from fob_worker.actions.handling import Result
from fob_worker.inspection import listing
from fob_worker.monitoring import stock
from fob_worker.monitoring.monitor import PATIENCE, Monitor
from fob_worker.monitoring.stock import Cause
from fob_worker.pages import outcome
from fob_worker.pages.finder import place_in
from lib_worker.errors import FobError
from lib_worker.layout import Bin

_GROUPS, _EXAMPLES = 20, 5


def add_to(site: Site, monitor: Monitor) -> None:
    site.page("/failures", partial(grouped, monitor))
    site.action("/failures/retry", partial(act, monitor, True))
    site.action("/failures/dismiss", partial(act, monitor, False))


def count(monitor: Monitor) -> int:
    return sum(stock.size(reading.value or []) for reading in monitor.stocks(["failed"], PATIENCE / 3).values())


def _cause(visit: Visit) -> Cause:
    return Cause(visit["station"], visit["step"], visit["cause"])


def grouped(monitor: Monitor, visit: Visit) -> Response:
    """All causes with a few workpieces each, or one cause with all of its own."""
    readings = [monitor.failures(code) for code in monitor.codes]
    monitor.readings.refresh(readings, PATIENCE)
    everything = [(each.value, *group) for each in readings if each.value for group in each.value.groups.items()]
    everything.sort(key=lambda group: -len(group[2]))
    if single := bool(visit["cause"]):
        shown = [group for group in everything if group[1] == _cause(visit)]
        total, rows, part = (
            sum(len(keys) for *_, keys in shown),
            ROWS,
            slice((visit.page - 1) * ROWS, visit.page * ROWS),
        )
    else:
        shown = everything[(visit.page - 1) * _GROUPS : visit.page * _GROUPS]
        total, rows, part = len(everything), _GROUPS, slice(_EXAMPLES)
    groups = []
    for failures, cause, keys in shown:
        places = [place_in(monitor.floor.project, Bin(cause.station, "failed", sub), name) for sub, name in keys[part]]
        groups.append(
            {
                "cause": cause,
                "count": len(keys),
                "workpieces": [listing.row(place) for place in places if place],
                "latest": max(failures.known[key][0] for key in keys),
            }
        )
    counting = any(reading.value is None for reading in readings)
    stations = monitor.floor.crew.definitions.stations
    return visit.show(
        "failures.html", groups=groups, total=total, rows=rows, single=single, counting=counting, stations=stations
    )


def act(monitor: Monitor, again: bool, visit: Visit) -> Response:
    """On exactly the group that was shown: not on one that has failed since, nor on a cause that reads alike."""
    floor, cause = monitor.floor, _cause(visit)
    code = floor.crew.definitions.station(cause.station).short_code
    try:
        latest = float(visit["latest"])
    except ValueError:
        raise FobError("The form is incomplete. Reload the page.") from None
    failures = stock.failures(floor.project, code, monitor.failures(code).value)
    keys = [key for key in failures.groups.get(cause, ()) if failures.known[key][0] <= latest]
    ids, by = [f"{Bin(code, 'failed', sub)}/{name}" for sub, name in keys], visit.identity["name"]
    if not ids:
        result = Result(changed=[], refused=[], notes=[])
    elif again:
        result = retrying.retry(floor, ids, by=by)
    else:
        result = deciding.dismiss(floor, ids, by=by, note=visit["note"].strip())
    outcome.tell(monitor, visit, "Retrying" if again else "Dismissed", result)
    return visit.go("/failures")
