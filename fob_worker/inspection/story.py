"""One workpiece's whole story: where it is, how it got there, what it holds, and its relatives."""

import contextlib
import importlib
import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from fob_worker.inspection import listing
from fob_worker.inspection.finding import LIVE, Fates, Finder, Located, records_with
from lib_worker import jsonio
from lib_worker.bins import disk, lineage, names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.passage import read_error
from lib_worker.bins.progress import Progress
from lib_worker.layout import DISMISSED
from lib_worker.project import Project

Json = dict[str, Any]
BACKENDS = ("flow", "pipeline", "workflow")
_ENDS = {"station_complete": "complete", "station_failed": "failed", "workpiece_dismissed": "dismissed"}
_GOES_ON = {"station_started": "working", "station_resumed": "working", "station_waiting": "waiting"}


def story(
    project: Project, text: str, uid: str | None = None, relatives: int | None = 200, *, finder: Finder | None = None
) -> Json:
    """`text` is an id, a uid or an address. With `uid` it is the id, as in the links between relatives."""
    finder = finder or Finder(project)
    located = finder.identified(text, uid) if uid else finder.find(text)
    with contextlib.closing(Fates(project)) as fates:
        fate = fates.get(located.uid) or {}
        place, folder = resting_place(located), latest_folder(located, fate)
        problems: list[str] = []
        own = _pointer(folder, problems)
        passes = _passes(project, located)
        events = _events(log_folder(project, located, folder), problems) if folder else []
        wait = listing.wait_of(place) if place else None
        state = _state(located, fate)
        if state == "input":
            state = "waiting" if wait and "signal" not in wait else "ready"
            state = "working" if _working_copy(project, located) else state

        def links(pairs: Sequence[Sequence[str]]) -> Json:
            shown = [_link(finder.identified(id, uid), fates) for id, uid in pairs[:relatives]]
            return {"count": len(pairs), "items": shown}

        parents, members = _origins(project, located, own)
        return {
            "id": located.id,
            "uid": located.uid,
            "state": state,
            "position": str(place) if place else None,
            "folder": folder,
            "pointer": own,
            "fate": {key: value for key, value in fate.items() if key not in ("key", "children", "into")} or None,
            "waiting": wait and listing.waiting(wait),
            "error": read_error(place.folder) if place and place.bin.name in ("failed", DISMISSED) else None,
            "journey": journey(events),
            "events": events,
            "files": files(folder) if folder else [],
            "outputs": outputs(folder, problems) if folder else {},
            "receipts": [str(receipt) for receipt in located.at("done")],
            "backends": [{"station": code, **found} for code, progress in passes for found in _described(progress)],
            "parent": next(iter(links(parents)["items"]), None),
            "children": links(fate.get("children", ())),
            "members": links(members),
            "gathered_into": links(fate.get("into", ())),
            "problems": problems,
        }


def resting_place(located: Located) -> Found | None:
    return next(iter(located.at(*LIVE) or located.at(DISMISSED)), None)


def latest_folder(located: Located, fate: Json) -> str | None:
    if place := resting_place(located):
        return place.folder
    if fate.get("fate") == "archived" and pointer.is_workpiece(fate["path"]):
        return str(fate["path"])
    receipts = located.at("done")
    return max(receipts, key=listing.arrived).folder if receipts else None


def _state(located: Located, fate: Json) -> str:
    if place := resting_place(located):
        return place.bin.name
    return (
        str(fate["fate"]) if fate.get("children") or fate.get("into") or fate.get("fate") in lineage.CLOSED else "gone"
    )


def _link(located: Located, fates: Fates) -> Json:
    place, fate = resting_place(located), fates.get(located.uid) or {}
    where = {"state": _state(located, fate), "position": str(place) if place else None, "path": fate.get("path")}
    return {"id": located.id, "uid": located.uid, **where}


def _origins(project: Project, located: Located, own: Json) -> tuple[list[Sequence[str]], list[Sequence[str]]]:
    """Its parent and its members: from its pointer or, where no folder is left, from the ledger."""
    if own:
        parents: list[Sequence[str]] = [(str(own.get("parent")), own["parent_uid"])] if "parent_uid" in own else []
        members, uids = own.get("members"), own.get("member_uids")
        both = isinstance(members, list) and isinstance(uids, list)
        return parents, list(zip(map(str, own["members"]), own["member_uids"], strict=False)) if both else []
    found: dict[str, list[Sequence[str]]] = {"children": [], "into": []}
    for record in records_with(project.stations_dir / names.LINEAGE, jsonio.encode(located.uid)):
        for key, pairs in found.items():
            if any(uid == located.uid for _, uid in record.get(key, ())):
                pairs.append((record["workpiece_id"], record["key"]))
    return found["children"], found["into"]


def _pointer(folder: str | None, problems: list[str]) -> Json:
    try:
        return pointer.read_pointer(folder)[0] if folder else {}
    except pointer.Damaged as error:
        problems.append(str(error))
        return {}


def _passes(project: Project, located: Located) -> list[tuple[str, Progress]]:
    """What each station has of its steps' state."""
    stations = dict.fromkeys(receipt.bin.station for receipt in located.at("done"))
    found = [(code, kept) for code in stations if (kept := Progress.kept(project.station_dir(code), located.uid))]
    return found + [(place.bin.station, Progress.of(place.folder)) for place in located.at(*LIVE, DISMISSED)]


def _described(progress: Progress) -> Iterable[Json]:
    for state_dir in sorted(Path(progress.state).glob("*")):
        for backend in BACKENDS:
            if found := importlib.import_module(f"lib_worker.{backend}.status").describe(state_dir):
                yield found
                break


def _working_copy(project: Project, located: Located) -> str | None:
    for place in located.at("input"):
        if pointer.is_workpiece(work := f"{project.station_dir(place.bin.station)}/doing/{place.name}"):
            return work
    return None


def log_folder(project: Project, located: Located, folder: str) -> str:
    """The log goes on in the working copy, in a wait's progress, and in what is kept of one that was split."""
    candidates = [_working_copy(project, located), Progress.of(folder).work, Progress.of(folder).folder]
    for receipt in located.at("done"):
        if receipt.folder == folder and (kept := Progress.kept(project.station_dir(receipt.bin.station), located.uid)):
            candidates.append(kept.folder)
    return next((each for each in candidates if each and disk.exists(f"{each}/{names.LOG}")), folder)


def read_events(folder: str) -> list[Json]:
    """The sound lines of a folder's log."""
    return _events(folder, [])


def _events(folder: str, problems: list[str]) -> list[Json]:
    try:
        lines = pointer.read_log(folder).splitlines()
    except OSError as error:
        problems.append(f"{names.LOG} cannot be read: {error.strerror}.")
        return []
    events = []
    for number, line in enumerate(lines, 1):
        try:
            event = json.loads(line, parse_constant=str)
            datetime.fromisoformat(event["ts"])
            events.append(event | {"event": str(event["event"]), "station": str(event.get("station") or "")})
        except (ValueError, TypeError, KeyError, RecursionError):
            problems.append(f"Line {number} of {names.LOG} is torn, and is left out.")
    return events


def journey(events: Iterable[Json]) -> list[Json]:
    """A row for each stay at a station, with the seconds from its first event to its last."""
    stays: list[Json] = []
    for event in events:
        kind, station = event["event"], event["station"]
        going_on = stays and stays[-1]["station"] == station and stays[-1]["outcome"] in _GOES_ON.values()
        outcome = _ENDS.get(kind) or _GOES_ON.get(kind) or {"station_retry": "waiting"}.get(kind)
        if kind == "workpiece_created":
            outcome, going_on = "created", False
        if outcome:
            if not going_on:
                stays.append({"station": station, "started": event["ts"]})
            began, ended = (datetime.fromisoformat(ts).timestamp() for ts in (stays[-1]["started"], event["ts"]))
            stays[-1] |= {"outcome": outcome, "seconds": round(ended - began, 3), "wr": event.get("wr")}
    return stays


def files(folder: str) -> list[Json]:
    """Its plain files, without fob's hidden ones."""
    found = []
    with contextlib.suppress(OSError):  # it may move on meanwhile
        for entry in disk.walk(folder):
            name = entry.path[len(folder) + 1 :]
            if entry.is_file(follow_symlinks=False) and name.partition("/")[0] not in (names.PROGRESS, names.OUTPUTS):
                found.append({"name": name, "size": entry.stat().st_size})
    return sorted(found, key=lambda file: str(file["name"]))


def stored_outputs(folder: str, problems: list[str]) -> Json:
    found: Json = {}
    try:
        with contextlib.suppress(FileNotFoundError):
            found |= json.loads(disk.read(f"{folder}/{names.OUTPUTS}"), parse_constant=str)
    except (OSError, ValueError, TypeError):
        problems.append(f"{names.OUTPUTS} cannot be read.")
    return found


def outputs(folder: str, problems: list[str]) -> Json:
    """What its steps returned, by slug, with those of a station that it has not finished."""
    found = stored_outputs(folder, problems)
    try:
        if checkpoint := Progress.of(folder).checkpoint():
            found |= checkpoint["outputs"]
    except pointer.Damaged as error:
        problems.append(str(error))
    return found
