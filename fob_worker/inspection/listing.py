"""Lists of workpieces: chosen, searched, paged, and grouped by why they failed."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from fob_worker.inspection.finding import LIVE, scan, stations_on_disk, stem
from lib_worker import jsonio
from lib_worker.bins import census, disk, names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.passage import read_error
from lib_worker.bins.progress import CHECKPOINT, Progress, Waiting
from lib_worker.errors import DefinitionError, did_you_mean
from lib_worker.layout import Bin, Outline, line_order, natural
from lib_worker.project import Project
from lib_worker.reports import timestamp
from lib_worker.terminal import some

Row = dict[str, Any]
_SEARCHED = (names.POINTER, names.OUTPUTS, names.ERROR_JSON, f"{names.PROGRESS}/{CHECKPOINT}")
_QUOTED = re.compile(r"""(?<=\s)('[^']*'|"[^"]*")""")
_NUMBER = re.compile(r"(?<![A-Za-z\d])\d+([.,:/-]\d+)*")
_NO_ERROR = {"name": "Unknown", "message": f"there is no {names.ERROR_JSON}; it was put here by hand", "step": None}


def stations_of(project: Project, outlines: Sequence[Outline], line: str | None) -> list[str]:
    """A line's stations in order; with no line all stations, also those of which only the bins are left."""
    if line is None:
        return list(dict.fromkeys([*line_order(outlines), *stations_on_disk(project)]))
    if not (codes := line_order(outline for outline in outlines if outline.line == line)):
        known = sorted({outline.line for outline in outlines})
        raise DefinitionError(f"No line {line!r}.{did_you_mean(line, known) or f' Lines: {some(known, 20)}.'}")
    return codes


def select(
    project: Project,
    outlines: Sequence[Outline],
    *,
    line: str | None = None,
    bin: str | None = None,
    match: str | None = None,
    grep: str | None = None,
    error: str | None = None,
    bins: Sequence[str] = LIVE,
) -> tuple[list[Found], list[Found]]:
    """The workpieces that meet every filter, in line order and then by name; and the strays beside them."""
    stations = stations_of(project, outlines, line)
    addresses = [Bin(station, name) for station in stations for name in bins]
    if bin is not None:
        addresses = [Bin.parse(bin)]
        if (code := addresses[0].station) not in stations:
            raise DefinitionError(
                f"No station {code!r}{f' on line {line}' * bool(line)}.{did_you_mean(code, stations)}"
            )
    chosen: list[Found] = []
    strays: list[Found] = []
    for address in addresses:
        if error is None or address.name == "failed":
            there = list(census.scan(project, address))
            strays += [found for found in there if not found.is_workpiece]
            there = [found for found in there if found.is_workpiece]
            chosen += sorted(_filtered(there, match, grep, error), key=lambda found: natural(found.name))
    return chosen, strays


def _filtered(places: Iterable[Found], match: str | None, grep: str | None, error: str | None) -> Iterable[Found]:
    if "" in (match, grep, error):  # an unset shell variable must not choose everything
        raise DefinitionError("A filter is empty. Give it some text, or leave it out.")
    if match:
        fits = re.compile(fnmatch.translate(match if set(match) & set("*?[") else f"*{match}*"), re.IGNORECASE).match
        places = (found for found in places if fits(found.name) or fits(stem(found.name)))
    if error:
        places = (found for found in places if _failed_with(found, error.casefold()))
    if grep:
        needle = jsonio.encode(grep)[1:-1].decode().casefold()
        places = (found for found in places if _holds(found.folder, grep.casefold(), needle))
    return places


def _failed_with(found: Found, text: str) -> bool:
    error = read_error(found.folder) or _NO_ERROR
    return text in f"{error.get('name')}: {error.get('message')}".casefold() or text in cause(found, error).casefold()


def _holds(folder: str, typed: str, as_json: str) -> bool:
    for name in _SEARCHED:
        with contextlib.suppress(OSError):
            text = disk.read(f"{folder}/{name}").decode(errors="replace").casefold()
            if typed in text or as_json in text:
                return True
    return False


def cause(found: Found, error: Row) -> str:
    """An error without what is particular to one workpiece: its id, numbers and quoted values."""
    first, *rest = str(error.get("message")).split("\n", 3)
    if error.get("name") == "ValidationError":  # pydantic names the field and its fault on the next two lines
        first = ": ".join([first, *(line.strip().partition(" [type=")[0] for line in rest[:2])])
    message = first[:300]
    if (id := stem(found.name)) in message:
        message = re.sub(rf"(?<!\w){re.escape(id)}(?!\w)", "…", message)
    return f"{error.get('name')}: {_NUMBER.sub('…', _QUOTED.sub('…', message))}"


def causes(places: Iterable[Found]) -> list[Row]:
    """The failed among these, grouped, most frequent first. A `cause` works as the `error` filter."""
    groups: dict[tuple[str, str, str], Row] = {}
    for found in places:
        if found.bin.name == "failed":
            error = read_error(found.folder) or _NO_ERROR
            key = found.bin.station, str(error.get("step") or ""), cause(found, error)
            if key not in groups:
                example = {"example": found.name, "message": error.get("message")}
                groups[key] = {"count": 0, "station": key[0], "step": key[1] or None, "cause": key[2], **example}
            groups[key]["count"] += 1
    return sorted(groups.values(), key=lambda group: -group["count"])


def arrived(found: Found) -> float:
    """When it came into its bin, since a rename sets a folder's change time. 0 if it has moved on."""
    try:
        return os.lstat(found.folder).st_ctime
    except OSError:
        return 0


def wait_of(found: Found) -> Waiting | None:
    return Progress.of(found.folder).waiting() if found.bin.name == "input" else None


def row(found: Found) -> Row:
    own, wait = pointer.identify(found.folder), wait_of(found)
    error = (read_error(found.folder) or _NO_ERROR) if found.bin.name == "failed" else None
    return {
        "id": own["workpiece_id"],
        "uid": own["uid"],
        "name": found.name,
        "station": found.bin.station,
        "bin": str(found.bin),
        "address": str(found),
        "since": timestamp(arrived(found)),
        "error": error
        and {key: error.get(key) for key in ("name", "message", "step")} | {"cause": cause(found, error)},
        "waiting": wait and waiting(wait),
    }


def waiting(wait: Waiting) -> Row:
    return {
        "step": wait["step"],
        "reason": wait["reason"],
        "since": timestamp(wait["since"]),
        "until": None if wait["until"] is None else timestamp(wait["until"]),
        "signalled": "signal" in wait,
        "approval": wait["details"].get("approval"),
    }


def page(places: Sequence[Found], offset: int = 0, limit: int | None = None) -> list[Row]:
    """Only the rows asked for are read."""
    return [row(found) for found in places[offset : None if limit is None else offset + limit]]


def awaiting_approval(project: Project, stations: Iterable[str]) -> list[Found]:
    """Those that nobody has decided on, oldest first. In their rows, `waiting.approval` says what is asked."""
    waits = [(wait, found) for found in scan(project, stations, ["input"]) if (wait := wait_of(found))]
    undecided = [
        (wait["since"], found) for wait, found in waits if "approval" in wait["details"] and "signal" not in wait
    ]
    return [found for _, found in sorted(undecided)]
