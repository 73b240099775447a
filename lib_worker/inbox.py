"""A folder that other programs write files into: which of them are ready to be taken."""

import contextlib
import fcntl
import fnmatch
import json
import math
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from lib_worker import jsonio
from lib_worker.bins import disk, names
from lib_worker.bins.manifest import Signature, signature

INTAKE_FILES = "lib-worker:intake_files"
PROBLEMS = "intake-problems.json"
KEPT_SOURCES = "intake-kept.json"

_LITTER = re.compile(
    r"\.|~\$|(thumbs\.db|desktop\.ini|@eaDir|\$recycle\.bin|lost\+found)$|.*(\.(part|partial|filepart|crdownload|tmp|swp)|~)$",
    re.IGNORECASE | re.DOTALL,
)


class Inbox(NamedTuple):
    folder: str
    pattern: str
    recursive: bool
    settle_seconds: float
    keep_source: bool

    def files(self) -> Iterator[str]:
        """The paths of the files that match. Raises OSError if the inbox itself cannot be read."""
        matches = re.compile(fnmatch.translate(self.pattern), re.IGNORECASE).match
        folders = [self.folder]
        for folder in folders:
            with contextlib.suppress(*(() if folder == self.folder else (OSError,))), os.scandir(folder) as entries:
                for entry in entries:
                    if _LITTER.match(entry.name):
                        continue
                    if entry.is_file(follow_symlinks=False):
                        if matches(entry.name):
                            yield entry.path
                    elif self.recursive and entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)

    def unsettled_for(self, status: os.stat_result, now: float, unchanged_since: float) -> float:
        """Seconds until a file has been left alone for long enough.

        The change time is used because no writer can set it. Where another machine's clock wrote it and it lies in the
        future, our own sight of the file counts instead.
        """
        return min(status.st_ctime, unchanged_since) + self.settle_seconds - now if self.settle_seconds else 0

    def obstacle(self, fd: int, status: os.stat_result) -> str | None:
        """Why a file that has settled and could be opened still cannot be taken."""
        if not stat.S_ISREG(status.st_mode):
            return "it is not a plain file"
        if self.settle_seconds and not status.st_size:
            return "it is empty"
        return "another program has it open for writing" if _has_writer(fd) else None


def open_source(path: str) -> int:
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _has_writer(fd: int) -> bool:
    """Linux refuses a read lease on a file that is open for writing. Elsewhere, only settling protects."""
    if sys.platform == "linux":
        try:
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # the default, if a writer comes just now, would kill us
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            return _leases_work(fd)
        except OSError:
            pass
    return False


def _leases_work(fd: int) -> bool:
    """NFS and SMB refuse a lease for reasons of their own, so a refusal there says nothing."""
    device = os.fstat(fd).st_dev
    with open("/proc/self/mountinfo") as mounts:
        for mount in mounts:
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return not mount.partition(" - ")[2].startswith(("nfs", "cifs", "smb"))
    return True


def read_problems(state_folder: disk.StrPath) -> dict[str, dict[str, str]]:
    """For each inbox of a station, the files that cannot be taken, and why."""
    try:
        return dict(json.loads(disk.read(f"{state_folder}/{PROBLEMS}")))
    except (OSError, ValueError):
        return {}


def note_problems(state_folder: str, inbox: Inbox, problems: dict[str, str]) -> bool:
    """Keep them where `lines status` looks. Returns whether they are news."""
    known = read_problems(state_folder)
    if known.get(inbox.folder, {}) == problems:
        return False
    with contextlib.suppress(OSError):
        os.makedirs(state_folder, exist_ok=True)
        disk.write_durably(f"{state_folder}/{PROBLEMS}", jsonio.encode(known | {inbox.folder: problems}, indent=True))
    return True


class KeptSources:
    """With `keep_source`: the files that were taken and have not changed since, so that they need not be read again.

    Only a hint. It is void once the registry has been cut back.
    """

    def __init__(self, state_folder: str) -> None:
        self._path = f"{state_folder}/{KEPT_SOURCES}"
        self._registry = f"{os.path.dirname(state_folder)}/{names.REGISTRY}"
        self.files: dict[str, Signature] = {}
        with contextlib.suppress(OSError, ValueError, KeyError):
            stored = json.loads(disk.read(self._path))
            if os.path.getsize(self._registry) >= stored["registry_bytes"]:
                self.files = {path: tuple(taken) for path, taken in stored["files"].items()}

    def save(self) -> None:
        with contextlib.suppress(OSError):
            stored = {"registry_bytes": os.path.getsize(self._registry), "files": self.files}
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            disk.write_durably(self._path, jsonio.encode(stored))


class Lookout:
    """Tells a watched station whether a run would find anything to take."""

    def __init__(self, state_folder: str) -> None:
        self._state_folder = state_folder
        self._first_seen: dict[str, tuple[Signature, float]] = {}
        self.news: list[str] = []
        """Problems that nobody has been told of."""

    def next_ready(self, inbox: Inbox, now: float) -> float:
        """When a file will be ready, at the earliest; `now` if one is."""
        kept = KeptSources(self._state_folder).files if inbox.keep_source else {}
        earliest, problems = math.inf, {}
        try:
            for path in inbox.files():
                try:
                    status = os.lstat(path)
                    if kept.get(path) == signature(status):
                        continue
                    if (wait := inbox.unsettled_for(status, now, self._unchanged_since(path, status, now))) > 0:
                        earliest = min(earliest, now + wait)
                        continue
                    with open(open_source(path), "rb") as file:
                        if not (obstacle := inbox.obstacle(file.fileno(), status)):
                            return now
                    problems[path] = obstacle
                except FileNotFoundError:
                    continue
                except OSError as error:
                    problems[path] = explain(error)
        except OSError as error:
            problems[inbox.folder] = explain(error)
        if note_problems(self._state_folder, inbox, problems):
            self.news += [f"{path}: {why}" for path, why in problems.items()]
        if earliest == math.inf:
            self._first_seen.clear()
        return earliest

    def _unchanged_since(self, path: str, status: os.stat_result, now: float) -> float:
        if status.st_ctime <= time.time():
            return math.inf
        if path not in self._first_seen or self._first_seen[path][0] != signature(status):
            self._first_seen[path] = signature(status), now
        return self._first_seen[path][1]


def explain(error: OSError) -> str:
    return "it is missing" if isinstance(error, FileNotFoundError) else f"it cannot be read: {error.strerror}"
