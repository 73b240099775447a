"""Lists of workpieces, one workpiece's page, its files, and what can be done with it."""

import heapq
import itertools
import os
import stat
import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from starlette.responses import Response, StreamingResponse

from fob_orc.errors import not_found
from fob_orc.pages import attachments
from fob_orc.pages.site import Site, Visit
from fob_orc.pages.views import ROWS
from fob_orc.pages.wording import url
from fob_worker.actions import deciding, retrying
from fob_worker.inspection import listing, story
from fob_worker.inspection.finding import EVERYWHERE, LIVE
from fob_worker.monitoring.monitor import PATIENCE, Monitor
from fob_worker.monitoring.stock import Shelf
from fob_worker.pages import drawing, outcome
from fob_worker.pages.finder import QuickFinder, meant
from lib_worker.bins import names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.passage import read_error
from lib_worker.bins.progress import Progress
from lib_worker.errors import FobError
from lib_worker.layout import DISMISSED, Bin

_FILES_SHOWN = 200
_FIRST_COUNT_SECONDS = 10


def add_to(site: Site, monitor: Monitor) -> None:
    site.templates.globals["link_to"] = link_to
    site.templates.filters["stage_columns"] = _stage_columns
    site.page("/workpieces", partial(several, monitor))
    site.page("/workpiece", partial(one, monitor))
    site.page("/workpiece/file", partial(file, monitor))
    site.action("/workpiece/retry", partial(retry, monitor))
    site.action("/workpiece/dismiss", partial(dismiss, monitor))


def link_to(workpiece: dict[str, Any], path: str = "/workpiece", **more: Any) -> str:
    """By id and uid, so that the link still works when the workpiece has moved."""
    name = (workpiece.get("address") or workpiece.get("position") or "").rpartition("/")[2]
    return url(path, id=workpiece["id"], uid=workpiece["uid"], name=name != workpiece["id"] and name, **more)


def _stage_columns(graph: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    stages = {stage["name"]: stage for stage in graph}
    return [
        [stages[name] for name in column]
        for column in drawing.columns({name: stages[name]["after"] for name in stages})
    ]


def several(monitor: Monitor, visit: Visit) -> Response:
    project, sought = monitor.floor.project, unicodedata.normalize("NFC", visit["q"].strip())
    live = (*LIVE, DISMISSED) if sought else LIVE
    if visit["bin"]:
        addresses = [Bin.parse(visit["bin"])._replace(sub="")]
        if addresses[0].station not in monitor.codes:
            raise not_found(f"There is no station {addresses[0].station}.")
    else:
        addresses = [Bin(code, name) for code in monitor.codes for name in live]
    start, counting = (visit.page - 1) * ROWS, False
    if sought and visit["inside"]:
        places, _ = listing.select(project, monitor.outlines, bin=visit["bin"] or None, grep=sought, bins=live)
        total, places = len(places), places[start : start + ROWS]
    else:
        readings = [monitor.stock(address, named=True) for address in addresses]
        monitor.readings.refresh(readings, PATIENCE)
        counting = any(reading.value is None for reading in readings)
        total, places = _newest([shelf for each in readings for shelf in each.value or ()], sought.casefold(), start)
        if sought and not (total or visit["bin"]):  # one that has left the line still has its receipts
            places = QuickFinder(monitor).alike(sought)
            total, places = len(places), places[start : start + ROWS]
    rows = [listing.row(place) for place in places if listing.arrived(place)]
    bins = [f"{code}/{name}" for code in monitor.codes for name in EVERYWHERE]
    return visit.show("workpieces.html", workpieces=rows, total=total, rows=ROWS, counting=counting, bins=bins)


def _newest(shelves: list[Shelf], sought: str, start: int) -> tuple[int, list[Found]]:
    """How many names hold the text, and one page of them."""
    matches = [
        [name for name in each.arrivals if sought in name.casefold()] if sought else each.arrivals for each in shelves
    ]

    def newest_first(number: int) -> Iterator[tuple[float, str, int]]:
        return ((shelves[number].arrivals[name], name, number) for name in reversed(matches[number]))

    merged = heapq.merge(*map(newest_first, range(len(shelves))), reverse=True)
    page = itertools.islice(merged, start, start + ROWS)
    return sum(map(len, matches)), [shelves[number].place(name) for _, name, number in page]


def story_of(monitor: Monitor, visit: Visit) -> dict[str, Any]:
    if not (visit["id"] and visit["uid"]):
        raise not_found("This address is incomplete. Search for the workpiece by its id.")
    finder = QuickFinder(monitor, visit["name"])
    if finder.uncounted and not story.resting_place(finder.identified(visit["id"], visit["uid"])):
        finder = QuickFinder(monitor, visit["name"], _FIRST_COUNT_SECONDS)  # it may lie in a sub-bin
    found = story.story(monitor.floor.project, visit["id"], visit["uid"], relatives=ROWS, finder=finder)
    if not (found["folder"] or found["fate"]):
        raise not_found(f"{visit['id']} is not in the bins. It may have been collected or removed.")
    # An approver must see what the steps before the approval have made, which is still in the working copy.
    if found["waiting"] and pointer.is_workpiece(work := Progress.of(found["folder"]).work):
        found |= {"folder": work, "files": story.files(work)}
    return found


def _rank(name: str) -> tuple[bool, ...]:
    """An image beside a PDF is usually the sender's logo."""
    extension = os.path.splitext(name)[1].lower()
    return name in names.RESERVED, extension != ".pdf", extension not in (".png", ".jpg", ".jpeg")


def documents(found: dict[str, Any], visit: Visit) -> dict[str, Any]:
    """A workpiece's files with its own first, and a preview of the chosen one, or else of the likeliest."""
    files = sorted(found["files"], key=lambda file: _rank(file["name"]))
    chosen = next((file for file in files if file["name"] == visit["file"]), files[0] if files else None)
    preview = None
    if chosen and (opened := _open(found["folder"], chosen["name"])):
        with opened:
            preview = attachments.preview(chosen["name"], opened.read(attachments.HEAD_BYTES), chosen["size"])
    return {
        "files": files[:_FILES_SHOWN],
        "more_files": len(files[_FILES_SHOWN:]),
        "chosen": chosen,
        "preview": preview,
    }


def one(monitor: Monitor, visit: Visit) -> Response:
    found = story_of(monitor, visit)
    stations = monitor.floor.crew.definitions.stations
    resumes = found["folder"] and Progress.of(found["folder"]).has_checkpoint()
    return visit.show("workpiece.html", piece=found, stations=stations, resumes=resumes, **documents(found, visit))


def _open(folder: str, name: str) -> BinaryIO | None:
    """A plain file in the workpiece, reached through no link."""
    *folders, last = parts = name.split("/")
    if {"", ".", ".."} & set(parts):
        return None
    held: list[int] = []
    try:
        for part in folder, *folders:
            held.append(os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=held[-1] if held else None))
        held.append(os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=held[-1]))
        return open(held.pop(), "rb") if stat.S_ISREG(os.fstat(held[-1]).st_mode) else None
    except (OSError, ValueError):
        return None
    finally:
        for fd in held:
            os.close(fd)


def file(monitor: Monitor, visit: Visit) -> Response:
    folder = story_of(monitor, visit)["folder"]
    if not (folder and (opened := _open(folder, visit["file"]))):
        raise not_found("The workpiece has no such file.")
    head = opened.read(attachments.HEAD_BYTES)

    def chunks() -> Iterator[bytes]:
        with opened:
            yield head
            yield from iter(partial(opened.read, 1 << 20), b"")

    headers = attachments.headers(visit["file"].rpartition("/")[2], head, inline=bool(visit["inline"]))
    return StreamingResponse(chunks(), headers=headers)


def _failed(monitor: Monitor, visit: Visit) -> list[str]:
    """The form's workpiece, if its failure is still the one that the page showed."""
    place = meant(monitor, visit)
    if place.bin.name != "failed":  # or dismissing would be a way round an approval's `approvers`
        raise FobError(f"{place} has not failed. Only a failed workpiece can be retried or dismissed here.")
    if str((read_error(place.folder) or {}).get("failed_at") or "") != visit["failed_at"]:
        raise FobError("It has failed anew since the page was shown, so nothing was done.")
    return [str(place)]


def retry(monitor: Monitor, visit: Visit) -> Response:
    result = retrying.retry(
        monitor.floor,
        _failed(monitor, visit),
        by=visit.identity["name"],
        fresh=bool(visit["fresh"]),
        resolve=visit["resolve"] or None,
        result=visit["result"].strip() or None,
    )
    outcome.tell(monitor, visit, "Retrying", result)
    return visit.go()


def dismiss(monitor: Monitor, visit: Visit) -> Response:
    ids = _failed(monitor, visit)
    result = deciding.dismiss(monitor.floor, ids, by=visit.identity["name"], note=visit["note"].strip())
    outcome.tell(monitor, visit, "Dismissed", result)
    return visit.go()
