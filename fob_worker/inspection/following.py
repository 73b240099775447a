"""Following workpieces as they move, by looking at the bins again and again."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from fob_worker.inspection import listing
from fob_worker.inspection.finding import LIVE, Finder, stem
from fob_worker.inspection.health import onward_bins
from lib_worker.bins import pointer
from lib_worker.bins.census import Found
from lib_worker.layout import DISMISSED, Outline
from lib_worker.project import Project
from lib_worker.reports import timestamp

_SHORTEST_REST = 0.25  # seconds
_SHARE = 5  # looking takes at most one part in this many of the time


def follow(
    project: Project, outlines: Sequence[Outline], ids: Sequence[str], **filters: Any
) -> Iterator[dict[str, Any]]:
    """Each move from now on. With `ids`: where those are now, then their moves, until none of them can move."""
    finder, onward = Finder(project), onward_bins(outlines)
    wanted = [finder.find(id) for id in ids]
    uids = {located.uid for located in wanted}
    stems = {stem(name) for located in wanted for name in (located.id, *(place.name for place in located.places))}

    def look() -> dict[Found, None]:
        places, _ = listing.select(project, outlines, bins=(*LIVE, DISMISSED), **filters)
        if ids:
            places = [p for p in places if stem(p.name) in stems and pointer.identify(p.folder)["uid"] in uids]
        return dict.fromkeys(places)

    before = {} if ids else look()
    while True:
        began = time.monotonic()
        now = look()
        names = {stem(place.name) for place in now}
        if (ids and not now) or any(stem(place.name) not in names for place in before):
            now = look()  # one that moves during a look can be missed by it
            names = {stem(place.name) for place in now}
        for place in before:
            if stem(place.name) not in names:
                yield {"at": timestamp(), "name": place.name, "bin": None, "note": f"has left {place.bin}"}
        for place in now:
            if place not in before:
                error = listing.row(place)["error"]
                note = error and f"{error['name']}: {error['message']}".partition("\n")[0]
                yield {"at": timestamp(), "name": place.name, "bin": str(place.bin), "note": note}
        if ids and not any(place.bin.name == "input" or place.bin in onward for place in now):
            return
        before = now
        time.sleep(max(_SHORTEST_REST, (time.monotonic() - began) * (_SHARE - 1)))
