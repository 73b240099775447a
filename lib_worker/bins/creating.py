"""Staging new workpieces: taken in, split off or gathered."""

import os
from pathlib import Path, PosixPath
from typing import Any

from lib_worker import jsonio
from lib_worker.bins import disk, names, pointer
from lib_worker.workpiece import NewWorkpiece


class Scratch(PosixPath):
    """A file that is already in staging, and is moved instead of copied."""


def pointer_for(new: NewWorkpiece) -> pointer.Pointer:
    own = pointer.new_pointer(names.check_id(str(new.id)), new.source)
    return own | dict(new.pointer) | own if new.pointer else own


def write_files(folder: str, new: NewWorkpiece) -> None:
    """Make `folder`, with the workpiece's files. Nothing is left if one of them cannot be had."""
    os.mkdir(folder)
    try:
        for name, content in new.files.items():
            path = f"{folder}/{names.check_writable(name)}"
            if "/" in name:
                os.makedirs(os.path.dirname(path), exist_ok=True)
            if isinstance(content, bytes | bytearray | str):
                disk.write_new(path, content.encode() if isinstance(content, str) else content)
            elif isinstance(content, Scratch):
                disk.rename(content, path)
            elif isinstance(content, Path):
                disk.copy_file(content.resolve(), path)
            else:
                raise TypeError(f"the file {name!r} must be bytes, text or a Path, not {type(content).__name__}")
    except BaseException:
        disk.remove(folder)
        raise


def seal(folder: str, own: pointer.Pointer, log: bytes, outputs: dict[str, Any] | None = None) -> None:
    """Give a staged folder what makes it a workpiece."""
    disk.write(f"{folder}/{names.POINTER}", jsonio.encode(own) + b"\n")
    disk.write(f"{folder}/{names.LOG}", log)
    if outputs:
        write_outputs(folder, outputs)


def write_outputs(folder: str, outputs: dict[str, Any]) -> None:
    disk.write(f"{folder}/{names.OUTPUTS}", jsonio.encode(outputs) + b"\n")


class Offspring:
    """The workpieces that a split or a gathering has made so far. They are sealed and published together."""

    def __init__(self, folder: str, kept: list[tuple[str, pointer.Pointer]]) -> None:
        self._folder = folder
        self.made = list(kept)
        self._from_before = {key for key, _ in kept}
        self._asked: dict[str, int] = {}
        if disk.exists(folder):  # drop those made after the checkpoint
            for name in os.listdir(folder):
                if not name.isdecimal() or int(name) >= len(kept):
                    disk.remove(f"{folder}/{name}")
        os.makedirs(folder, exist_ok=True)

    def add(self, new: NewWorkpiece, maker: str = "") -> bool:
        """False for one that the same maker has made in an earlier try."""
        key = f"{maker} {new.known_by}"
        count = self._asked[key] = self._asked.get(key, 0) + 1
        if (numbered := f"{count}:{key}") in self._from_before:
            return False
        own = jsonio.plain(pointer_for(new))
        write_files(f"{self._folder}/{len(self.made)}", new)
        self.made.append((numbered, own))
        return True

    def pairs(self) -> list[tuple[str, str]]:
        return [(own["workpiece_id"], own["uid"]) for _, own in self.made]

    def publish(
        self, target: str, fields: dict[str, Any], log: bytes, outputs: dict[str, Any]
    ) -> list[tuple[str, str, bool]]:
        """Seal them all, with more `fields` in each pointer. Returns their moves to the folder `target`."""
        moves = []
        for number, (_, own) in enumerate(self.made):
            seal(f"{self._folder}/{number}", own | fields, log, outputs)
            moves.append((f"{self._folder}/{number}", f"{target}/{own['workpiece_id']}", False))
        return moves
