"""A once-per-run step, inside a runner: its checkpoint, and the workpieces that it takes in."""

import os
import time
from collections.abc import Iterable
from typing import Any

from lib_worker import faults
from lib_worker.bins import creating, disk, ledger, names, pointer
from lib_worker.bins.manifest import Entry, Outcome, Signature, spent_source
from lib_worker.bins.progress import CHECKPOINT, WAIT, Checkpoint, Progress
from lib_worker.context import Context
from lib_worker.errors import FobError
from lib_worker.outcomes import Wait
from lib_worker.running.channel import Assignment
from lib_worker.running.trying import Bench, Try
from lib_worker.workpiece import NewWorkpiece

_HAND_IN_AFTER = 0.01  # seconds


def run_progress(station_folder: str, name: str) -> Progress:
    return Progress(f"{station_folder}/{names.PROGRESS}/{name}")


class StationTry(Try):
    """A try whose progress belongs to the station and not to a workpiece."""

    def _as_checkpoint(self) -> Checkpoint:
        return Checkpoint(
            station=self.station,
            identity=self.identity(),
            finished=[entry.slug for entry in self.assignment.station.steps[: self.place]],
            outputs=self.assignment.step_outputs,
        )

    def checkpoint(self) -> None:
        with self.lock:
            disk.make_folder(self.progress.folder)
            disk.sync_trees([self.progress.folder])
            if self.progress.checkpoint() != (checkpoint := self._as_checkpoint()):
                self.progress.save(CHECKPOINT, checkpoint)

    def call(self, place: int, offered: dict[str, Any]) -> Any:
        try:
            return super().call(place, offered)
        except Wait as wait:
            if wait.until is None:
                raise FobError("Only a workpiece can wait for a signal. Give this Wait seconds or until.") from None
            self.checkpoint()
            self.progress.save(WAIT, self.waiting(wait))
            raise


class RunTry(StationTry):
    def __init__(self, bench: Bench, assignment: Assignment, place: int) -> None:
        super().__init__(bench, assignment)
        self.place = place
        self.progress = run_progress(self.station_folder, f"run-{self.slot}")
        self._identity = assignment.run_id

    @classmethod
    def behind(cls, ctx: Context, slug: str) -> "RunTry":
        """For a built-in step that works on the bins themselves."""
        if not isinstance(ctx.host, cls):
            raise FobError(f"{slug} runs only as a step of a station.")
        return ctx.host

    def run(self) -> Any:
        if disk.exists(self.progress.folder):
            if checkpoint := self.progress.checkpoint():
                self._identity = checkpoint["identity"]
                disk.remove(f"{self.progress.folder}/{WAIT}")
            else:
                disk.remove(self.progress.folder)
        output = self.call(self.place, {"workpiece": None})
        if disk.exists(self.progress.folder):
            disk.discard(self.progress.folder, self.new_scratch())
        return output

    def identity(self) -> str:
        return self._identity

    def create(self, workpieces: Iterable[NewWorkpiece]) -> list[bool]:
        with self.lock, Intake(self) as intake:
            return [intake.take(new) for new in workpieces]


class Intake:
    """Takes workpieces in, in groups. All are durable when the block ends."""

    def __init__(self, host: RunTry) -> None:
        self._host = host
        path = f"{host.station_folder}/{names.REGISTRY}"
        self._registry = host.bench.registries.setdefault(path, ledger.Ledger(path))
        # Where this station goes on to work on workpieces, those are the ones that it means.
        later = host.assignment.kinds[host.place :]
        self._target = f"{host.station_folder}/{'output' if set(later) == {'run'} else 'input'}"
        self._keys: set[str] = set()
        self._entries: list[Entry] = []
        self._handed_in = 0.0

    def __enter__(self) -> "Intake":
        self._registry.refresh()
        return self

    def __exit__(self, *error: object) -> None:
        self.hand_in()
        if self._handed_in:
            self._host.bench.ask("durable")

    def knows(self, key: str) -> bool:
        return key in self._keys or key in self._registry

    def take(self, new: NewWorkpiece, source: tuple[str, Signature] | None = None) -> bool:
        """False if the key is known. `source` is an inbox file to remove in the same commit."""
        key = new.known_by
        if self.knows(key):
            return False
        host, own, folder = self._host, creating.pointer_for(new), self._host.new_scratch()
        run, id = host.assignment.run_id, own["workpiece_id"]
        own["source"] = host.bench.masker.value(own["source"])
        creating.write_files(folder, new)
        faults.point("intake.staging")
        creating.seal(folder, own, pointer.log_line(host.station, run, "workpiece_created"))
        line = ledger.line(self._registry.path, key, workpiece_id=id, uid=own["uid"], ts=own["seeded_at"], wr=run)
        self._keys.add(key)
        outcome: Outcome = "done" if self._target.endswith("output") else "other"
        self._add(outcome, folder, f"{self._target}/{id}", source, line)
        return True

    def set_aside(self, duplicate: NewWorkpiece, source: tuple[str, Signature]) -> None:
        """Keep a duplicate's files in `duplicates/`, and clear it from the inbox."""
        folder, target = self._host.new_scratch(), f"{self._host.station_folder}/{names.DUPLICATES}"
        creating.write_files(folder, duplicate)
        os.makedirs(target, exist_ok=True)
        self._add("other", folder, f"{target}/{duplicate.id}", source)

    def _add(
        self, outcome: Outcome, folder: str, target: str, source: tuple[str, Signature] | None, *lines: ledger.Line
    ) -> None:
        sources, spent = ([source], [spent_source(folder)]) if source else ([], [])
        self._entries.append(Entry(outcome, [(folder, target, False)], (folder,), (), lines, sources, spent))
        if time.monotonic() - self._handed_in > _HAND_IN_AFTER:
            self.hand_in()

    def hand_in(self) -> None:
        if self._entries:
            self._host.bench.channel.send("commit", self._entries)
            self._entries, self._handed_in = [], time.monotonic()
