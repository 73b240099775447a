"""A folder that other programs write files into: which of them are ready to be taken."""

import contextlib
import fcntl
import fnmatch
import functools
import json
import math
import os
import re
import signal
import stat
import sys
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from lib_worker import jsonio
from lib_worker.bins import disk, names
from lib_worker.bins.manifest import Signature, signature

INTAKE_FILES = "lib-worker:intake_files"
PROBLEMS = "intake-problems.json"
KEPT_SOURCES = "intake-kept.json"
STUCK = "it was taken, but cannot be removed. Delete it by hand"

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

    def files(self, problems: dict[str, str]) -> Iterator[str]:
        """The paths of the files that match. A folder that cannot be read is added to `problems`."""
        matches = re.compile(fnmatch.translate(unicodedata.normalize("NFC", self.pattern)), re.IGNORECASE).match
        folders = [self.folder]
        for folder in folders:
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if _LITTER.match(entry.name):
                            continue
                        if entry.is_file(follow_symlinks=False):
                            if matches(unicodedata.normalize("NFC", entry.name)):
                                yield entry.path
                        elif self.recursive and entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
            except OSError as error:
                if folder == self.folder or not isinstance(error, FileNotFoundError):
                    problems[folder] = explain(error)

    def unsettled_for(self, status: os.stat_result, now: float, unchanged_since: float) -> float:
        """Seconds until a file, which we have seen unchanged since some time, has been left alone for long enough."""
        since = status.st_ctime if _dated_here(status, now) else unchanged_since
        return since + self.settle_seconds - now if self.settle_seconds else 0

    def obstacle(self, path: str, fd: int, status: os.stat_result) -> str | None:
        """Why a file that has settled and could be opened still cannot be taken."""
        if not stat.S_ISREG(status.st_mode):
            return "it is not a plain file"
        if self.settle_seconds and not status.st_size:
            return "it is empty"
        if not (self.keep_source or os.access(os.path.dirname(path), os.W_OK)):
            return "it cannot be removed. Allow writing in its folder, or set keep_source"
        # NFS and SMB refuse a lease for reasons of their own, so a refusal there says nothing.
        if not _is_share(status.st_dev) and _has_writer(fd):
            return "another program has it open for writing"
        return None


def _dated_here(status: os.stat_result, now: float) -> bool:
    """No writer can set the change time, but on a share it comes from a clock that may be behind ours or ahead."""
    return status.st_ctime <= now and not _is_share(status.st_dev)


@functools.cache
def _is_share(device: int) -> bool:
    with contextlib.suppress(FileNotFoundError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for mount in mounts:
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return mount.partition(" - ")[2].startswith(("nfs", "cifs", "smb", "ceph", "9p", "fuse."))
    return False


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
            return True
        except OSError:
            pass
    return False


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
    """The files that were taken and are still in the inbox, unchanged, so that they need not be read again.

    They stay because of `keep_source`, or because they could not be removed. Only a hint. It is void once the registry
    has been cut back.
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
            files = {path: taken for path, taken in self.files.items() if disk.exists(path)}
            stored = {"registry_bytes": os.path.getsize(self._registry), "files": files}
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            disk.write_durably(self._path, jsonio.encode(stored))


class Lookout:
    """Tells a watched station whether a run would find anything to take."""

    def __init__(self, state_folder: str) -> None:
        self._state_folder = state_folder
        self._first_seen: dict[Inbox, dict[str, tuple[Signature, float]]] = {}
        self.news: list[str] = []
        """Problems that nobody has been told of."""

    def next_ready(self, inbox: Inbox, now: float) -> float:
        """When a file will be ready, at the earliest; `now` if one is."""
        kept = KeptSources(self._state_folder).files
        before, seen = self._first_seen.pop(inbox, {}), dict[str, tuple[Signature, float]]()
        self._first_seen[inbox] = seen
        earliest, problems = math.inf, dict[str, str]()
        for path in inbox.files(problems):
            try:
                status = os.lstat(path)
                if kept.get(path) == (current := signature(status)):
                    if not inbox.keep_source:
                        problems[path] = STUCK
                    continue
                seen[path] = before[path] if path in before and before[path][0] == current else (current, now)
                if (wait := inbox.unsettled_for(status, now, seen[path][1])) > 0:
                    earliest = min(earliest, now + wait)
                    continue
                with open(open_source(path), "rb") as file:
                    if not (obstacle := inbox.obstacle(path, file.fileno(), status)):
                        return now
                problems[path] = obstacle
            except FileNotFoundError:
                continue
            except OSError as error:
                problems[path] = explain(error)
        if note_problems(self._state_folder, inbox, problems):
            self.news += [f"{path}: {why}" for path, why in problems.items()]
        return earliest


def explain(error: OSError) -> str:
    return "it is missing" if isinstance(error, FileNotFoundError) else f"it cannot be read: {error.strerror}"
