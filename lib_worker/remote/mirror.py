"""Keeping a folder the same at both ends of a wire, by sending what has changed."""

import hashlib
import os
from collections.abc import Mapping

from lib_worker.bins import disk
from lib_worker.errors import FobError
from lib_worker.remote.wire import PIECE, Wire

Mark = tuple[int, str] | None
"""A file's permissions and the digest of its content; None for a folder."""


class Mirror:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._shared: dict[str, Mark] = {}

    def send(self, wire: Wire) -> None:
        """Send the changes since the last time, in either direction. The other end takes all of them or none."""
        try:
            marks = self._send_changes(wire)
        except (OSError, FobError):
            wire.send("never mind")
            raise
        wire.send("end")
        self._shared = marks

    def _send_changes(self, wire: Wire) -> dict[str, Mark]:
        entries = {entry.path[len(self.folder) + 1 :]: entry for entry in disk.walk(self.folder)}
        for name, mark in self._shared.items():
            if name not in entries or entries[name].is_dir(follow_symlinks=False) != (mark is None):
                wire.send("remove", name)
        marks: dict[str, Mark] = {}
        for name, entry in entries.items():
            disk.check_plain(entry)
            if entry.is_dir():
                marks[name] = None
                if self._shared.get(name, ()) is not None:
                    wire.send("folder", name)
            # By content: file times are too coarse to show a quick change.
            elif (known := self._shared.get(name)) and known == _mark(entry.path):
                marks[name] = known
            else:
                marks[name] = _send_file(wire, name, entry.path)
        return marks

    def receive(self, wire: Wire, scratch: str, *, durably: bool = False) -> None:
        """Files gather in the free path `scratch`, so a transfer that breaks off changes nothing."""
        changes: list[tuple[str, str, Mark]] = []
        os.makedirs(scratch)
        try:
            while (message := wire.receive())[0] != "end":
                if message[0] == "never mind":
                    return
                kind, name = message[0], _inside(message[1])
                mark = _receive_file(wire, f"{scratch}/{len(changes)}", message[2]) if kind == "file" else None
                changes.append((kind, name, mark))
            if durably and changes:
                disk.sync_trees([scratch])
            for number, (kind, name, mark) in enumerate(changes):
                self._apply(kind, name, mark, f"{scratch}/{number}")
        finally:
            disk.remove(scratch)

    def _apply(self, kind: str, name: str, mark: Mark, draft: str) -> None:
        # No path leads through a link: a folder that holds one cannot be sent, and no message makes one.
        path = f"{self.folder}/{name}"
        if kind == "remove":
            disk.remove(path)
            self._shared.pop(name, None)
            return
        os.makedirs(os.path.dirname(path) if mark else path, exist_ok=True)
        if mark:
            disk.rename(draft, path)
        self._shared[name] = mark


def send_files(wire: Wire, paths: Mapping[str, str]) -> None:
    """Fill an empty mirror with chosen files, by the names that they get there."""
    for name, path in paths.items():
        _send_file(wire, name, path)
    wire.send("end")


def _inside(name: str) -> str:
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise FobError(f"{name[:200]!r} came from Dask, and is not a path inside the workpiece.")
    return name


def _mark(path: str) -> Mark:
    with open(path, "rb") as file:
        return os.fstat(file.fileno()).st_mode & 0o777, hashlib.file_digest(file, "sha256").hexdigest()


def _send_file(wire: Wire, name: str, path: str) -> Mark:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        mode = os.fstat(file.fileno()).st_mode & 0o777
        wire.send("file", name, mode)
        try:
            while piece := file.read(PIECE):
                digest.update(piece)
                wire.send("piece", body=piece)
        finally:
            wire.send("piece")
    return mode, digest.hexdigest()


def _receive_file(wire: Wire, path: str, mode: int) -> Mark:
    digest, mode = hashlib.sha256(), mode & 0o777 | 0o400
    with open(path, "xb") as file:
        while wire.receive() and wire.body:
            digest.update(wire.body)
            file.write(wire.body)
        os.fchmod(file.fileno(), mode)
    return mode, digest.hexdigest()
