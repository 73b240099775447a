"""Unfinished work. A workpiece keeps it in its own `.progress` folder, so that it follows any move by hand.

checkpoint.json   which steps have finished, and what they returned
wait.json         why it is set aside, until when, and any signal
log.jsonl         its log so far, while the input's own log stays untouched
work/             the working copy, when it is not in `doing`
state/<slot>/     each step's `ctx.state_dir`
children/<n>/     children that are not published yet
"""

import hashlib
import json
import os
from typing import Any, NotRequired, TypedDict

from lib_worker import jsonio
from lib_worker.bins import disk, names, pointer
from lib_worker.bins.listing import visible
from lib_worker.bins.manifest import Move

CHECKPOINT = "checkpoint.json"
WAIT = "wait.json"


class Checkpoint(TypedDict):
    station: str
    identity: str
    finished: list[str]
    """The slugs of the steps that need not run again."""
    outputs: dict[str, Any]
    input: NotRequired[tuple[str, str]]
    route: NotRequired[str]
    children: NotRequired[list[tuple[str, dict[str, Any]]]]
    claims: NotRequired[dict[str, str]]


class Waiting(TypedDict):
    until: float | None
    """Seconds since the epoch; None waits for a signal."""
    since: float
    reason: str
    slot: str
    """See `Station.slots`."""
    step: str
    attempt: int
    """The number of the next try."""
    crashes: int
    scope: str
    details: dict[str, Any]
    signal: NotRequired[Any]


class Progress:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.work = f"{folder}/work"
        self.state = f"{folder}/state"
        self.children = f"{folder}/children"
        self.log = f"{folder}/{names.LOG}"

    @classmethod
    def of(cls, workpiece_folder: disk.StrPath) -> "Progress":
        return cls(f"{workpiece_folder}/{names.PROGRESS}")

    @classmethod
    def kept(cls, station_folder: disk.StrPath, uid: str) -> "Progress | None":
        """What a station kept of a workpiece's latest finished pass."""
        path, latest, number = f"{station_folder}/{names.KEPT}/{uid}", None, 1
        while disk.exists(folder := path if number == 1 else f"{path}~{number}"):
            latest, number = cls(folder), number + 1
        return latest

    def _read(self, name: str, kind: Any) -> Any:
        try:
            found = json.loads(disk.read(f"{self.folder}/{name}"))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError):
            found = None
        if not isinstance(found, dict) or not kind.__required_keys__ <= found.keys():
            raise pointer.Damaged(f"{names.PROGRESS}/{name} cannot be read. Start again with `retry --fresh`.")
        return found

    def checkpoint(self) -> Checkpoint | None:
        found: Checkpoint | None = self._read(CHECKPOINT, Checkpoint)
        return found

    def waiting(self) -> Waiting | None:
        try:
            found: Waiting | None = self._read(WAIT, Waiting)
        except pointer.Damaged:
            return None  # its step will say again whether it must wait
        return found

    def begun(self) -> list[str]:
        """The slots of the steps that have left something in their `state_dir`."""
        return [slot for slot in visible(self.state) if visible(f"{self.state}/{slot}")]

    def has_checkpoint(self) -> bool:
        return disk.exists(f"{self.folder}/{CHECKPOINT}")

    def save(self, name: str, content: Checkpoint | Waiting) -> None:
        disk.write_durably(f"{self.folder}/{name}", jsonio.encode(content, indent=True))

    def stage(self, name: str, content: Checkpoint | Waiting) -> Move:
        """Write a file that a commit will put in place."""
        disk.write(f"{self.folder}/{name}.next", jsonio.encode(content, indent=True))
        return f"{self.folder}/{name}.next", f"{self.folder}/{name}", True

    def forget(self) -> None:
        """Drop the checkpoint and all that belongs to it. The log and the wait stay."""
        for path in f"{self.folder}/{CHECKPOINT}", self.work, self.state, self.children:
            disk.remove(path)


def fingerprint(folder: str, known: tuple[str, str] | None = None) -> tuple[str, str]:
    """A digest of a workpiece's file times and one of its content, which is read only if the times are new."""
    files = []
    for entry in os.scandir(folder):
        if entry.name not in (names.PROGRESS, names.LOG):
            below = disk.walk(entry.path) if entry.is_dir(follow_symlinks=False) else [entry]
            files += [(each.path[len(folder) :], each) for each in below if each.is_file(follow_symlinks=False)]
    files.sort(key=lambda file: file[0])
    times = [(name, entry.stat().st_size, entry.stat().st_ctime_ns) for name, entry in files]
    quick = hashlib.sha256(ascii(times).encode()).hexdigest()
    if known and known[0] == quick:
        return known
    content = hashlib.sha256()
    for name, entry in files:
        with open(entry.path, "rb") as file:
            content.update(ascii((name, hashlib.file_digest(file, "sha256").digest())).encode())
    return quick, content.hexdigest()
