"""One run of one flow file: starts its stages as the rules allow, and gathers what they give."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lib_worker.errors import FobError
from lib_worker.flow import redo, rules
from lib_worker.flow.expressions import ExpressionError, Names, evaluate, kind_of
from lib_worker.flow.history import digest
from lib_worker.flow.items import Items
from lib_worker.flow.jobs import Event, Job, Scope
from lib_worker.flow.model import BlobFolder, Flow, Stage
from lib_worker.flow.outcome import Outcome
from lib_worker.flow.rules import ENDED, State
from lib_worker.flow.scheduler import Scheduler
from lib_worker.steps import Step


@dataclass
class Setting:
    """What a flow shares with the flows nested in it."""

    scheduler: Scheduler
    run: dict[str, Any]
    blobs: BlobFolder


class FlowRun:
    def __init__(self, flow: Flow, given: Any, setting: Setting, parent: Job | None = None) -> None:
        self.flow = flow
        self.setting = setting
        self.scheduler = setting.scheduler
        self.outcome: Outcome | None = None
        self.states = dict.fromkeys(flow.stages, State.PENDING)
        self.values: dict[str, dict[str, Any]] = {
            name: {"output": None, "failed": False, "error": None, "skipped": False, "emitted": []}
            for name in flow.stages
        }
        # A finished job may have moved a blob away.
        accepted = flow.accept(given, setting.blobs, must_exist=not self.scheduler.history.resumed)
        self.names = {"input": accepted, "run": setting.run, "stages": self.values}
        self.scope = Scope(flow.concurrency)
        self.scopes: tuple[Scope, ...] = (self.scope,)
        self.key = self.name = ""
        if parent:
            self.scope.may_repeat = parent.scopes[-1].may_repeat or parent.stage.retry.attempts > 1
            self.scopes = (*parent.scopes, self.scope)
            self.key, self.name = parent.key.partition("@")[0] + "/", f"{parent.name}/"
        self._parent = parent
        self._items: dict[str, Items] = {}
        self.item_counts: Counter[str] = Counter()
        self._failures: dict[str, list[redo.Failed]] = {}
        self._shown: dict[str, tuple[str, Outcome]] = {}
        """The job that speaks for a stage's failures: its own, or else its first failed item."""
        self._advancing = False

    def advance(self) -> None:
        """Start and skip all that can be, and end the flow once every stage has."""
        if self._advancing:
            return
        self._advancing = True
        mistakes: dict[str, str] = {}

        def holds(stage: Stage) -> bool:
            try:
                return bool(evaluate(stage.when, self.names))
            except ExpressionError as error:
                mistakes[stage.name] = str(error)
                return True

        while moves := rules.moves(self.flow, self.states, holds):
            for name, state in moves.items():
                self._set(name, state)
                if name in mistakes:
                    self.end_stage(name, Outcome("failed", error=mistakes[name]), announce=True)
                elif state is State.RUNNING:
                    self._start(self.flow.stages[name])
                else:
                    self.scheduler.watch(Event("skipped", self.name + name))
        self._advancing = False
        if not self.outcome and all(state in ENDED for state in self.states.values()):
            self.outcome = self._result()
            if self._parent:
                self.scheduler.end(self._parent, self.outcome)

    def _set(self, name: str, state: State) -> None:
        self.states[name] = state
        self.values[name].update(failed=state is State.FAILED, skipped=state is State.SKIPPED)
        if not self._parent:
            error = self.scheduler.mask(self.values[name]["error"] or "")
            self.scheduler.history.add({"stage": name, "state": state, "error": error})
            self.scheduler.watch(Event("stage", name, state.value))

    def _start(self, stage: Stage) -> None:
        if stage.after or not self._parent:
            self.scheduler.history.commit_before_next_job(surely=not self._parent)
        if stage.each:
            items = self._items[stage.name] = Items(self, stage, stage.each)
            items.pump()
            return

        try:
            self.submit(stage, stage.name, stage.name, self.names, partial(self.end_stage, stage.name))
        except FobError as error:
            self.end_stage(stage.name, Outcome("failed", error=str(error)), announce=True)

    def submit(self, stage: Stage, key: str, name: str, names: Names, on_end: Callable[[Outcome], None]) -> None:
        """Start a job of the stage. Raises FobError if its input cannot be worked out."""
        given = evaluate(stage.input, names)
        if isinstance(stage.job, Step) and not isinstance(given, dict):
            raise FobError(f"the input of step {stage.job.slug} must be an object, not {kind_of(given)}")
        is_backend = isinstance(stage.job, Step) and stage.job.backend  # it answers for its own past
        key = self.key + key if is_backend else self.job_key(key, given)
        job = Job(
            key, self.name + name, stage, given, self.scopes, partial(self.emitted, stage.name), on_end, self._open
        )
        self.scheduler.submit(job)

    def job_key(self, key: str, given: Any) -> str:
        """With no workpiece to tie two runs together, what was done for one input must not answer for another."""
        return self.key + key if self.scheduler.workpiece else f"{self.key}{key}@{digest(given)}"

    def _open(self, job: Job) -> "FlowRun":
        assert isinstance(job.stage.job, Flow)
        run = FlowRun(job.stage.job, job.input, self.setting, job)
        run.advance()
        return run

    def emitted(self, name: str, label: str, value: Any) -> None:
        if (name, "emitted") in self.flow.reads:
            self.values[name]["emitted"].append(value)
            self._feed(name)
        if self._parent and name == self.flow.emit:
            self.scheduler.emit(self._parent, label, value)

    def _feed(self, source: str) -> None:
        for items in list(self._items.values()):
            if items.stage.source == source:
                items.pump()

    def item_failed(self, stage: str, name: str, entry: dict[str, Any], outcome: Outcome) -> None:
        self._failures.setdefault(stage, []).append(redo.Failed(outcome.redo, outcome.used, entry))
        if stage not in self._shown or outcome.final > self._shown[stage][1].final:
            self._shown[stage] = name, outcome

    def end_stage(self, name: str, outcome: Outcome, announce: bool = False) -> None:
        """`announce` an end that is no job's, and so has not been shown."""
        self._items.pop(name, None)
        if outcome.status == "done":
            self.values[name]["output"] = outcome.output
        else:
            self.values[name]["error"] = outcome.error
            self._failures.setdefault(name, []).append(redo.Failed(outcome.redo, outcome.used))
            self._shown[name] = name, outcome
            if announce:
                self.scheduler.watch(Event("failed", self.name + name, outcome.error))
        self._set(name, State(outcome.status))
        self._feed(name)
        self.advance()

    def failure(self, outcome: Outcome) -> Outcome:
        """The outcome, with what another try of this flow runs again and what it keeps."""
        keys, used = redo.plan(self.flow, self.states, self._failures, self.item_counts)
        return outcome._replace(redo=keys, used=used)

    def _result(self) -> Outcome:
        failed = (name for name in self.flow.stages if name in self._failures)
        fatal = [name for name in failed if rules.fails_flow(self.flow, self.states, name)]
        if not fatal:
            try:
                return Outcome("done", rules.output(self.flow, self.states, self.names))
            except ExpressionError as error:
                return self.failure(Outcome("failed", error=f"output: {error}"))
        job, outcome = max((self._shown[name] for name in fatal), key=lambda shown: shown[1].final)
        others = sum(len(self._failures[name]) for name in fatal) - 1
        message = f"stage {job} failed{f' (and {others} more)' if others else ''}: {outcome.error}"
        return self.failure(outcome._replace(error=message))
