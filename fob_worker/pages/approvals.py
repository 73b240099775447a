"""The approvals inbox, and the page that shows a document beside the fields to correct."""

from functools import partial
from typing import Any

from starlette.responses import Response

from fob_orc.errors import forbidden
from fob_orc.pages.site import Site, Visit
from fob_orc.pages.views import ROWS
from fob_worker.actions import deciding
from fob_worker.inspection import listing
from fob_worker.monitoring.monitor import PATIENCE, Monitor
from fob_worker.pages import outcome
from fob_worker.pages.finder import meant, place_at
from fob_worker.pages.workpieces import documents, link_to, story_of
from lib_worker.bins.census import Found
from lib_worker.errors import DefinitionError, FobError


def add_to(site: Site, monitor: Monitor) -> None:
    site.page("/approvals", partial(inbox, monitor))
    site.page("/approvals/review", partial(review, monitor))
    site.action("/approvals/approve", partial(decide, monitor, True))
    site.action("/approvals/reject", partial(decide, monitor, False))


def _undecided(monitor: Monitor, patience: float) -> list[list[Found] | None]:
    readings = [monitor.approvals(code) for code in monitor.codes]
    monitor.readings.refresh(readings, patience)
    return [reading.value for reading in readings]


def count(monitor: Monitor) -> int:
    return sum(len(places or ()) for places in _undecided(monitor, PATIENCE / 3))


def _approvers(monitor: Monitor, place: Found | None) -> list[str] | None:
    """Who may decide on it, with an empty list for anyone. None if it does not wait for a decision now."""
    wait = place and listing.wait_of(place)
    if not (place and wait) or "signal" in wait or "approval" not in wait["details"]:
        return None
    return deciding.approvers_of(monitor.floor, place, wait)


def inbox(monitor: Monitor, visit: Visit) -> Response:
    by_station = _undecided(monitor, PATIENCE)
    places = [place for some in by_station for place in some or ()]
    rows = []
    for place in places[(visit.page - 1) * ROWS : visit.page * ROWS]:
        if (approvers := _approvers(monitor, place)) is not None and (row := listing.row(place))["waiting"]:
            rows.append(row | {"approvers": approvers})
    return visit.show("approvals.html", waiting=rows, total=len(places), rows=ROWS, counting=None in by_station)


def review(monitor: Monitor, visit: Visit, status: int = 200, **more: Any) -> Response:
    found = story_of(monitor, visit)
    approvers = _approvers(monitor, place_at(monitor.floor.project, found["position"] or ""))
    if approvers is None or not found["waiting"]:
        visit.tell(f"{found['id']} does not wait for approval any more.", "warn")
        return visit.go(link_to(found))
    return visit.show("review.html", status, piece=found, approvers=approvers, **documents(found, visit), **more)


def decide(monitor: Monitor, approved: bool, visit: Visit) -> Response:
    place, by, note = meant(monitor, visit), visit.identity["name"], visit["note"].strip()
    waiting = listing.row(place)["waiting"]
    if not (waiting and waiting["approval"]) or waiting["since"] != visit["since"]:
        raise FobError("It no longer waits for the approval that the page showed, so nothing was done.")
    # A browser does not send every text back as it got it, so a field counts only if it differs from its twin.
    fields = {
        name: visit[f"field-{number}"].replace("\r\n", "\n").strip()
        for number, name in enumerate(waiting["approval"]["fields"])
        if visit[f"field-{number}"] != visit[f"was-{number}"]
    }
    try:
        if approved:
            result = deciding.approve(monitor.floor, str(place), by=by, note=note, fields=fields)
        else:
            result = deciding.reject(monitor.floor, str(place), by=by, note=note)
    except deciding.NotAnApprover as refusal:
        raise forbidden(str(refusal)) from None
    except DefinitionError as mistake:
        return review(monitor, visit, 400, mistake=str(mistake))
    outcome.tell(monitor, visit, "Approved" if approved else "Rejected", result)
    return visit.go("/approvals")
