"""One try of a station's per-workpiece steps, on one workpiece, inside a runner."""

import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lib_worker import faults, jsonio
from lib_worker.bins import creating, disk, ledger, lineage, names
from lib_worker.bins.manifest import Entry
from lib_worker.bins.passage import START_AFRESH, Passage
from lib_worker.bins.pointer import Damaged
from lib_worker.bins.progress import CHECKPOINT, Checkpoint, Progress, fingerprint
from lib_worker.context import Claim
from lib_worker.errors import FobError
from lib_worker.outcomes import Dismiss, Fail, Wait
from lib_worker.running.channel import Assignment
from lib_worker.running.trying import Bench, NoVerdict, Try
from lib_worker.workpiece import NewWorkpiece, Workpiece

_CLAIM_POLL = 0.01


class WorkpieceTry(Try):
    def __init__(self, bench: Bench, assignment: Assignment, places: list[int], name: str) -> None:
        super().__init__(bench, assignment)
        self.places = places
        self.place = bench.gauge.place = places[0]
        self.passage = Passage(self.station_folder, name, assignment.run_id)
        self.finished: list[str] = []
        self.own_outputs: dict[str, Any] = {}
        self.claims: dict[str, str] = {}
        self.offspring: creating.Offspring | None = None
        self.saved: Checkpoint | None = None

    @property
    def progress(self) -> Progress:  # type: ignore[override]
        return self.passage.open_progress()

    def run(self) -> Entry | None:
        """What to commit; None if the workpiece has gone. Raises OSError when the disk is full."""
        entry = self._verdict()
        if entry and entry.outcome != "dismissed" and self.passage.is_back_from_dismissal():
            # Or its claims would stay void, and let a twin through.
            back = lineage.fate(self.station_folder, self.assignment.run_id, self.passage.pointer, "restarted")
            return entry._replace(lines=[back, *entry.lines])
        return entry

    def _verdict(self) -> Entry | None:
        passage = self.passage
        if not passage.present():
            return None
        staged = False
        try:
            try:
                passage.stage()
                self._take_up()
                staged = True
                self.run_steps()
                return self._success()
            except Wait as wait:
                crashes = passage.waited["crashes"] if passage.waited else 0
                return passage.waiting(self.waiting(wait, crashes), self._as_checkpoint())
        except Dismiss as dismissal:
            return passage.dismissed(self.mask(str(dismissal)))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | NoVerdict):
                raise
            if self.out_of_room(error):
                raise disk.no_room() from error
            if not passage.present():
                passage.put_back()
                return None
            failure = self.failure(error)
            if not staged:
                failure["step"] = None
            if isinstance(error, Fail) or not staged:
                return passage.failed(failure)
            return passage.after_error(failure, self.slot, self.assignment.station.retry)

    def _take_up(self) -> None:
        passage = self.passage
        self.attempt = passage.attempt
        self.workpiece = Workpiece(passage.work, dict(passage.pointer), self.log)
        self.saved = checkpoint = passage.resumed
        if not checkpoint:
            return
        slugs = [self.assignment.station.steps[place].slug for place in self.places]
        if checkpoint["finished"] != slugs[: len(checkpoint["finished"])]:
            raise Damaged(f"The station's steps have changed since {checkpoint['finished']} finished. {START_AFRESH}")
        if gone := [slot for slot in self.progress.begun() if slot not in self.slots]:
            # Under a new slug it would start from nothing, and repeat what it has done.
            raise Damaged(f"The station has lost the step {gone[0]}, which had begun. Put it back, or `retry --fresh`.")
        self.finished, self.own_outputs = list(checkpoint["finished"]), dict(checkpoint["outputs"])
        self.workpiece.outputs.update(self.own_outputs)
        self.workpiece.routed_to = checkpoint["route"]
        if checkpoint["children"] or disk.exists(self.progress.children):
            self.offspring = creating.Offspring(self.progress.children, checkpoint["children"])
        if checkpoint["claims"] and (lost := self.claim(checkpoint["claims"])):
            key, claim = next(iter(lost.items()))
            raise Damaged(f"Its claim on {self.mask(key)!r} has passed to {claim.holder}. {START_AFRESH}")

    def run_steps(self) -> None:
        for place in self.places[len(self.finished) :]:
            output = self.call(place, {"workpiece": self.workpiece})
            self.step_finished(self.slug, output)
            if self.saved and place != self.places[-1]:
                self.checkpoint()  # or a later failure would send it back to a wait that it has been through

    def step_finished(self, slug: str, output: Any) -> None:
        self.finished.append(slug)
        if output is not None:
            self.own_outputs[slug] = output
            self.workpiece.outputs[slug] = jsonio.plain(output)

    def _success(self) -> Entry:
        passage, route, run = self.passage, self.workpiece.routed_to, self.assignment.run_id
        faults.point("stage.steps_done")
        target = f"{self.station_folder}/output/{route}" if route else f"{self.station_folder}/output"
        outputs = (
            Workpiece(passage.work, passage.pointer, self.log).outputs | self.own_outputs if self.own_outputs else {}
        )
        lines = [
            ledger.line(
                f"{self.station_folder}/{names.CLAIMS}",
                key,
                workpiece_id=self.workpiece.id,
                uid=self.workpiece.uid,
                note=note,
            )
            for key, note in self.claims.items()
        ]
        if route:
            if disk.exists(f"{target}/{names.POINTER}") or os.path.islink(target) or os.path.isfile(target):
                raise Fail(f"output/{route} is taken by something that is not a sub-bin. Choose another route.")
            disk.make_folder(target)
        if self.offspring and self.offspring.made:
            return self._split(self.offspring, target, outputs or self.workpiece.outputs, lines)
        if outputs:
            creating.write_outputs(passage.work, outputs)
        passage.finish_copy({"route": route} if route else None)
        if route:
            lines.append(lineage.fate(self.station_folder, run, passage.pointer, "routed", route=route))
        moves, scratch = passage.to_done(self._keeps_state())
        moves.append((passage.work, f"{target}/{passage.name}", False))
        return Entry("done", moves, (passage.work,), passage.inputs, lines, discard=scratch)

    def _split(
        self, children: creating.Offspring, target: str, outputs: dict[str, Any], lines: list[ledger.Line]
    ) -> Entry:
        passage, parent = self.passage, self.passage.pointer
        family = {"parent": parent["workpiece_id"], "parent_uid": parent["uid"], "siblings": len(children.made)}
        born = passage.event("workpiece_created", {"parent": parent["workpiece_id"]})
        moves = children.publish(target, family, born, outputs)
        passage.finish_copy({"children": len(children.made)})
        disk.rename(f"{passage.work}/{names.LOG}", self.progress.log)
        own_family = {key: parent[key] for key in lineage.FAMILY_FIELDS if key in parent}
        details = {"children": children.pairs(), "family": own_family, "route": self.workpiece.routed_to}
        lines.append(lineage.fate(self.station_folder, self.assignment.run_id, parent, "split", **details))
        scratch = self.new_scratch()
        moves += [*passage.to_done(keep_state=True)[0], (passage.work, scratch, False)]
        return Entry("done", moves, (self.progress.folder,), passage.inputs, lines, discard=(scratch,))

    def _keeps_state(self) -> bool:
        """A backend's state stays beside the receipt, to be shown and rolled back."""
        if not (self.passage.has_progress and disk.exists(self.progress.state)):
            return False
        steps = [self.find_step(self.assignment.station.steps[place].slug) for place in self.places]
        return any(step.backend or step.rollback for step in steps)

    def log(self, event: str, fields: dict[str, Any]) -> None:
        masked = self.bench.masker.value(jsonio.plain(fields))
        disk.append(f"{self.passage.work}/{names.LOG}", self.passage.event(self.mask(str(event)), masked))

    def outputs(self) -> Mapping[str, Any]:
        return self.workpiece.outputs | self.work_record.step_outputs

    def identity(self) -> str:
        return self.workpiece.uid

    def signal(self, slot: str) -> Any:
        waited = self.passage.waited
        return waited.get("signal") if waited and waited["slot"] == slot else None

    def state_dir(self, slot: str) -> Path:
        with self.lock:
            folder = Path(self.progress.state, slot)
            slug = self.assignment.station.steps[self.slots.index(slot)].slug
            if not folder.exists() and self.find_step(slug).rollback:
                # A step that can be undone must know that this workpiece has been here before.
                kept = Progress.kept(self.station_folder, self.workpiece.uid)
                if kept and os.path.isdir(f"{kept.state}/{slot}"):
                    folder.parent.mkdir(exist_ok=True)
                    disk.remove(draft := folder.with_name(f".{slot}"))
                    disk.copy_folder(f"{kept.state}/{slot}", str(draft))
                    disk.rename(draft, folder)
            return super().state_dir(slot)

    def _as_checkpoint(self) -> Checkpoint:
        return Checkpoint(
            station=self.station,
            identity=self.workpiece.uid,
            finished=list(self.finished),
            outputs=dict(self.own_outputs),
            input=self.saved["input"] if self.saved else fingerprint(self.passage.folder),
            route=self.workpiece.routed_to,
            children=list(self.offspring.made) if self.offspring else [],
            claims=dict(self.claims),
        )

    def checkpoint(self) -> None:
        with self.lock:
            checkpoint = self._as_checkpoint()
            disk.sync_trees([self.passage.work, self.progress.folder])
            if checkpoint != self.saved:
                faults.point("checkpoint.synced")
                self.progress.save(CHECKPOINT, checkpoint)
                self.saved = checkpoint
                faults.point("checkpoint.saved")

    def create(self, workpieces: Iterable[NewWorkpiece]) -> list[bool]:
        made = []
        for new in workpieces:
            with self.lock:
                self.offspring = self.offspring or creating.Offspring(self.progress.children, [])
                made.append(self.offspring.add(new, self.slot))
        return made

    def claim(self, notes: Mapping[str, str]) -> dict[str, Claim]:
        if not all(isinstance(text, str) for pair in notes.items() for text in pair):
            raise FobError("A claim's key and its note must be text.")
        # While the holder is still being worked on, nobody knows whether it will keep the key.
        holder = self.passage.name, self.workpiece.id, self.workpiece.uid
        while (held := self.bench.ask("claim", holder, dict(notes))) is None:
            self.await_holder()
        with self.lock:
            self.claims.update((key, note) for key, note in notes.items() if key not in held)
        return dict(held)

    def await_holder(self) -> None:
        self.bench.gauge.extend(_CLAIM_POLL)
        time.sleep(_CLAIM_POLL)
