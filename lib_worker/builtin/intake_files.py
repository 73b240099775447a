"""`lib-worker:intake_files`: one workpiece for each file in a folder."""

import hashlib
import os
import time
from collections import deque
from typing import Any

from pydantic import Field, field_validator

from lib_worker.bins import disk, names
from lib_worker.bins.creating import Scratch
from lib_worker.bins.manifest import Signature, signature
from lib_worker.context import Context
from lib_worker.definitions import Definition
from lib_worker.errors import FobError
from lib_worker.inbox import INTAKE_FILES, STUCK, Inbox, KeptSources, explain, note_problems, open_source
from lib_worker.layout import natural
from lib_worker.running.run_try import Intake, RunTry
from lib_worker.steps import define_step
from lib_worker.workpiece import NewWorkpiece

_IN_MEMORY = 1 << 20  # bytes; a larger file is hashed as it is copied
_LONG_BACKLOG = 1000
_backlogs: dict[Inbox, deque[str]] = {}
"""What a run with a `batch_size` left, so that the next need not list and sort a long inbox again."""


class Config(Definition):
    source_dir: str = Field(min_length=1)
    pattern: str = "*"
    recursive: bool = False
    settle_seconds: float = Field(2, ge=0, le=3600)
    keep_source: bool = False
    save_as: str | None = None
    batch_size: int | None = Field(None, ge=1)
    expect_at_least: int = Field(0, ge=0)

    @field_validator("save_as")
    @classmethod
    def _inside(cls, name: str | None) -> str | None:
        return name and names.check_writable(name)

    @field_validator("pattern")
    @classmethod
    def _names_only(cls, pattern: str) -> str:
        if "/" in pattern:
            raise ValueError("a pattern matches file names; for sub-folders, set recursive to true")
        return pattern

    def inbox(self) -> Inbox:
        folder = os.path.abspath(os.path.expanduser(self.source_dir))
        return Inbox(folder, self.pattern, self.recursive, self.settle_seconds, self.keep_source)


@define_step(slug=INTAKE_FILES, name="Take in files")
def intake_files(ctx: Context, config: Config) -> dict[str, Any]:
    """Makes a workpiece of each file in a folder. A file whose content was taken before is set aside."""
    if not isinstance(ctx.host, RunTry):
        raise FobError(f"{INTAKE_FILES} runs only as a step of a station.")
    inbox = config.inbox()._replace(keep_source=config.keep_source or ctx.dry_run)
    _check(inbox, ctx.host)
    with Intake(ctx.host) as intake:
        taking = _Taking(ctx.host, intake, inbox, config)
        backlog = _backlogs.pop(inbox, None) or deque(sorted(inbox.files(taking.problems), key=natural))
        taking.take_from(backlog)
    if len(backlog) > _LONG_BACKLOG:
        _backlogs[inbox] = backlog
    taking.note_what_stayed()
    if note_problems(f"{ctx.host.station_folder}/{names.STATION_STATE}", inbox, taking.problems):
        for path, why in taking.problems.items():
            ctx.log.warning("%s was left: %s", path, why)
    if taking.created < config.expect_at_least:
        raise FobError(
            f"expected at least {config.expect_at_least} new files in {inbox.folder}, and found {taking.created}."
        )
    return {
        "created_count": taking.created,
        "duplicate_count": taking.duplicates,
        "problem_count": len(taking.problems),
        "left_count": len(backlog) + len(taking.unsettled),
    }


def _check(inbox: Inbox, host: RunTry) -> None:
    real, temp = os.path.realpath(inbox.folder), os.path.realpath(host.bench.project.stations_dir)
    if not os.path.isdir(inbox.folder):
        problem = "it is missing. Make the folder, or correct source_dir"
    elif not os.access(inbox.folder, os.R_OK | os.X_OK):
        problem = "it cannot be read"
    elif not (inbox.keep_source or os.access(inbox.folder, os.W_OK)):
        problem = "files cannot be removed from it. Allow writing there, or set keep_source"
    elif f"{real}/".startswith(f"{temp}/") or (inbox.recursive and temp.startswith(f"{real.rstrip('/')}/")):
        problem = "it overlaps the bins. Use a folder of its own"
    else:
        return
    note_problems(f"{host.station_folder}/{names.STATION_STATE}", inbox, {inbox.folder: problem})
    raise FobError(f"the inbox {inbox.folder}: {problem}.")


class _Taking:
    def __init__(self, host: RunTry, intake: Intake, inbox: Inbox, config: Config) -> None:
        self._host = host
        self._intake = intake
        self._inbox = inbox
        self._config = config
        self._kept = KeptSources(f"{host.station_folder}/{names.STATION_STATE}")
        self._may_stay: dict[str, Signature] = {}
        self.created = self.duplicates = 0
        self.problems: dict[str, str] = {}
        self.unsettled: dict[str, os.stat_result] = {}

    def _may_go_on(self) -> bool:
        room = self._config.batch_size is None or self.created + self.duplicates < self._config.batch_size
        return room and not self._host.bench.gauge.stop

    def take_from(self, backlog: deque[str]) -> None:
        while backlog and self._may_go_on():
            self._try(backlog.popleft(), None)
        # Files that were copied in just before the run are worth one wait. Any that still change are left.
        if self.unsettled and self._may_go_on():
            now, first_sight = time.time(), self.unsettled
            wait = max(self._inbox.unsettled_for(status, now, now) for status in first_sight.values())
            self._intake.hand_in()
            self._host.bench.gauge.extend(max(wait, 0))
            time.sleep(max(wait, 0))
            self.unsettled = {}
            for path, status in first_sight.items():
                if self._may_go_on():
                    self._try(path, status)
                else:
                    self.unsettled[path] = status

    def note_what_stayed(self) -> None:
        """After the commit. A file that defies removal would otherwise be set aside as a duplicate for ever."""
        stayed = {path: taken for path, taken in self._may_stay.items() if disk.exists(path)}
        if stayed:
            self._kept.files |= stayed
            self._kept.save()

    def _try(self, path: str, seen_before: os.stat_result | None) -> None:
        try:
            fd = open_source(path)
        except FileNotFoundError:
            return
        except OSError as error:
            self.problems[path] = explain(error)
            return
        try:
            status, now = os.fstat(fd), time.time()
            if self._kept.files.get(path) == signature(status):
                if not self._inbox.keep_source:
                    self.problems[path] = STUCK
                return
            if (
                signature(seen_before) != signature(status)
                if seen_before
                else self._inbox.unsettled_for(status, now, now) > 0
            ):
                self.unsettled[path] = status
            elif obstacle := self._inbox.obstacle(path, fd, status):
                self.problems[path] = obstacle
            else:
                self._take(path, fd, status)
        except OSError as error:
            if disk.is_full(error):
                raise
            self.problems[path] = explain(error)
        finally:
            os.close(fd)

    def _take(self, path: str, fd: int, status: os.stat_result) -> None:
        content, digest = self._read(fd, status.st_size)
        try:
            # Not the change time: replacing the file's name changes that, and what we hold is still whole.
            if signature(os.fstat(fd))[:3] != signature(status)[:3]:
                self.unsettled[path] = status
                return
            name = path.rpartition("/")[2]
            new = NewWorkpiece(
                names.safe_id(os.path.splitext(name)[0]),
                source=path[len(self._inbox.folder) + 1 :],
                files={self._config.save_as or names.safe_file_name(name): content},
                key=f"sha256:{digest}",
                pointer={"original_name": name},
            )
            source = None if self._inbox.keep_source else (path, signature(status))
            if is_new := self._intake.take(new, source):
                self.created += 1
            else:
                self.duplicates += 1
                if source:
                    self._intake.set_aside(new, source)
            if self._inbox.keep_source or not is_new:
                self._may_stay[path] = signature(status)
        finally:
            if isinstance(content, Scratch):
                disk.remove(content)

    def _read(self, fd: int, size: int) -> tuple[bytes | Scratch, str]:
        if size <= _IN_MEMORY and len(data := os.pread(fd, size, 0)) == size:
            return data, hashlib.sha256(data).hexdigest()
        copy, digest = Scratch(self._host.new_scratch()), hashlib.sha256()
        try:
            with copy.open("xb") as target:
                while block := os.read(fd, _IN_MEMORY):
                    digest.update(block)
                    target.write(block)
        except BaseException:
            disk.remove(copy)
            raise
        return copy, digest.hexdigest()
