"""Checkpoints for a backend that needs one after every small piece of work."""

import contextlib
import copy
import os
import time
from collections.abc import Container, Hashable, Iterator
from typing import TYPE_CHECKING, Any, cast

from lib_worker.bins import disk, names

if TYPE_CHECKING:
    from lib_worker.context import Context, Host
    from lib_worker.workpiece import Workpiece

_TICK_NS = 12_000_000  # file times come from a coarse clock, so a second write this soon may leave them the same
_SYNC_SINGLY = 32


class _WatchedHost:
    """Notes when user code makes a child or a claim, which only a whole checkpoint keeps."""

    def __init__(self, host: "Host") -> None:
        self._host = host
        self.changed = True

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._host, name)
        if name not in ("create", "claim"):
            return found

        def watched(argument: Any) -> Any:
            try:
                return found(argument)
            finally:
                self.changed = True

        return watched


class Keeper:
    """`keep` has the effect of `ctx.checkpoint()`, but after the first it syncs only the files that have changed.

    User code must be given `self.ctx`. `own` is the entry of `state_dir` that the backend syncs by itself.
    """

    def __init__(self, ctx: "Context", workpiece: "Workpiece | None", own: str) -> None:
        self._host = _WatchedHost(ctx.host)
        self.ctx = copy.copy(ctx)
        self.ctx.host = cast("Host", self._host)
        self._workpiece = workpiece
        self._route = ""
        self._folders = {os.fspath(ctx.state_dir): {own}}
        if workpiece:
            self._folders[os.fspath(workpiece.path)] = {names.LOG}
        self._stamps: dict[str, Hashable] = {}
        self._fresh: dict[str, Hashable] = {}
        """Files whose times could not yet be trusted at the last look, by their content."""

    @property
    def watched(self) -> int:
        """How many files and folders each `keep` looks at."""
        return len(self._stamps)

    def keep(self) -> None:
        recent = time.time_ns() - _TICK_NS
        stamps, fresh, changed = {}, {}, []
        for folder, skipped in self._folders.items():
            for path, stamp, status in _look(folder, skipped):
                stamps[path] = stamp
                is_same = stamp == self._stamps.get(path)
                if status and (status.st_ctime_ns >= recent or (is_same and path in self._fresh)):
                    content = _content(path, status)
                    is_same = is_same and content == self._fresh.get(path)
                    if status.st_ctime_ns >= recent:
                        fresh[path] = content
                if not is_same:
                    changed.append(path)
        route = self._workpiece.routed_to if self._workpiece else ""
        if self._host.changed or route != self._route or len(changed) > _SYNC_SINGLY:
            self._host.changed = False
            try:
                self.ctx.checkpoint()
            except BaseException:
                self._host.changed = True
                raise
        else:
            for path in changed:
                disk.sync(path)
        self._stamps, self._fresh, self._route = stamps, fresh, route


def _content(path: str, status: os.stat_result) -> Hashable:
    """For a file that is large or has gone, a value that equals no other."""
    with contextlib.suppress(OSError):
        if status.st_size < disk.SMALL_FILE:
            return hash(disk.read(path))
    return object()


def _look(folder: str, skipped: Container[str]) -> Iterator[tuple[str, Hashable, os.stat_result | None]]:
    """A folder and what is below it, each with a stamp, and files with their status. Other threads may be removing."""
    try:
        entries = [entry for entry in os.scandir(folder) if entry.name not in skipped]
    except (FileNotFoundError, NotADirectoryError):
        return
    yield folder, frozenset((entry.name, entry.inode()) for entry in entries), None
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _look(entry.path, ())
        elif entry.is_file(follow_symlinks=False):
            try:
                status = entry.stat()
            except FileNotFoundError:
                continue
            yield entry.path, (status.st_ino, status.st_size, status.st_ctime_ns), status
