"""Runs jobs: within the limits, with their time-outs, retries and waits, and none that the history shows finished."""

import errno
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from lib_worker import faults
from lib_worker.bins import disk
from lib_worker.bins.progress import Progress
from lib_worker.context import Context
from lib_worker.errors import FobError
from lib_worker.flow import rollback
from lib_worker.flow.history import History, digest
from lib_worker.flow.job_process import Order
from lib_worker.flow.jobs import Event, Job
from lib_worker.flow.model import Flow, Script
from lib_worker.flow.outcome import Outcome
from lib_worker.flow.pool import Pool, Process
from lib_worker.outcomes import Dismiss, InDoubt, Wait
from lib_worker.steps import Step
from lib_worker.workpiece import Workpiece

_SHORT_DELAY = 1.0


class Scheduler:
    def __init__(
        self,
        pool: Pool,
        history: History,
        ctx: Context,
        workpiece: Workpiece | None,
        flow_input: Any,
        watch: Callable[[Event], None],
    ) -> None:
        self.history = history
        self.workpiece = workpiece
        self.watch = watch
        self.mask = ctx.host.mask
        self._pool = pool
        self._ctx = ctx
        self._flow_input = flow_input
        self._soon: deque[tuple[Job, Outcome]] = deque()
        self._ready: deque[Job] = deque()
        self._running: dict[Process, Job] = {}
        self._timed_flows: set[Job] = set()
        self._parked: dict[Job, Outcome] = {}
        self._stuck: dict[Job, Outcome] = {}
        """Jobs that neither finished nor failed: nothing may handle them, and only a retry of the flow goes on."""
        self._halt: Exception | None = None
        self._look_at = math.inf
        """No time-out or wait ends before this."""

    def submit(self, job: Job) -> None:
        past = self.history.past
        for name, value in past.emitted.get(job.key, ()):
            job.sent = job.sent or Counter()
            job.sent[digest([name, value])] += 1
            job.on_emit(name, value)
        if asked := job.key == past.asks:
            job.signal = self._signal_for(job)
        outcome = past.outcomes.get(job.key)
        if outcome is None:
            self._begin(job)
        elif outcome.status in ("done", "failed"):
            self._soon.append((job, outcome))
        else:
            job.attempt = outcome.attempt
            woken = asked and (job.signal is not None or outcome.until is None)
            due = outcome.until is not None and outcome.until <= time.time()
            if outcome.status in ("waiting", "retrying") and not woken and not due:
                self._park(job, outcome)
            else:
                self._begin(job)

    def _signal_for(self, job: Job) -> Any:
        # If the worker died after `asks` was committed and before the wait was, the signal is the last wait's.
        waited = Progress(str(self._ctx.state_dir.parent.parent)).waiting()
        stale = waited and waited["details"].get("flow_job", job.key) != job.key
        return None if stale else self._ctx.signal

    def run(self, patience: float) -> None:
        """Run until no job is left. If some cannot go on now, or within `patience` seconds, raise what holds them."""
        while True:
            while self._soon:
                self._deliver(*self._soon.popleft())
            self._dispatch()
            if not self._running and not self._worth_waiting(patience):
                break
            commit_at = self.history.commit_at
            if commit_at is not None and commit_at <= time.monotonic():
                self.history.commit()
                commit_at = None
            wake_at = self._look_at if commit_at is None else min(self._look_at, commit_at)
            for process, message in self._pool.messages(wake_at - time.monotonic()):
                self._hear(process, message)
            if self._look_at <= time.monotonic():
                self._look(patient=patience > 0)
        if hindrance := self._hindrance():
            self.history.commit()
            faults.point("flow.hindered")
            raise hindrance

    def emit(self, job: Job, name: str, value: Any) -> None:
        """Pass a value on, unless an earlier try of the job already has."""
        mark = digest([name, value])
        if job.repeats and job.repeats[mark]:
            job.repeats[mark] -= 1
            return
        job.sent = job.sent or Counter()
        job.sent[mark] += 1
        self.history.add({"job": job.key, "emit": name, "value": value}, job.scopes[-1].may_repeat)
        self.watch(Event("emit", job.name, value, name))
        job.on_emit(name, value)

    def end(self, job: Job, outcome: Outcome) -> None:
        """One try of the job has ended."""
        self._timed_flows.discard(job)
        if outcome.status == "failed" and disk.is_nearly_full(self._ctx.host.station_folder):
            outcome = outcome._replace(status="disk full")  # some libraries report it as something else
        status, retry = outcome.status, job.stage.retry
        if status != "done":
            outcome = outcome.masked(self.mask)._replace(attempt=job.attempt)
        if status == "failed" and _is_backend(job):
            outcome = outcome._replace(used=[])  # it has begun, and answers for its own input
        if status in ("failed", "interrupted") and not outcome.final and job.attempt < retry.attempts:
            if outcome.redo:
                self.history.redo(outcome.redo)
            until = time.time() + retry.delay(job.attempt)
            job.attempt += 1
            status, outcome = "retrying", Outcome("retrying", error=outcome.error, until=until, attempt=job.attempt)
        self.history.add_outcome(job.key, job.name, outcome, job.scopes[-1].may_repeat)
        self.watch(Event(status, job.name, outcome.output if status == "done" else outcome.error))
        if status in ("done", "failed"):
            self._soon.append((job, outcome))
        elif status == "dismissed":
            self._halt = Dismiss(outcome.error)
        elif status == "disk full":
            self._halt = self._halt or OSError(errno.ENOSPC, f"{job.name}: {outcome.error}")
        elif status in ("in doubt", "interrupted"):
            self._stuck[job] = outcome
        else:
            if status == "waiting":
                job.signal = None
            if outcome.holds_station:
                self._halt = self._halt or Wait(until=outcome.until, scope="station", reason=outcome.error)
            self._park(job, outcome)

    def _deliver(self, job: Job, outcome: Outcome) -> None:
        if not job.cancelled:
            if outcome.route and self.workpiece:
                self.workpiece.route(outcome.route)
            job.on_end(outcome if outcome.status == "done" else outcome._replace(redo=[job.key, *outcome.redo]))

    def _begin(self, job: Job) -> None:
        job.repeats = job.sent and job.sent.copy()
        if not isinstance(job.stage.job, Flow):
            self._ready.append(job)
            return
        if job.stage.timeout_seconds:
            self._timed_flows.add(job)
        self._start_clock(job, job.stage.timeout_seconds)
        try:
            job.nested = job.open_flow(job)
        except FobError as error:
            self.end(job, Outcome("failed", error=str(error)))

    def _start_clock(self, job: Job, seconds: float | None) -> None:
        job.limit = job.inner_limit = None
        if seconds:
            job.limit = (time.monotonic() + seconds, seconds)
            self._look_at = min(self._look_at, job.limit[0])
        self.watch(Event("start", job.name))

    def _dispatch(self) -> None:
        crowded = []
        while self._ready and not self._halt and self._ready[0].scopes[0].room:
            job = self._ready.popleft()
            if all(scope.room for scope in job.scopes):
                self._start(job)
            else:
                crowded.append(job)
        self._ready.extendleft(reversed(crowded))

    def _start(self, job: Job) -> None:
        work = job.stage.job
        assert not isinstance(work, Flow)
        if isinstance(work, Step) and work.rollback:
            config = rollback.without_secrets(job.input, self._flow_input, self.mask)
            self.history.add({"undo": job.key, "of": job.name, "step": work.slug, "config": config})
            self.history.commit_before_next_job(surely=True)
        if self.history.is_urgent:
            self.history.commit()
        script, target = (work, work.path) if isinstance(work, Script) else (None, work.slug)
        process = self._pool.start(script, Order(target, job.key, job.input, job.attempt, job.signal))
        self._running[process] = job
        for scope in job.scopes:
            scope.room -= 1
        self._start_clock(job, job.stage.timeout_seconds or (None if _is_backend(job) else self._ctx.timeout_seconds))

    def _release(self, process: Process) -> Job:
        job = self._running.pop(process)
        for scope in job.scopes:
            scope.room += 1
        return job

    def _hear(self, process: Process, message: tuple[Any, ...]) -> None:
        if not (job := self._running.get(process)):
            return
        if message[0] == "end":
            self.end(self._release(process), Outcome(*message[1:]))
        elif message[0] == "emit":
            self.emit(job, message[1], message[2])
        elif message[0] == "limit":
            job.inner_limit = message[1]
            self._look_at = min(self._look_at, message[1][0] if message[1] else math.inf)
        elif message[0] == "held":
            self._extend(message[1])
        else:
            self._cut_off(self._release(process), message[1])

    def _extend(self, seconds: float) -> None:
        """Time in which the flow could hear no job is not held against any."""
        for job in (*self._running.values(), *self._timed_flows):
            job.limit = job.limit and (job.limit[0] + seconds, job.limit[1])
            job.inner_limit = job.inner_limit and (job.inner_limit[0] + seconds, job.inner_limit[1])

    def _cut_off(self, job: Job, why: str) -> None:
        # Only a workflow itself can tell whether it was killed with a payment half made, when it next runs.
        self.end(job, Outcome("interrupted" if _is_backend(job) else "failed", error=why))

    def _park(self, job: Job, outcome: Outcome) -> None:
        self._parked[job] = outcome
        if outcome.until is not None:
            self._look_at = min(self._look_at, time.monotonic() + outcome.until - time.time())

    def _look(self, patient: bool) -> None:
        """End the tries that have run out of time, and the waits that are over."""
        now, self._look_at = time.monotonic(), math.inf
        for process, job in [*self._running.items(), *((None, job) for job in self._timed_flows)]:
            limit = min(filter(None, (job.limit, job.inner_limit)), default=None)
            if not limit or job.cancelled:
                continue
            why = f"timed out after {limit[1]:g} s"
            if limit[0] > now:
                self._look_at = min(self._look_at, limit[0])
            elif process:
                self._pool.kill(process)
                self._cut_off(self._release(process), why)
            else:
                self._cancel(job, why)
        if not self._halt:
            self._wake(patient)

    def _wake(self, patient: bool) -> None:
        # Jobs that poll go on beside other work, but must not keep the runner for each other.
        busy = patient or any(not job.was_woken for job in self._running.values())
        for job, outcome in list(self._parked.items()):
            if outcome.until is None or outcome.until > time.time():
                self._park(job, outcome)
            elif busy or outcome.status == "retrying":
                del self._parked[job]
                job.was_woken = outcome.status == "waiting"
                self._begin(job)

    def _cancel(self, job: Job, why: str) -> None:
        """Stop a nested flow and all its jobs."""
        assert job.nested
        scope = job.nested.scope
        scope.cancelled = True
        unsure = any(scope in each.scopes for each in self._stuck)
        for process, inner in list(self._running.items()):
            if scope in inner.scopes:
                self._pool.kill(process)
                unsure |= _is_backend(self._release(process))
        self._ready = deque(each for each in self._ready if not each.cancelled)
        self._parked = {each: outcome for each, outcome in self._parked.items() if not each.cancelled}
        self._timed_flows = {each for each in self._timed_flows if not each.cancelled}
        self.end(job, job.nested.failure(Outcome("interrupted" if unsure else "failed", error=why)))

    def _worth_waiting(self, patience: float) -> bool:
        # A job that polls must give the runner back, but a short retry delay is not worth a resume.
        return not self._halt and any(
            each.until - time.time() <= (max(patience, _SHORT_DELAY) if each.status == "retrying" else patience)
            for each in self._parked.values()
            if each.until is not None and (patience or each.status == "retrying")
        )

    def _hindrance(self) -> Exception | None:
        for job, outcome in self._stuck.items():
            if outcome.status == "in doubt":
                self.history.add({"asks": job.key})
                return InDoubt(f"stage {job.name}: {outcome.error}", **(outcome.details or {}))
        for job, outcome in self._stuck.items():
            return FobError(f"stage {job.name} was interrupted: {outcome.error}")
        if self._halt or not self._parked:
            return self._halt
        # One signal answers one job: the one whose wait is shown. That stays the same until it is answered.
        asks = self.history.past.asks

        def urgency(job: Job) -> tuple[bool, bool, bool]:
            outcome = self._parked[job]
            return outcome.status == "waiting", outcome.until is None or bool(outcome.details), job.key == asks

        job = max(self._parked, key=urgency)
        outcome = self._parked[job]
        self.history.add({"asks": job.key})
        reason = f"stage {job.name}" + (f": {outcome.error}" if outcome.error else "")
        until = min((each.until for each in self._parked.values() if each.until is not None), default=None)
        return Wait(until=until, reason=reason, details={**(outcome.details or {}), "flow_job": job.key})


def _is_backend(job: Job) -> bool:
    return isinstance(job.stage.job, Step) and job.stage.job.backend
