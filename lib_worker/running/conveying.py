"""Conveyors. The worker itself moves the folders, because it knows which of them are in hand."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lib_worker import faults
from lib_worker.bins import disk, pointer
from lib_worker.layout import Bin

if TYPE_CHECKING:
    from lib_worker.running.floor import Floor

_COUNTED_EXACTLY = 1000  # names left over; past that, a stray file counts as a workpiece


def offer(floor: "Floor", source: Bin, limit: int | None) -> tuple[list[str], int]:
    """The workpieces to take from a bin, in natural order, and how many that leaves."""
    listing = floor.listing(source)
    listing.refresh(force=limit is None)
    busy = floor.driver(source.station).input.busy if source.name == "input" else ()
    names: list[str] = []
    while limit is None or len(names) < limit:
        candidates = listing.first(None if limit is None else limit + len(busy))
        strays = [name for name in candidates if not pointer.is_workpiece(f"{listing.folder}/{name}")]
        listing.discard(strays)
        if not strays or limit is None:
            unwanted = {*strays, *busy}
            names = [name for name in candidates if name not in unwanted][:limit]
            break
    left = len(listing) - len(names)
    if 0 < left <= _COUNTED_EXACTLY:
        left = sum(pointer.is_workpiece(f"{listing.folder}/{name}") for name in listing.first(len(listing))) - len(
            names
        )
    return names, left


def convey(floor: "Floor", source: Bin, target: Bin, limit: int | None) -> tuple[list[str], int]:
    """Move workpieces; each rename is atomic, so this needs no manifest. Returns their names, and how many are left."""
    names, left = offer(floor, source, limit)
    source_dir, target_dir = floor.listing(source).folder, str(floor.project.bin_dir(target))
    disk.make_folder(target_dir)
    moved: list[tuple[str, str]] = []
    try:
        moved.extend(_move(names, source_dir, target_dir))
    finally:
        floor.moved(moved)
    if moved:
        disk.sync_all([target_dir, source_dir])
    return [os.path.basename(placed) for _, placed in moved], left


def _move(names: list[str], source_dir: str, target_dir: str) -> Iterator[tuple[str, str]]:
    for name in names:
        faults.point("conveyor.move")
        try:
            yield f"{source_dir}/{name}", disk.place(f"{source_dir}/{name}", f"{target_dir}/{name}")
        except FileNotFoundError:
            if disk.exists(f"{source_dir}/{name}"):
                raise
