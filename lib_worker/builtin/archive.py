"""`lib-worker:archive`: finished workpieces leave the bins."""

import hashlib
import os
from typing import Any

from pydantic import Field, field_validator

from lib_worker import faults
from lib_worker.bins import disk, lineage, pointer
from lib_worker.bins.manifest import Entry
from lib_worker.builtin.move_files import BinAddress
from lib_worker.context import Context
from lib_worker.definitions import Definition
from lib_worker.errors import FobError
from lib_worker.layout import ARCHIVE, Bin
from lib_worker.running.run_try import RunTry
from lib_worker.steps import define_step

_GROUP = 64


class Config(Definition):
    source_bin: BinAddress
    target_dir: str = Field(min_length=1)
    batch_size: int | None = Field(None, ge=1)

    @field_validator("source_bin")
    @classmethod
    def _finished(cls, text: str) -> str:
        if Bin.parse(text).name == "input":
            raise ValueError(f"{text} holds unfinished work. Archive from an output bin")
        return text


@define_step(slug=ARCHIVE, name="Archive")
def archive(ctx: Context, config: Config) -> dict[str, Any]:
    """Moves workpieces out of the bins into a folder, which may be on another filesystem."""
    host = RunTry.behind(ctx, ARCHIVE)
    source = Bin.parse(config.source_bin)
    shelf = _Shelf(host, source, os.path.realpath(os.path.expanduser(config.target_dir)))
    names, left = host.bench.ask("offer", source, config.batch_size)
    archived, problems = 0, []
    try:
        for start in range(0, len(names), _GROUP):
            entries = []
            for name in () if host.bench.gauge.stop else names[start : start + _GROUP]:
                try:
                    entries.append(shelf.entry(name))
                except FobError as error:
                    problems.append(f"{source}/{name}: {error}")
                except FileNotFoundError:
                    if disk.exists(f"{shelf.source_dir}/{name}"):
                        raise
            host.bench.channel.send("commit", entries)
            archived += len(entries)
    finally:
        host.bench.ask("durable")
        disk.remove(shelf.staging)
    if problems:
        raise FobError(f"{len(problems)} could not be archived. {problems[0]}")
    return {"archived_count": archived, "left_count": left + len(names) - archived}


class _Shelf:
    def __init__(self, host: RunTry, source: Bin, target_dir: str) -> None:
        stations = os.path.realpath(host.bench.project.stations_dir)
        if f"{target_dir}/".startswith(f"{stations}/"):
            raise FobError(f"target_dir {target_dir} is among the bins. Use a conveyor for that.")
        disk.make_folder(target_dir)
        if not os.access(target_dir, os.W_OK):
            raise FobError(f"target_dir {target_dir} cannot be written to.")
        self._host = host
        self._source = source
        self._target_dir = target_dir
        self._promised: set[str] = set()
        self.source_dir = str(host.bench.project.bin_dir(source))
        self.staging = f"{target_dir}/.fob-staging-{hashlib.sha256(os.fsencode(host.station_folder)).hexdigest()[:12]}"
        disk.remove(self.staging)  # copies that a crash left uncommitted
        self._by_rename = disk.make_by_rename(host.new_scratch(), self.staging)

    def entry(self, name: str) -> Entry:
        folder = f"{self.source_dir}/{name}"
        own = pointer.identify(folder)
        inputs = [(folder, own["uid"], os.lstat(folder).st_ino)]
        target = disk.free_name(f"{self._target_dir}/{name}")
        if target in self._promised:
            target = f"{self._target_dir}/{name[:50]}~{own['uid']}"
        self._promised.add(target)
        if self._source.name in ("output", "failed"):
            fate = lineage.fate(self._host.station_folder, self._host.assignment.run_id, own, "archived", path=target)
        else:  # a receipt says nothing of where its workpiece is now, and a dismissal must stay one
            fate = lineage.receipt_archived(self._host.station_folder, self._source, own, target)
        if self._by_rename:
            return Entry("done", [(folder, target, False)], (), inputs, [fate], needs=self.staging)
        copy, spent = f"{self.staging}/{pointer.new_uid()}", self._host.new_scratch()
        disk.copy_folder(folder, copy)
        faults.point("archive.copied")
        moves = [(folder, spent, False), (copy, target, False)]
        return Entry("done", moves, [copy], inputs, [fate], discard=[spent], needs=self.staging)
