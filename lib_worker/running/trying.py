"""What every try of a step has in common, inside a runner: calling it, its clock, its state, its errors."""

import os
import threading
import time
import traceback
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lib_worker
from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.bins.ledger import Ledger
from lib_worker.bins.passage import Failure, new_scratch
from lib_worker.bins.progress import Progress, Waiting
from lib_worker.context import Claim, Context, WorkRecord
from lib_worker.discovery import Catalog
from lib_worker.errors import FobError
from lib_worker.masking import Masker, but_approvers
from lib_worker.outcomes import Fail, Wait
from lib_worker.project import Project
from lib_worker.reports import Document
from lib_worker.running.channel import Assignment, Channel, Gauge
from lib_worker.running.plan import step_config
from lib_worker.steps import Step
from lib_worker.workpiece import NewWorkpiece

_OWN_CODE = os.path.dirname(lib_worker.__file__)
_LONGEST_MESSAGE = 10_000


class NoVerdict(Exception):
    """The try broke off for a reason outside its steps, so this is not their failure."""


class Unavailable(NoVerdict):
    """No workpiece of this station can be tried now. They stay in `input`, and the run fails with this message."""


def failure_of(error: BaseException, slug: str) -> Failure:
    """Not yet masked."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.startswith(_OWN_CODE)]
    if frames or isinstance(error, FobError | Fail):
        report.stack[:] = frames  # fob's own frames only hide the step's
    name = type(error).__name__
    message = f"the step called exit({error})" if isinstance(error, SystemExit) else str(error)
    failure = Failure(name=name, message=message or name, stack="".join(report.format()), step=slug)
    if isinstance(error, Fail) and error.details:
        try:
            failure["details"] = jsonio.plain(error.details)
        except (TypeError, ValueError):
            failure["details"] = {"details": repr(error.details)}
    return failure


@dataclass
class Bench:
    """What a runner has at hand."""

    project: Project
    catalog: Catalog
    masker: Masker
    channel: Channel
    gauge: Gauge
    registries: dict[str, Ledger] = field(default_factory=dict)
    timings: dict[int, list[float]] = field(default_factory=dict)
    """Seconds and calls by step, since the worker was last told."""
    asking: AbstractContextManager[Any] = field(default_factory=threading.Lock)

    def ask(self, question: str, *arguments: Any) -> Any:
        """Have the worker do what only it may, and wait for the answer."""
        with self.asking:
            self.channel.send("ask", question, arguments)
            _, answer, error = self.channel.receive()
        if error:
            raise error
        return answer


class Try:
    """The `Host` behind `ctx`. Its subclasses say what is being tried: a run, a workpiece or a gathering."""

    progress: Progress
    attempt = 1

    def __init__(self, bench: Bench, assignment: Assignment) -> None:
        self.bench = bench
        self.assignment = assignment
        self.root = bench.project.root
        self.station = assignment.station.short_code
        self.station_folder = f"{bench.project.stations_dir}/{self.station}"
        self.work_record = WorkRecord(assignment.run_id, assignment.step_outputs)
        self.dry_run = assignment.dry_run
        self.timeout_seconds = assignment.station.timeout_seconds
        self.slots = assignment.station.slots()
        self.place = 0
        self.lock = threading.RLock()

    @property
    def slug(self) -> str:
        return self.assignment.station.steps[self.place].slug

    @property
    def slot(self) -> str:
        return self.slots[self.place]

    def call(self, place: int, offered: dict[str, Any]) -> Any:
        entry = self.assignment.station.steps[place]
        step = self.find_step(entry.slug)
        self.place = self.bench.gauge.place = place
        config = step_config(step, entry.config, self.assignment.overrides, self.outputs)
        began = time.monotonic()
        try:
            return self.invoke(step, config, offered)
        finally:
            timing = self.bench.timings.setdefault(place, [0, 0])
            timing[0] += time.monotonic() - began
            timing[1] += 1

    def invoke(self, step: Step, config: dict[str, Any], offered: dict[str, Any]) -> Any:
        offered["ctx"] = Context(self, self.slot, step.slug)
        with self.time_limit(None if step.backend else self.timeout_seconds):
            return step.call(config, offered)

    def outputs(self) -> Mapping[str, Any]:
        """What templates can read."""
        return self.work_record.step_outputs

    def describe(self, error: BaseException) -> Failure:
        return failure_of(error, self.slug)

    def failure(self, error: BaseException) -> Failure:
        """Masked before it is cut, so that no part of a secret is left."""
        failure = self.describe(error)
        failure["message"] = self.mask(failure["message"])[:_LONGEST_MESSAGE]
        failure["stack"] = self.mask(failure["stack"])[-10 * _LONGEST_MESSAGE :]
        if "details" in failure:
            failure["details"] = self.bench.masker.value(failure["details"])
        return failure

    def waiting(self, wait: Wait, crashes: int = 0) -> Waiting:
        details = jsonio.plain(wait.details)
        return Waiting(
            until=wait.until,
            since=time.time(),
            reason=self.mask(wait.reason) or f"{self.slug} is waiting",
            slot=self.slot,
            step=self.slug,
            attempt=self.attempt,
            crashes=crashes,
            scope=wait.scope,
            details=but_approvers(self.bench.masker.value(details), details),
        )

    def new_scratch(self) -> str:
        return new_scratch(self.station_folder)

    def identity(self) -> str:
        raise NotImplementedError

    def checkpoint(self) -> None:
        raise NotImplementedError

    def create(self, workpieces: Iterable[NewWorkpiece]) -> list[bool]:
        raise NotImplementedError

    def signal(self, slot: str) -> Any:
        return None

    def state_dir(self, slot: str) -> Path:
        folder = Path(self.progress.state, slot)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def claim(self, notes: Mapping[str, str]) -> dict[str, Claim]:
        raise FobError("ctx.claim needs a workpiece to hold the key. Call it from a per-workpiece step.")

    def attach(self, document: Document | str) -> None:
        self.bench.channel.send("attach", document)

    def time_limit(self, seconds: float | None) -> AbstractContextManager[None]:
        return self.bench.gauge.limit(seconds)

    def find_step(self, slug: str) -> Step:
        return self.bench.catalog.find(slug)

    def mask(self, text: str) -> str:
        return self.bench.masker.text(text)

    def out_of_room(self, error: BaseException) -> bool:
        """Whether the disk, and not the workpiece, is to blame. Some libraries report a full disk as something else."""
        return disk.is_full(error) or disk.is_nearly_full(self.station_folder)
