"""What a workflow has done, as its journal tells it. No user code and no I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lib_worker.journal import Entry
from lib_worker.workflow.errors import as_text

JOURNAL = "workflow.jsonl"
ENDED = ("done", "failed")


class Outcome(NamedTuple):
    """What one step hands to the next."""

    values: list[Any]
    """The results, or else the one error."""
    many: bool = False
    failed: "StepRecord | None" = None
    """The step that the error came from."""

    @property
    def value(self) -> Any:
        return self.values if self.many else next(iter(self.values), None)


@dataclass(eq=False, slots=True)
class ActionRecord:
    id: str
    kind: str
    """Its class, as `module:name`."""
    argument: Any = None
    bag: Any = field(default_factory=dict)
    nested: bool = False
    ready_made: bool = False
    plain: bool = False
    """Its class and argument are all that is needed to make it again."""
    state: str = "new"
    """new, begun, watching, doubt, done or failed."""
    result: Any = None
    """Or its error."""
    note: str = ""
    since: float = 0
    timed_out: bool = False
    """Its main ran, and its watcher gave no verdict in time."""
    undone: bool = False
    undo_error: str = ""
    step: "StepRecord | None" = None

    # The rest is for workflows.
    steps: "list[StepRecord]" = field(default_factory=list)
    first_bag: Any = None
    passes: int = 0
    again: "StepRecord | None" = None
    """A step whose callback a retry calls once more."""
    rolling_back: bool = False
    renew: bool = False
    """A new pass is to follow the rollback."""

    @property
    def name(self) -> str:
        return self.kind.replace(":", ".").rpartition(".")[2]

    @property
    def title(self) -> str:
        if not self.step:
            return self.name
        place, count = int(self.id.rpartition(".")[2]) + 1, len(self.step.actions)
        return f"{self.name}{f' (action {place} of {count})' if count > 1 else ''} in {self.step.title}"

    @property
    def depth(self) -> int:
        return self.id.count("/")

    def outcome(self) -> Outcome:
        """What a workflow's next step gets."""
        return self.again.incoming if self.again else self.steps[-1].outcome() if self.steps else Outcome([])


@dataclass(eq=False, slots=True)
class StepRecord:
    """One pass through a step, or that pass's rollback callback."""

    id: str
    workflow: ActionRecord
    index: int
    kind: str
    label: str
    code: str
    incoming: Outcome
    bag_before: Any
    bag_after: Any
    many: bool
    jump: str | None
    files: dict[str, Any]
    has_rollback: bool
    actions: list[ActionRecord] = field(default_factory=list)
    replaced: bool = False
    rollback: "StepRecord | None" = None
    rollback_error: str = ""

    @property
    def title(self) -> str:
        return step_title(self.workflow, self.index, self.kind, self.label)

    def results(self) -> Outcome:
        """What its rollback callback gets: None stands for an action that did not succeed."""
        return Outcome([action.result if action.state == "done" else None for action in self.actions], self.many)

    def outcome(self) -> Outcome:
        for action in self.actions:
            if action.state == "failed":
                return Outcome([action.result], failed=self)
        if self.kind == "catch" and self.jump is not None:
            return Outcome([])
        if self.kind in ("finally_", "on_error_go_to"):
            return self.incoming
        if self.jump is not None:
            return self.incoming._replace(failed=None)
        return self.results()


def step_title(workflow: ActionRecord, index: int, kind: str, label: str) -> str:
    return f"step {index} ({f'{label!r}, ' if label else ''}{kind}) of {workflow.name}"


def choose_step(kinds: list[str], start: int, failed: bool, jumped: bool) -> int | None:
    """The first step from `start` on that takes this outcome. A jump takes an error to its label, whatever is there."""
    if jumped and failed and start < len(kinds):
        return start
    skipped = ("next", "on_success_go_to") if failed else ("catch", "on_error_go_to")
    return next((index for index in range(start, len(kinds)) if kinds[index] not in skipped), None)


def walk(workflow: ActionRecord) -> Iterator[StepRecord]:
    """Every step of the present pass, each followed by those of the workflows in it, and by its rollback."""
    for step in workflow.steps:
        for each in filter(None, (step, step.rollback)):
            yield each
            for action in each.actions:
                yield from walk(action)


def failed_undos(workflow: ActionRecord) -> list[str]:
    found = [f"the undo of {workflow.title}: {workflow.undo_error}"] if workflow.undo_error else []
    for step in walk(workflow):
        if step.rollback_error:
            found.append(f"the rollback of {step.title}: {step.rollback_error}")
        for action in step.actions:
            if action.undo_error:
                found.append(f"the undo of {action.title}: {action.undo_error}")
            elif step.kind == "rollback" and action.state != "done":
                found.append(f"{action.title}: {action.note or as_text(action.result)}")
    return found


def without_undo(workflow: ActionRecord) -> Iterator[ActionRecord]:
    """After a rollback, the actions that succeeded and that nothing has answered for."""
    for step in workflow.steps if not workflow.undone else ():
        for action in step.actions if not step.rollback else ():
            if action.nested:
                yield from without_undo(action)
            elif action.state == "done" and not (action.ready_made or action.undone):
                yield action


class History:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.root = ActionRecord("w", "", nested=True)
        self.key = ""
        self.failures = 0
        """How often the workpiece had been in `failed` when the workflow last looked."""
        self.rollback_asked = self.rollback_ended = False
        self.resolutions: set[str] = set()
        self._actions = {self.root.id: self.root}
        self._steps: dict[str, StepRecord] = {}
        for entry in entries:
            self.apply(entry)

    def doubts(self) -> list[ActionRecord]:
        """The actions in doubt, in the order in which they are to be resolved."""
        found = [(step.kind != "rollback", action) for step in walk(self.root) for action in step.actions]
        return [action for _, action in sorted(found, key=lambda pair: pair[0]) if action.state == "doubt"]

    def apply(self, entry: Entry) -> None:
        getattr(self, "_" + entry["event"])(entry)

    def _start(self, entry: Entry) -> None:
        self.key, self.failures = entry["key"], entry["failures"]
        self.root.kind, self.root.argument = entry["kind"], entry["argument"]
        self.root.bag = self.root.first_bag = entry["bag"]

    def _step(self, entry: Entry) -> None:
        workflow, undone = self._actions[entry["workflow"]], self._steps.get(entry.get("undoes", ""))
        step = StepRecord(
            id=f"{undone.id}r" if undone else f"{workflow.id}/{workflow.passes}.{len(workflow.steps)}",
            workflow=workflow,
            index=entry["index"],
            kind=entry["kind"],
            label=entry.get("label", ""),
            code=entry.get("code", ""),
            incoming=undone.results() if undone else workflow.outcome(),
            bag_before=workflow.bag,
            bag_after=entry.get("bag", workflow.bag),
            many=entry.get("many", False),
            jump=entry.get("jump"),
            files=entry.get("files", {}),
            has_rollback=entry.get("has_rollback", False),
        )
        for number, fields in enumerate(entry.get("actions", ())):
            action = ActionRecord(f"{step.id}.{number}", step=step, **fields)
            action.first_bag = action.bag
            self._actions[action.id] = action
            step.actions.append(action)
        self._steps[step.id] = step
        workflow.bag = step.bag_after
        if undone:
            undone.rollback = step
        else:
            workflow.steps.append(step)
            workflow.again = None

    def _saved(self, entry: Entry) -> None:
        self._steps[entry["step"]].files = {}

    def _state(self, entry: Entry) -> None:
        action = self._actions[entry["action"]]
        action.state, action.result, action.note = entry["state"], entry.get("result"), entry.get("note", "")
        action.bag, action.since = entry.get("bag", action.bag), entry.get("since", action.since)
        action.timed_out, action.renew = entry.get("timed_out", False), False

    def _resolved(self, entry: Entry) -> None:
        self.resolutions.add(entry["id"])
        if "action" in entry:
            self._state(entry)

    def _returned(self, entry: Entry) -> None:
        """The workpiece is back from `failed`, or `run` was asked to retry."""
        self.failures = entry["failures"]
        if self.root.state == "failed" or self.rollback_asked:
            _reopen(self.root)
            self.rollback_asked = False

    def _rollback(self, entry: Entry) -> None:
        workflow = self._actions[entry["action"]]
        workflow.rolling_back = True
        if entry.get("asked"):
            self.rollback_asked, self.rollback_ended, workflow.renew = True, False, False
            _forget_failed_undos(workflow)

    def _rollback_ended(self, entry: Entry) -> None:
        self.rollback_ended = True

    def _undone(self, entry: Entry) -> None:
        action = self._actions[entry["action"]]
        action.undo_error = entry.get("error", "")
        action.undone = not action.undo_error
        action.bag = entry.get("bag", action.bag)

    def _rollback_failed(self, entry: Entry) -> None:
        self._steps[entry["step"]].rollback_error = entry["error"]

    def _pass(self, entry: Entry) -> None:
        workflow = self._actions[entry["action"]]
        workflow.steps, workflow.again, workflow.bag = [], None, workflow.first_bag
        workflow.rolling_back = workflow.renew = workflow.undone = False
        workflow.passes += 1


def _reopen(action: ActionRecord) -> None:
    """Make a failed action run again. A workflow goes back to the step that its error came from."""
    action.state, action.note = "watching" if action.timed_out else "new", ""
    if action.rolling_back:
        action.renew = True
        _forget_failed_undos(action)
    elif action.nested and (step := action.outcome().failed):
        if all(each.ready_made for each in step.actions):
            action.again, step.replaced = step, True
        else:
            action.steps.remove(step)
            action.steps.append(step)
            _reopen_failed(step)


def _reopen_failed(step: StepRecord) -> None:
    for action in step.actions:
        if action.state == "failed" and not action.ready_made:
            _reopen(action)


def _forget_failed_undos(workflow: ActionRecord) -> None:
    workflow.undo_error = ""
    for step in list(walk(workflow)):
        step.rollback_error = ""
        if step.rollback and step.rollback.outcome().failed and all(each.ready_made for each in step.rollback.actions):
            step.rollback = None
        elif step.kind == "rollback":
            _reopen_failed(step)
        for action in step.actions:
            action.undo_error = ""
