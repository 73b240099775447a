"""Finding a workpiece without reading every bin, so that its page is quick however full they are."""

import contextlib

from fob_orc.pages.site import Visit
from fob_worker.inspection.finding import EVERYWHERE, Finder, stem
from fob_worker.monitoring.monitor import PATIENCE, Monitor
from lib_worker.bins import pointer
from lib_worker.bins.census import Found
from lib_worker.errors import DefinitionError, FobError
from lib_worker.layout import Bin
from lib_worker.project import Project


def place_in(project: Project, bin: Bin, name: str) -> Found | None:
    folder = f"{project.stations_dir}/{bin}/{name}"
    sound = name and not name.startswith(".") and "/" not in name and "\0" not in name and bin.name in EVERYWHERE
    return Found(bin, name, folder, True) if sound and pointer.is_workpiece(folder) else None


def place_at(project: Project, address: str) -> Found | None:
    bin, _, name = address.rpartition("/")
    with contextlib.suppress(DefinitionError):
        return place_in(project, Bin.parse(bin), name)
    return None


def meant(monitor: Monitor, visit: Visit) -> Found:
    """The workpiece that a form was about, and not a namesake that has taken its place since."""
    place = place_at(monitor.floor.project, visit["at"])
    if not place or pointer.identify(place.folder)["uid"] != visit["uid"]:
        raise FobError("It has moved on since the page was shown, so nothing was done.")
    return place


class QuickFinder(Finder):
    """Tries a name in each bin. Only the sub-bins, and names like `X~3`, come from the last count."""

    def __init__(self, monitor: Monitor, also: str = "", patience: float = PATIENCE) -> None:
        """`also` is one more name to try: a folder that was named by hand need not match its id."""
        super().__init__(monitor.floor.project)
        self._clashes: dict[Bin, dict[str, list[str]]] = {}
        self._also = also
        stocks = monitor.stocks(EVERYWHERE, patience)
        self.uncounted = any(reading.value is None for reading in stocks.values())
        for address, reading in stocks.items():
            self._clashes[address] = {}
            for shelf in reading.value or ():
                clashes = self._clashes[shelf.bin] = {}
                for name in shelf.clashes:
                    clashes.setdefault(stem(name), []).append(name)

    def alike(self, key: str) -> list[Found]:
        return [
            place
            for bin, clashes in self._clashes.items()
            for name in dict.fromkeys([key, f"{key}~2", *clashes.get(key, ()), self._also])
            if (place := place_in(self.project, bin, name))
        ]
