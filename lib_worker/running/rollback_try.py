"""Undoing a workpiece's steps at one station, inside a runner."""

import os
from collections.abc import Mapping
from typing import Any

from lib_worker import jsonio
from lib_worker.bins import disk, pointer
from lib_worker.bins.progress import Progress
from lib_worker.context import Context
from lib_worker.parameters import asked_by
from lib_worker.running.channel import Assignment
from lib_worker.running.plan import step_config
from lib_worker.running.trying import Bench, Try
from lib_worker.steps import call_by_name
from lib_worker.workpiece import Workpiece


class RollbackTry(Try):
    """`progress` holds the steps' state. They see a scratch copy of `folder`, so no bin changes."""

    def __init__(self, bench: Bench, assignment: Assignment, folder: str, progress: str) -> None:
        super().__init__(bench, assignment)
        self.progress = Progress(progress)
        self._folder = folder
        self._copy = self.new_scratch()

    def run(self) -> dict[str, Any]:
        """What each step's rollback returned, by slug."""
        disk.copy_folder(self._folder, self._copy)
        try:
            self.workpiece = Workpiece(self._copy, pointer.identify(self._folder), lambda event, fields: None)
            if checkpoint := self.progress.checkpoint():
                self.workpiece.outputs.update(checkpoint["outputs"])
            results: dict[str, Any] = {
                slot: {"notes": [f"Not undone: {slot} is no longer a step of {self.station}."]}
                for slot in self.progress.begun()
                if slot not in self.slots
            }
            for place, entry in reversed(list(enumerate(self.assignment.station.steps))):
                step = self.find_step(entry.slug)
                if step.rollback and os.path.isdir(f"{self.progress.state}/{self.slots[place]}"):
                    self.place = self.bench.gauge.place = place
                    config = step.validate_config(step_config(step, entry.config, {}, self.outputs))
                    offered = {
                        "ctx": Context(self, self.slot, step.slug),
                        "workpiece": self.workpiece,
                        "config": config,
                    }
                    wanted = asked_by(f"the rollback of {step.slug}", step.rollback, tuple(offered))
                    results[step.slug] = jsonio.plain(call_by_name(step.rollback, wanted, offered))
            return results
        finally:
            disk.remove(self._copy)

    def outputs(self) -> Mapping[str, Any]:
        return self.workpiece.outputs

    def identity(self) -> str:
        return self.workpiece.uid

    def checkpoint(self) -> None:
        disk.sync_trees([self.progress.state])
