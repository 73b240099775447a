"""What a retry or a new start would do twice, or would skip although it has been undone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fob_worker.actions import handling
from fob_worker.inspection import listing
from lib_worker.bins import names, pointer
from lib_worker.bins.census import Found
from lib_worker.bins.manifest import Move
from lib_worker.bins.progress import Progress
from lib_worker.errors import FobError
from lib_worker.running.floor import Floor

SUPERSEDED = "superseded-"
"""In `.kept`, before a uid: what a new start has replaced."""


def with_effects(floor: Floor, code: str, slugs: Iterable[str] | None = None) -> list[str]:
    """Those of a station's steps, by default all, that are not known to be free of side effects."""
    station, plan = floor.crew.definitions.stations.get(code), floor.crew.plans.get(code)
    if not (station and plan) or plan.problem:
        return [f"the steps of {code}, which cannot be checked now"] if slugs is None else list(slugs)
    free = {entry.slug for entry in station.steps}.difference(plan.side_effects)
    return list(plan.side_effects) if slugs is None else [slug for slug in slugs if slug not in free]


def unfinished_effects(floor: Floor, place: Found) -> list[str]:
    """The steps with side effects that its checkpoint would keep from running again, in whole or in part."""
    code, progress = place.bin.station, Progress.of(place.folder)
    try:
        checkpoint = progress.checkpoint()
    except pointer.Damaged:
        return with_effects(floor, code)
    if not checkpoint:
        return []
    station = floor.crew.definitions.stations.get(code)
    slugs = {slot: entry.slug for slot, entry in zip(station.slots(), station.steps, strict=True)} if station else {}
    begun = [slugs.get(slot, slot) for slot in progress.begun()]
    return with_effects(floor, code, [*checkpoint["finished"], *begun])


def refuse_repeats(what: object, slugs: Sequence[str]) -> None:
    if slugs:
        raise FobError(
            f"{what}: this would repeat {', '.join(dict.fromkeys(slugs))}, which may have side effects. "
            "Give --repeat-effects to do it anyway."
        )


def kept_set_aside(station_folder: str, uid: str) -> list[Move]:
    """Moves that keep a step from taking up the state of its earlier passes. The latest first: they are numbered."""
    base, latest = f"{station_folder}/{names.KEPT}/{uid}", Progress.kept(station_folder, uid)
    count = int(latest.folder.removeprefix(base)[1:] or 1) if latest else 0
    target = f"{station_folder}/{names.KEPT}/{SUPERSEDED}{uid}"
    return [(base if number == 1 else f"{base}~{number}", target, False) for number in range(count, 0, -1)]


def undone(events: Iterable[Mapping[str, Any]]) -> dict[str, list[str]]:
    """By station, the steps that have been rolled back since the workpiece last went on."""
    found: dict[str, list[str]] = {}
    for event in events:
        if event["event"] == "station_complete":
            found = {}
        elif event["event"] == "rolled_back":
            found |= event.get("undone", {})
    return found


def refuse_skipping(floor: Floor, what: object, rolled_back: Iterable[str], start: str) -> None:
    if others := set(rolled_back) - {start}:
        order = listing.stations_of(floor.project, handling.outlines(floor), None)
        if first := next((code for code in order[: order.index(start)] if code in others), None):
            raise FobError(
                f"{what} was rolled back at {first}, and would go on without what that station did. "
                f"Retry it with --from {first}, or dismiss it."
            )
