"""Running one station once. The daemon, `lines run` and the test helper all come through here."""

import contextlib
import itertools
import logging
import math
import os
import re
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lib_worker import overrides
from lib_worker.bins import disk, names, pointer
from lib_worker.bins.commit import Abandoned, InputGone
from lib_worker.bins.manifest import Entry
from lib_worker.bins.passage import Failure, Passage
from lib_worker.bins.progress import Progress
from lib_worker.errors import DefinitionError, FobError
from lib_worker.layout import ARCHIVE, MOVE_FILES
from lib_worker.reports import RunReport, StepTiming, asked_for, timestamp
from lib_worker.running import conveying
from lib_worker.running.channel import Assignment
from lib_worker.running.crew import Crew
from lib_worker.running.gathering import gather_all
from lib_worker.running.plan import Plan
from lib_worker.running.run import Run
from lib_worker.running.run_try import run_progress
from lib_worker.running.runner import Ending
from lib_worker.running.shift import Shift, Task

if TYPE_CHECKING:
    from lib_worker.running.driver import Driver

log = logging.getLogger("fob.worker")

SITS_OUT = 60.0
"""Seconds. A longer wait for a rate limit ends the run, and another starts when the time comes."""
_BATCH_SECONDS = 0.05  # of work, sent to a lone runner at once
_LARGEST_BATCH = 256
_COLD_FROM = 20_000  # workpieces; a backlog this long has waited a while, and may have left the page cache
_LEVELS = {"failed": logging.WARNING, "waiting": logging.INFO, "dismissed": logging.INFO}


class Interrupted(Exception):
    """The run ends here, before its last step."""


class StationRun:
    def __init__(self, driver: "Driver", crew: Crew, run: Run) -> None:
        self.driver = driver
        self.floor = driver.floor
        self.crew = crew
        self.run = run
        self.shift = Shift(run, crew, self)
        self.outputs: dict[str, Any] = {}
        self.progressed = False
        """Whether anything moved."""
        self.left_over = False
        """Whether it left work that it was started for."""
        self.must_rest = False
        self._uncommitted = 0
        self._commit_error: Exception | None = None
        self._commits = threading.Condition()

    def execute(self) -> None:
        run = self.run
        run.started_at = timestamp()
        try:
            try:
                self._begin()
                self._steps()
            finally:
                for task in self.shift.abort():
                    self._put_back(task)
                self.await_commits()
            run.status = "completed"
        except Interrupted:
            stopped = run.cancelled or (self.floor.stopping and "The worker was stopped.")
            run.status, run.error = ("cancelled", stopped) if stopped else ("completed", None)
        except Exception as error:
            run.status, run.error = "failed", self._explain(error)
        run.step_outputs = self.crew.masker.value(self.outputs)

    def _explain(self, error: Exception) -> str:
        if disk.is_full(error):
            self.driver.out_of_room = self.left_over = True
            return "The disk is full. Work is paused, and resumes when there is room."
        if not isinstance(error, FobError | OSError):
            log.exception("A fault in fob ended a run.", extra={"event": "fault", "station": self.run.station})
        return self.crew.masker.text(str(error) if isinstance(error, FobError) else f"{type(error).__name__}: {error}")

    def _begin(self) -> None:
        run, report = self.run, self.run.tally()
        self.station = self.crew.definitions.station(run.station)
        run.timings = [StepTiming(slug=entry.slug, seconds=0, calls=0) for entry in self.station.steps]
        report["definition"] = self.station.model_dump(mode="json", exclude_unset=True)
        report["step_overrides"] = self.crew.masker.value(run.overrides)
        self.floor.reporter.write(report)
        if asked_for(report):
            self.floor.reporter.sync()  # or a power cut could have the orchestrator hand it out again
        self.plan: Plan = (self.crew.survey(run.overrides).plans if run.overrides else self.crew.plans)[run.station]
        if self.plan.problem:
            raise DefinitionError(self.plan.problem)
        overrides.refuse_untaken(run.overrides, self.plan.override_keys, f"station {run.station}")
        self.driver.make_bins(self.plan)
        self._limiter = self.floor.limiter(self.station, self.crew.settings)

    def assignment(self) -> Assignment:
        run, outputs, dry_run = self.run, dict(self.outputs), self.floor.dry_run
        return Assignment(run.id, self.station, self.plan.kinds, run.overrides, outputs, dry_run, self.crew.templated)

    def _steps(self) -> None:
        kinds = self.plan.kinds
        finished = self._finished_before()
        for place, kind in enumerate(kinds):
            if self.run.cancelled or self.floor.stopping:
                raise Interrupted
            if kind == "gather":
                gather_all(self, place)
            elif kind == "run" and place not in finished:
                self._run_once(place)
            elif kind == "workpiece" and place == kinds.index(kind):
                self._work_through([place for place, kind in enumerate(kinds) if kind == "workpiece"])

    def _finished_before(self) -> set[int]:
        """The steps to skip because an earlier run has a checkpoint past them. Conveyors always run."""
        slugs = [entry.slug for entry in self.station.steps]
        for place in reversed(range(len(slugs))) if disk.exists(f"{self.driver.folder}/{names.PROGRESS}") else ():
            checkpoint = self._progress_of(place).checkpoint()
            if checkpoint and checkpoint["finished"] == slugs[:place]:
                self.outputs.update(checkpoint["outputs"])
                return {before for before in range(place) if slugs[before] not in (MOVE_FILES, ARCHIVE)}
        return set()

    def _run_once(self, place: int) -> None:
        ending = self.shift.see_through(self.assignment(), ("step", place), lambda: self.floor.stopping)
        self.await_commits()
        if ending.how != "ok":
            progress = self._progress_of(place)
            raise self.broken_off(ending, place, progress if progress.has_checkpoint() else None)
        self.outputs[self.station.steps[place].slug] = ending.value

    def broken_off(self, ending: Ending, place: int, kept: Progress | None) -> Exception:
        """What to raise for a once-per-run or gathering step that did not return. `kept` is what it resumes from."""
        slug, root = self.station.steps[place].slug, self.floor.project.root
        if self.run.cancelled:
            return Interrupted()
        if ending.how == "full":
            return disk.no_room()
        if ending.how == "wait":
            until, reason = ending.value["until"], ending.value["reason"]
            self.outputs[slug] = {"waiting_until": timestamp(until), "reason": reason}
            self.driver.hold(until, reason)
            self.left_over = True
            return Interrupted()
        if ending.how == "error":
            failure = ending.value
            log.debug("%s", failure["stack"], extra={"event": "stack", "station": self.run.station})
            cause = failure["message"]
            if not ending.raised:
                cause = f"{failure['name']}: {cause}{_last_line_in(str(root), failure['stack'])}"
        else:
            cause = f"{ending.value}."
        if kept:
            folder = os.path.relpath(kept.folder, root)
            cause = f"{cause.removesuffix('.')}. The next run resumes it; to start anew, delete {folder}."
        return FobError(f"Step {slug} failed: {cause}")

    def _progress_of(self, place: int) -> Progress:
        return run_progress(self.driver.folder, f"run-{self.station.slots()[place]}")

    def _work_through(self, places: list[int]) -> None:
        """Give each workpiece that is ready one try."""
        bin, station = self.driver.input, self.station
        bin.refresh(force=asked_for(self.run.tally()))
        queue, assignment = deque(bin.ready(time.time())), self.assignment()
        # With several runners, a batch would leave workpieces stuck behind a slow one while a runner stands idle.
        batched, size = station.concurrency == 1 and not self._limiter, 1
        backlog = batched and len(queue) > _COLD_FROM
        trouble: Exception | None = None
        while True:
            halted, delay = bool(trouble or self._commit_error or self._halted()), math.inf
            if halted:
                self.shift.halt()
            while queue and not halted and len(self.shift.tasks) < station.concurrency:
                if self._limiter and not pointer.is_workpiece(self.driver.input_prefix + queue[0]):
                    self.passed_over(queue.popleft())  # a stray file must not use up a start
                    continue
                if wait := self._take_turn():
                    delay = wait
                    break
                if batch := bin.reserve([queue.popleft() for _ in range(min(size, len(queue)))]):
                    self.shift.start(assignment, ("work", places, batch), batch)
                    for name in itertools.islice(queue, size if backlog else 0):
                        disk.read_ahead(self.driver.input_prefix + name)
            if not self.shift.tasks and (halted or not queue):
                break
            for task in self.shift.look(delay):
                if batched and not task.names:
                    quick = time.monotonic() - task.began < _BATCH_SECONDS
                    size = min(size * 4, _LARGEST_BATCH) if quick else max(size // 2, 1)
                trouble = self._after(task) or trouble
                queue.extendleft(reversed(task.names))
        self.await_commits()
        self.left_over = bool(queue)
        for place in places:
            counts = {"done_count": self.run.done_count, "failed_count": self.run.failed_count}
            self.outputs[station.steps[place].slug] = counts
        if trouble:
            raise trouble
        if queue or self.run.cancelled:
            raise Interrupted

    def _take_turn(self) -> float:
        """0 if the rate limit allows a start, which is then counted; otherwise the seconds until it does."""
        if not self._limiter:
            return 0
        if (wait := self._limiter.take(now := time.time())) > SITS_OUT:
            self.driver.hold_for(self._limiter, now + wait, f"the rate limit {self.station.rate_limit}")
        return wait

    def may_start(self) -> bool:
        """Wait for the rate limit to allow a start. False if the run is halted first."""
        while not self._halted():
            if not (wait := self._take_turn()):
                return True
            self.shift.look(wait)
        return False

    def _halted(self) -> bool:
        """Whether no further workpiece may be started."""
        return bool(self.run.cancelled or self.floor.stopping or self.driver.stands_still(time.time()))

    def _after(self, task: Task) -> Exception | None:
        """Deal with what an ended task leaves. Returns what must end the run."""
        assert task.ending
        how, value, _ = task.ending
        # A runner that dies while the worker is stopping has most likely had the same signal.
        if task.names and not self.run.cancelled and (how == "timeout" or (how == "died" and not self.floor.stopping)):
            passage = Passage(self.driver.folder, task.names[0], self.run.id)
            slug, slot = self.station.steps[task.place].slug, self.station.slots()[task.place]
            name = "Timeout" if how == "timeout" else "RunnerDied"
            failure = Failure(name=name, message=f"Step {slug}: {value}.", stack="", step=slug)
            try:
                if passage.present():
                    passage.look()
                    self.commit([passage.after_error(failure, slot, self.station.retry, crashed=how == "died")])
                    task.names.popleft()
            except OSError as error:
                self._put_back(task)
                return error
        self._put_back(task)
        if how == "error":
            return FobError(value["message"])
        return disk.no_room() if how == "full" else None

    def _put_back(self, task: Task) -> None:
        for name in task.names:  # a runner that was killed may have got further than we had heard
            with contextlib.suppress(OSError):  # recovery will, if the disk does not let us
                Passage(self.driver.folder, name, self.run.id).put_back()
            self.driver.claims.settle(name)
        self.driver.input.release(task.names)

    # What runners ask for.

    def commit(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.hold_until:
                self.driver.hold(entry.hold_until, entry.note)
        with self._commits:
            self._uncommitted += len(entries)
        self.floor.committer.submit(self, entries)

    def passed_over(self, name: str) -> None:
        self.driver.input.listing.discard([name])
        self.driver.input.release([name])

    def answer(self, question: str, *arguments: Any) -> Any:
        if question == "claim":
            holder, notes = arguments
            return self.driver.claims.claim(holder, notes, self._in_progress)
        if question == "durable":
            return self.await_commits()
        if question == "offer":
            return conveying.offer(self.floor, *arguments)
        moved, left = conveying.convey(self.floor, *arguments)
        self.progressed |= bool(moved)
        return moved, left

    def _in_progress(self, name: str) -> bool:
        """One further back in a batch is not: the workpiece in front of it would wait for it for ever."""
        return name in self.driver.input.busy and not self.shift.is_queued(name)

    def await_commits(self) -> None:
        with self._commits:
            if self._uncommitted:
                self.floor.committer.hurry()
            self._commits.wait_for(lambda: not self._uncommitted)
            error, self._commit_error = self._commit_error, None
        if error:
            raise error

    # What the committer tells.

    def tally(self, entries: Sequence[Entry]) -> RunReport:
        return self.run.tally(*_counts(entries))

    def settled(self, entries: Sequence[Entry], error: Exception | None) -> None:
        driver = self.driver
        by_entry = [
            [folder.rpartition("/")[2] for folder, _, _ in entry.inputs if folder.startswith(driver.input_prefix)]
            for entry in entries
        ]
        inputs = [name for own in by_entry for name in own]
        try:
            if not error:
                done, failed = _counts(entries)
                self.run.done_count += done
                self.run.failed_count += failed
                self.progressed = True
                for entry, own in zip(entries, by_entry, strict=True):
                    self._tidy(entry, own)
            elif not isinstance(error, Abandoned):
                for name in inputs:
                    Passage(driver.folder, name, self.run.id).put_back()
        except OSError as failure:
            error = error or failure
        finally:
            for name in inputs:
                driver.claims.settle(name)
            driver.input.release(inputs)
            with self._commits:
                if isinstance(error, InputGone):
                    log.warning("%s", error, extra={"event": "input_gone", "station": self.run.station})
                elif error:
                    self._commit_error = error
                self._uncommitted -= len(entries)
                self._commits.notify_all()

    def _tidy(self, entry: Entry, inputs: list[str]) -> None:
        self.floor.sweeper.add(entry.discard)
        if entry.outcome == "waiting":
            self.driver.input.note(inputs)
        if level := _LEVELS.get(entry.outcome):
            extra = {"event": f"workpiece_{entry.outcome}", "station": self.run.station, "workpiece": inputs[0]}
            log.log(level, "%s: %s", entry.outcome, entry.note, extra=extra)


def _last_line_in(root: str, stack: str) -> str:
    """Where a traceback leaves the project's own code, for the end of a message."""
    frames = re.findall(rf'File "{re.escape(root)}/(?!.*site-packages)(.+)", line (\d+)', stack)
    return " ({}, line {})".format(*frames[-1]) if frames else ""


def _counts(entries: Sequence[Entry]) -> tuple[int, int]:
    done = sum(len(entry.inputs) or 1 for entry in entries if entry.outcome == "done")
    return done, sum(entry.outcome == "failed" for entry in entries)
