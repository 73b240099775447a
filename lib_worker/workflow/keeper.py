"""Checkpoints for a backend that needs one after every small piece of work."""

import copy
import os
import time
from collections.abc import Iterator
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
        self._stamps: dict[str, tuple[int, int, int] | None] = {}

    @property
    def watched(self) -> int:
        """How many files and folders each `keep` looks at."""
        return len(self._stamps)

    def keep(self) -> None:
        recent = time.time_ns() - _TICK_NS
        stamps, changed = {}, []
        for folder, skipped in self._folders.items():
            for path, status in _look(folder, skipped):
                stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
                if stamp != self._stamps.get(path):
                    changed.append(path)
                stamps[path] = stamp if status.st_ctime_ns < recent else None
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
        self._stamps, self._route = stamps, route


def _look(folder: str, skipped: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    """A folder and what is below it. Other threads may be removing things."""
    try:
        yield folder, os.lstat(folder)
        entries = [entry for entry in os.scandir(folder) if entry.name not in skipped]
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _look(entry.path, set())
        elif entry.is_file(follow_symlinks=False):
            try:
                yield entry.path, entry.stat()
            except FileNotFoundError:
                continue
