"""A gathering step, inside a runner: many workpieces in, and what it creates out, in one commit."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from lib_worker import faults
from lib_worker.bins import creating, disk, lineage, pointer
from lib_worker.bins.manifest import Entry, Move
from lib_worker.bins.passage import Passage
from lib_worker.bins.progress import WAIT, Checkpoint
from lib_worker.errors import FobError
from lib_worker.outcomes import Dismiss
from lib_worker.running.channel import Assignment
from lib_worker.running.run_try import StationTry, run_progress
from lib_worker.running.trying import Bench
from lib_worker.workpiece import NewWorkpiece, Workpiece, Workpieces

GATHERING = "gather-"
"""How the name of a gathering's progress folder starts."""


class Gathering(NamedTuple):
    members: list[str]
    """Folder names in `input`."""
    parent: str | None = None
    missing: tuple[str, ...] = ()
    family: dict[str, Any] | None = None
    """The parent's own place among siblings, which what is created takes over."""

    def progress_name(self) -> str:
        return GATHERING + hashlib.sha256(ascii(self.members).encode()).hexdigest()[:24]


def _read_only(*_: object) -> NoReturn:
    raise FobError("The members of a gathering are read-only. Create a workpiece with what you make of them.")


class Member(Workpiece):
    def __init__(self, passage: Passage, scratch: Callable[[], str]) -> None:
        super().__init__(passage.folder, passage.pointer, _read_only)
        self._scratch = scratch
        self._copy: str | None = None

    @property
    def path(self) -> Path:
        """A copy, made when first asked for, so that nothing written there reaches the receipt."""
        if not self._copy:
            disk.copy_folder(self._folder, copy := self._scratch())
            self._copy = copy
        return Path(self._copy)

    def write_json(self, name: str, value: Any) -> None:
        _read_only()

    def route(self, name: str) -> None:
        _read_only()


class GatherTry(StationTry):
    def __init__(self, bench: Bench, assignment: Assignment, place: int, gathering: Gathering) -> None:
        super().__init__(bench, assignment)
        self.place = place
        self.gathering = gathering
        self.progress = run_progress(self.station_folder, gathering.progress_name())
        self.members: list[Passage] = []
        self._copies = self.new_scratch()

    def run(self) -> list[str]:
        """If some members are damaged or gone, the step is not called, and the others are returned."""
        self._check_members()
        if len(self.members) < len(self.gathering.members):
            return [member.name for member in self.members]
        self.bench.channel.send("commit", [self._gather()])
        return []

    def _gather(self) -> Entry:
        checkpoint = self.progress.checkpoint()
        if not checkpoint or checkpoint["identity"] != self.identity():
            self.progress.forget()
            checkpoint = None
        disk.remove(f"{self.progress.folder}/{WAIT}")
        self.products = creating.Offspring(self.progress.children, checkpoint["children"] if checkpoint else [])
        workpieces = Workpieces(
            Member(member, lambda: f"{self._copies}/{pointer.new_uid()}") for member in self.members
        )
        workpieces.parent, workpieces.missing = self.gathering.parent, list(self.gathering.missing)
        os.mkdir(self._copies)
        try:
            output = self.call(self.place, {"workpieces": workpieces})
        except Dismiss as dismissal:
            return _as_one([member.dismissed(self.mask(str(dismissal))) for member in self.members])
        finally:
            disk.remove(self._copies)
        faults.point("gather.step_done")
        outputs = {} if output is None else {self.slug: output}
        return self._replace_members(outputs) if self.products.made else self._pass_members_on(outputs)

    def _check_members(self) -> None:
        """A damaged member fails alone."""
        damaged = []
        for name in self.gathering.members:
            member = Passage(self.station_folder, name, self.assignment.run_id)
            if member.present():
                try:
                    member.look()
                    member.pointer = pointer.read_pointer(member.folder)[0]
                    for entry in disk.walk(member.folder):
                        disk.check_plain(entry)
                    self.members.append(member)
                except FobError as error:
                    damaged.append(member.failed(self.failure(error)))
        if damaged:
            self.bench.channel.send("commit", damaged)

    def _replace_members(self, outputs: dict[str, Any]) -> Entry:
        ids = [member.pointer["workpiece_id"] for member in self.members]
        fields = {"members": ids, "member_uids": [member.pointer["uid"] for member in self.members]}
        born = self.members[0].event("workpiece_created", {"members": len(ids)})
        moves = self.products.publish(
            f"{self.station_folder}/output", (self.gathering.family or {}) | fields, born, outputs
        )
        # The receipts come first: a member that is moved away at the last instant then stops it all.
        receipts, scratch = self._receipts()
        return self._entry(receipts + moves, [self.progress.children], scratch, self.products.pairs())

    def _pass_members_on(self, outputs: dict[str, Any]) -> Entry:
        moves, scratch = self._receipts()
        for member in self.members:
            member.stage()
            if outputs:
                creating.write_outputs(
                    member.work, Workpiece(member.work, member.pointer, _read_only).outputs | outputs
                )
            member.finish_copy(None)
            moves.append((member.work, f"{self.station_folder}/output/{member.name}", False))
        return self._entry(moves, [member.work for member in self.members], scratch, [])

    def _receipts(self) -> tuple[list[Move], list[str]]:
        parts = [member.to_done(keep_state=False) for member in self.members]
        return [move for moves, _ in parts for move in moves], [folder for _, folders in parts for folder in folders]

    def _entry(self, moves: list[Move], staged: list[str], scratch: list[str], into: list[tuple[str, str]]) -> Entry:
        run, spent = self.assignment.run_id, self.new_scratch()
        pointers = [member.pointer for member in self.members]
        if self.gathering.missing and not into:  # later fates will hide that they have passed here
            pointers += [own | {"uid": f"{own['uid']}@{self.station}"} for own in pointers]
        return Entry(
            "done",
            [*moves, (self.progress.folder, spent, False)],
            staged,
            [each for member in self.members for each in member.inputs],
            [lineage.fate(self.station_folder, run, own, "gathered", into=into) for own in pointers],
            discard=[*scratch, spent],
        )

    def identity(self) -> str:
        uids = sorted(member.pointer["uid"] for member in self.members)
        return hashlib.sha256(" ".join(uids).encode()).hexdigest()

    def _as_checkpoint(self) -> Checkpoint:
        return super()._as_checkpoint() | {"children": list(self.products.made)}

    def create(self, workpieces: Iterable[NewWorkpiece]) -> list[bool]:
        with self.lock:
            return [self.products.add(new) for new in workpieces]


def _as_one(entries: list[Entry]) -> Entry:
    return entries[0]._replace(
        moves=[move for entry in entries for move in entry.moves],
        staged=[folder for entry in entries for folder in entry.staged],
        inputs=[each for entry in entries for each in entry.inputs],
        lines=[line for entry in entries for line in entry.lines],
    )
