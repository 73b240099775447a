"""What lies in a bin, and since when. Each look starts from the last one, and reads only what is new."""

import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from fob_worker.inspection import listing
from lib_worker.bins import pointer
from lib_worker.bins.census import Found
from lib_worker.bins.listing import visible
from lib_worker.layout import SUB_BIN, Bin
from lib_worker.project import Project


class Shelf(NamedTuple):
    """A bin without its sub-bins, or one of those. Never changed once it is made."""

    bin: Bin
    folder: str
    size: int
    arrivals: dict[str, float]
    """By name, oldest first."""
    clashes: list[str]
    """The names like `X~2`."""
    others: list[str]
    settled: int | None
    """The folder's time of change, if that proves that nothing has come or gone since."""

    def place(self, name: str) -> Found:
        return Found(self.bin, name, f"{self.folder}/{name}", True)


Stock = list[Shelf]
"""A bin and its sub-bins; empty if there is no such bin."""


def take(project: Project, address: Bin, last: Stock | None, *, named: bool = True) -> Stock:
    """Unless `named`, it only counts folders: receipts pile up without end."""
    before = {shelf.bin: shelf for shelf in last or ()}

    def look(bin: Bin) -> Iterator[Shelf]:
        folder = str(project.bin_dir(bin))
        try:
            changed = os.stat(folder).st_mtime_ns
        except (FileNotFoundError, NotADirectoryError):
            return
        old = before.get(bin) or Shelf(bin, folder, 0, {}, [], [], None)
        # A folder that is filled by hand becomes a workpiece without changing its bin.
        same = changed == old.settled and not any(pointer.is_workpiece(f"{folder}/{name}") for name in old.others)
        shelf = old if same else _restocked(old, changed, named)
        yield shelf
        for name in () if bin.sub else shelf.others:
            if SUB_BIN.fullmatch(name) and os.path.isdir(path := f"{folder}/{name}") and not os.path.islink(path):
                yield from look(bin._replace(sub=name))

    return list(look(address))


def _restocked(old: Shelf, changed: int, named: bool) -> Shelf:
    # File times are coarse: only one that is already old proves that no later change will share it.
    settled = changed if time.time_ns() - changed > 2e9 else None
    names = visible(old.folder)
    clashes = [name for name in names if "~" in name]
    if not named:
        return old._replace(size=len(names), clashes=clashes, settled=settled)
    present = set(names)
    known = {name: at for name, at in old.arrivals.items() if name in present}
    # A namesake may have taken a place between two looks. That matters for the oldest, and for any that failed anew.
    for name in list(known):
        if listing.arrived(old.place(name)) != known[name]:
            del known[name]
        elif old.bin.name != "failed":
            break
    new, others = [], []
    for name in present.difference(known):
        if not pointer.is_workpiece(f"{old.folder}/{name}"):
            others.append(name)
        elif at := listing.arrived(old.place(name)):
            new.append((at, name))
    known.update((name, at) for at, name in sorted(new))
    return Shelf(old.bin, old.folder, len(known), known, clashes, others, settled)


def size(stock: Stock) -> int:
    return sum(shelf.size for shelf in stock)


def oldest(stock: Stock) -> float | None:
    return min((next(iter(shelf.arrivals.values())) for shelf in stock if shelf.arrivals), default=None)


class Cause(NamedTuple):
    station: str
    step: str
    text: str


class Failures(NamedTuple):
    stock: Stock
    known: dict[tuple[str, str], tuple[float, Cause]]
    """By sub-bin and name: when it failed, and why."""
    groups: dict[Cause, list[tuple[str, str]]]
    """Oldest first."""


def failures(project: Project, station: str, last: Failures | None) -> Failures:
    stock = take(project, Bin(station, "failed"), last.stock if last else None)
    if last and stock == last.stock:
        return last
    found, causes = Failures(stock, {}, {}), {cause: cause for cause in (last.groups if last else ())}
    for shelf in stock:
        for name, at in shelf.arrivals.items():
            key = shelf.bin.sub, name
            if not (last and (told := last.known.get(key)) and told[0] == at):
                group = listing.causes([shelf.place(name)])[0]
                cause = Cause(station, group["step"] or "", group["cause"])
                told = at, causes.setdefault(cause, cause)
            found.known[key] = told
            found.groups.setdefault(told[1], []).append(key)
    return found
