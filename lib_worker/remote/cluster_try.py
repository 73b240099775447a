"""A try whose steps are called on a Dask cluster. Staging, checkpoints and the commit stay here, as they always are."""

import contextlib
import functools
import time
from typing import Any

from lib_worker.bins import disk, names
from lib_worker.bins.creating import Scratch
from lib_worker.bins.manifest import Entry
from lib_worker.bins.passage import Failure
from lib_worker.definitions import WorkerSettings
from lib_worker.errors import FobError
from lib_worker.outcomes import Dismiss, Fail, Wait
from lib_worker.project import Project
from lib_worker.remote import shipment
from lib_worker.remote.cluster import Cluster, Lost, Seat, WorkerLost
from lib_worker.remote.mirror import Mirror, send_files
from lib_worker.remote.wire import Wire
from lib_worker.running.channel import Assignment, Gauge
from lib_worker.running.trying import Bench, NoVerdict, Unavailable
from lib_worker.running.workpiece_try import WorkpieceTry
from lib_worker.steps import Step
from lib_worker.workpiece import NewWorkpiece

_LONGEST_POLL = 0.5  # seconds; the seat sees a cancel only between polls
_LOAD_SECONDS = 300


class TimedOut(NoVerdict):
    pass


class StepError(Exception):
    """What a step raised on the cluster."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class StepFail(StepError, Fail):
    pass


class ClusterTry(WorkpieceTry):
    seat: Seat
    wire: Wire

    def __init__(self, bench: Bench, assignment: Assignment, places: list[int], name: str) -> None:
        super().__init__(bench, assignment, places, name)
        self._mirrors = {"work": Mirror(self.passage.work)}
        self._seat_taken = self._at_rest = False
        # Not the runner's own gauge: a Dask worker that falls silent is lost, and its step has not timed out.
        self._clock = Gauge()
        self._limits: dict[int, contextlib.ExitStack] = {}

    def run(self) -> Entry | None:
        address, self._shipment = _prepare(self.bench.project, self.assignment.run_id, self.assignment.templated)
        self._cluster = Cluster.at(address)
        try:
            return super().run()
        except (Lost, TimedOut) as error:
            if not self.passage.present():
                self.passage.put_back()
                return None
            lost = isinstance(error, Lost)
            message = f"Step {self.slug}: {error}."
            failure = Failure(name="RunnerDied" if lost else "Timeout", message=message, stack="", step=self.slug)
            return self.passage.after_error(failure, self.slot, self.assignment.station.retry, crashed=lost)

    def run_steps(self) -> None:
        self.seat = self._cluster.take_seat(self._shipment.key, lambda: self.bench.gauge.stop)
        self._seat_taken = True
        self.seat.on_print = self._print
        self.wire = Wire(self._read, self.seat.write)
        try:
            self._load()
            self._open()
            super().run_steps()
        finally:
            if self._at_rest:
                self.wire.send("close")
                self.seat.leave()
            self.seat.release()

    def _load(self) -> None:
        """Code that the cluster cannot load is no workpiece's fault."""
        sent, station = self._shipment, self.assignment.station
        try:
            if not self.seat.warm:
                self.wire.send("load", sent.step_folders, sent.environment)
                send_files(self.wire, sent.files)
            self.wire.send("find", [station.steps[place].slug for place in self.places])
            with self._clock.limit(_LOAD_SECONDS):
                problem = self.wire.receive()[-1]
        except WorkerLost:
            raise
        except (Lost, TimedOut, OSError) as error:
            problem = f"{error}."
        if problem:
            raise self._unavailable(f"cannot load the steps: {problem} It needs the libraries that they import.")

    def _unavailable(self, problem: str) -> Unavailable:
        return Unavailable(f"The Dask worker {self.seat.worker} {problem} The workpieces wait in `input`.")

    def _open(self) -> None:
        facts = {
            "name": self.passage.name,
            "pointer": self.workpiece.pointer,
            "route": self.workpiece.routed_to,
            "station": self.station,
            "work_record": self.work_record,
            "attempt": self.attempt,
            "dry_run": self.dry_run,
            "timeout_seconds": self.timeout_seconds,
            "root": self.root,
        }
        self.wire.send("open", facts)
        self._mirrors["work"].send(self.wire)

    def invoke(self, step: Step, config: dict[str, Any], offered: dict[str, Any]) -> Any:
        self._at_rest = False
        self.wire.send("call", self.slot, step.slug, config, self.workpiece.outputs, self.signal(self.slot))
        how, value = self._attend()
        if how == "full":
            raise self._unavailable("has a full disk. Make room in its local directory.")
        self._at_rest = True
        if how == "wait":
            raise Wait(**value)
        if how == "dismiss":
            raise Dismiss(value)
        if how != "ok":
            raise (StepFail if how == "fail" else StepError)(value)
        return value

    def describe(self, error: BaseException) -> Failure:
        return error.failure if isinstance(error, StepError) else super().describe(error)

    def _read(self) -> bytes:
        while True:
            data = self.seat.read(max(min(_LONGEST_POLL, self._clock.deadline - time.monotonic()), 0.01))
            if time.monotonic() > self._clock.deadline + (_LONGEST_POLL if data else 0):  # it may say that it ended
                raise TimedOut(f"timed out after {self._clock.seconds:g} s")
            if data:
                return data

    def _print(self, printed: bytes) -> None:
        self.bench.channel.send("print", printed)

    def _attend(self) -> list[Any]:
        """Serve the step until it ends."""
        while True:
            kind, *content = self.wire.receive()
            if kind == "ended":
                return content
            began = time.monotonic()
            if kind == "limit":
                self._limits[content[0]] = stack = contextlib.ExitStack()
                stack.enter_context(self._clock.limit(content[1]))
            elif kind == "limit over":
                self._limits.pop(content[0]).close()
            elif kind == "changes":
                self._mirrors[content[0]].receive(self.wire, self.new_scratch(), durably=bool(self.saved))
            elif kind == "route":
                self.workpiece.route(content[0])
            elif kind == "attach":
                self.attach(content[0])
            else:
                self._answer(*content)
            self._clock.extend(time.monotonic() - began)

    def _answer(self, question: str, *arguments: Any) -> None:
        answers: dict[str, Any] = {
            "log": self._log_line,
            "mask": self.mask,
            "claim": lambda pairs: self.claim(dict(pairs)),
            "checkpoint": self.checkpoint,
            "state_dir": self._share_state,
            "create": self._create,
        }
        try:
            answer, refusal = answers[question](*arguments), None
        except FobError as error:
            answer, refusal = None, str(error)
        self.wire.send("answer", answer, refusal)

    def _log_line(self, event: str, fields: dict[str, Any]) -> str:
        """Logged here, where it outlives the Dask worker. Returns the line, for the copy there."""
        line = self.passage.event(self.mask(event), self.bench.masker.value(fields))
        disk.append(f"{self.passage.work}/{names.LOG}", line)
        return line.decode()

    def await_holder(self) -> None:
        if self._seat_taken:
            self.seat.step_aside()  # the key's holder may be waiting for this very thread
        super().await_holder()

    def _share_state(self, slot: str) -> None:
        mirror = self._mirrors[f"state-{slot}"] = Mirror(str(self.state_dir(slot)))  # refuses any other name
        mirror.send(self.wire)

    def _create(self, children: list[list[Any]]) -> list[bool]:
        """Each child's files follow, in a folder named for its number."""
        folder = self.new_scratch()
        try:
            Mirror(folder).receive(self.wire, self.new_scratch())
            return self.create(
                NewWorkpiece(id, source, _files_in(f"{folder}/{number}"), key, pointer)
                for number, (id, source, key, pointer) in enumerate(children)
            )
        finally:
            disk.remove(folder)


@functools.lru_cache(maxsize=1)
def _prepare(project: Project, run_id: str, templated: frozenset[str]) -> tuple[str, shipment.Shipment]:
    """The scheduler's address and what to send, read once a run."""
    try:
        settings = WorkerSettings.load(project)
        if not settings.dask:
            raise FobError("`dask` has gone from .orchestrator/worker.json. Put the scheduler's address back.")
        return settings.dask, shipment.pack(project, settings, templated)
    except (FobError, OSError) as error:
        raise Unavailable(str(error)) from None


def _files_in(folder: str) -> dict[str, Scratch]:
    return {entry.path[len(folder) + 1 :]: Scratch(entry.path) for entry in disk.walk(folder) if entry.is_file()}
