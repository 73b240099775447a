"""Reading the bins without changing them. Safe beside a running worker, and light enough for `lines status`."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from lib_worker.bins.names import POINTER
from lib_worker.layout import BINS, Bin
from lib_worker.project import Project


class Found(NamedTuple):
    bin: Bin
    name: str
    folder: str
    is_workpiece: bool
    """False for a stray: a file, a link, or a folder with neither a pointer nor workpieces in it."""

    def __str__(self) -> str:
        return f"{self.bin}/{self.name}"


def _entries(folder: str) -> Iterator[tuple[str, bool, bool]]:
    """Each visible name, whether it is a folder, and whether it holds a pointer."""
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return
    try:
        with os.scandir(fd) as entries:
            for entry in entries:
                if (name := entry.name)[0] != ".":
                    is_folder = entry.is_dir(follow_symlinks=False)
                    held = is_folder and os.access(f"{name}/{POINTER}", os.F_OK, dir_fd=fd, follow_symlinks=False)
                    yield name, is_folder, held
    finally:
        os.close(fd)


def scan(project: Project, address: Bin) -> Iterator[Found]:
    """Everything in a bin and in its sub-bins."""
    folder = str(project.bin_dir(address))
    for name, is_folder, held in _entries(folder):
        if is_folder and not held and not address.sub and not os.path.exists(f"{folder}/{name}/log.jsonl"):
            yield from scan(project, address._replace(sub=name))
        else:
            yield Found(address, name, f"{folder}/{name}", held)


def count(folder: str, nested: bool = False) -> int | None:
    """The workpieces in a bin and its sub-bins; None if there is no such bin."""
    if not os.path.isdir(folder):
        return None
    total = 0
    for name, is_folder, held in _entries(folder):
        total += held or (is_folder and not nested and count(f"{folder}/{name}", nested=True)) or 0
    return total


def counts(project: Project, station: str) -> dict[str, int | None]:
    return {name: count(f"{project.stations_dir}/{station}/{name}") for name in BINS}
