"""Calling a step's callback, and turning what it returns into a journal entry."""

import contextlib
import copy
import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import CodeType
from typing import Any

from lib_worker import jsonio
from lib_worker.bins import names
from lib_worker.journal import Entry
from lib_worker.workflow.actions import Action, Reject, Resolve, has
from lib_worker.workflow.errors import as_text
from lib_worker.workflow.history import JOURNAL, StepRecord
from lib_worker.workflow.workflows import Callback, Jump, Plan, Workflow

MAX_BYTES = 16 << 20
_SIMPLE = (str, int, float, type(None))


def stored(what: str, value: Any) -> Any:
    """A copy of the value as the journal will hold it. Raises ValueError."""
    try:
        if len(data := jsonio.encode(value)) > MAX_BYTES:
            raise OverflowError
        return json.loads(data)
    except OverflowError:
        raise ValueError(f"{what} is over the limit of {MAX_BYTES >> 20} MB. Keep it in a file.") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{what} cannot be saved as JSON: {error}.") from None


def same(first: Any, second: Any) -> bool:
    """Unlike `==`, this tells true from 1."""
    return jsonio.encode(first) == jsonio.encode(second)


def with_values(callback: Callback, values: list[Any]) -> Callable[[], Any]:
    """The call with as many of the values as the callback takes, and None for any that it lacks."""
    try:
        parameters = inspect.signature(callback).parameters.values()
    except ValueError:  # a built-in
        return lambda: callback(*jsonio.plain(values))
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    needed = sum(each.default is each.empty for each in positional)
    given = jsonio.plain(values) + [None] * (needed - len(values))
    if not any(each.kind is each.VAR_POSITIONAL for each in parameters):
        # A default other than None is kept: `lambda n=n:` is how a loop binds its variable.
        given = given[
            : len(list(takewhile(lambda each: each.default is each.empty or each.default is None, positional)))
        ]
    return lambda: callback(*given)


def kind_of(action: Action) -> str:
    return f"{type(action).__module__}:{type(action).__qualname__}"


def find_class(kind: str) -> type[Action] | None:
    module, _, name = kind.partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) and issubclass(found, Action) else None


def _action_fields(action: Action, mask: Callable[[str], str]) -> Entry:
    name, kind = type(action).__name__, kind_of(action)
    if isinstance(action, Resolve | Reject):
        value = stored(f"the value given to {name.lower()}", action.argument)
        fields = {"kind": f"Action:{name.lower()}", "ready_made": True, "state": "done", "result": value}
        return fields | {"state": "failed", "note": mask(as_text(value))} if isinstance(action, Reject) else fields
    if not isinstance(action, Workflow) and not has(action, "main"):
        raise ValueError(f"{name} has no main().")
    for setting, seconds in ("watch_seconds", action.watch_seconds), ("timeout_seconds", action.timeout_seconds or 0):
        if not (isinstance(seconds, int | float) and 0 <= seconds < 1e10):
            raise ValueError(f"the {setting} of {name} is {seconds!r}, not a number of seconds.")
    fields = {"kind": kind, "argument": stored(f"the argument of {name}", action.argument)}
    if action.bag:
        fields["bag"] = stored(f"the bag of {name}", action.bag)
    if isinstance(action, Workflow):
        fields["nested"] = True
    if vars(action).keys() <= {"argument", "_bag"} and find_class(kind) is type(action):
        fields["plain"] = True
    return fields


def read_return(
    returned: Any, workflow: Workflow, plan: Plan, bag_before: Any, mask: Callable[[str], str]
) -> tuple[Entry, list[Action]]:
    """The fields of the step's entry, and its actions. Raises ValueError for a mistake of the callback's."""
    entry: Entry = {}
    actions = []
    if isinstance(returned, Jump):
        plan.check_label(str(returned.label))
        entry["jump"] = str(returned.label)
    elif plan.jumps:
        raise ValueError("its callback called go_to_step, and must return just that.")
    elif isinstance(returned, list | tuple):
        actions, entry["many"] = list(returned), True
    elif returned is not None:
        actions = [returned]
    for action in actions:
        if not isinstance(action, Action):
            what = f"the class {action.__name__}" if isinstance(action, type) else f"a {type(action).__name__}"
            raise ValueError(
                f"its callback returned {'a list with ' * ('many' in entry)}{what}. "
                "Return an action, a list of actions, or None; Action.resolve(value) passes a value on."
            )
    entry["actions"] = [_action_fields(action, mask) for action in actions]
    if not same(bag := stored("the bag", workflow.bag), bag_before):
        entry["bag"] = bag
    for name, data in plan.files.items():
        if not isinstance(name, str) or name.endswith("/") or name.removeprefix("./") in (JOURNAL, ".", ""):
            raise ValueError(f"save_at_step_start cannot write a file named {name!r}.")
        entry.setdefault("files", {})[names.check_writable(name)] = stored(f"the data for {name}", data)
    # Copies, since a callback may return the same object twice.
    return entry, [copy.copy(action) for action in actions]


def difference(step: StepRecord, entry: Entry) -> str:
    """How what a callback gives now differs from what it gave when the step was taken; empty if it does not."""
    were = [action.name for action in step.actions]
    are = [fields["kind"].replace(":", ".").rpartition(".")[2] for fields in entry["actions"]]
    if (were, step.jump) != (are, entry.get("jump")):
        return f"it ran {_listed(were, step.jump)}, and would now run {_listed(are, entry.get('jump'))}"
    for action, fields in zip(step.actions, entry["actions"], strict=True):
        before, now = (action.result, fields["result"]) if action.ready_made else (action.argument, fields["argument"])
        if not same(before, now):
            return f"it would now give {action.name} another argument"
    return "" if same(step.bag_after, entry.get("bag", step.bag_before)) else "it would now leave another bag"


def _listed(actions: list[str], jump: str | None) -> str:
    return f"a jump to {jump!r}" if jump is not None else ", ".join(actions[:5]) or "nothing"


def fingerprint(callback: Callback) -> str:
    """A digest of a callback's code, which stays the same when it only moves in its file."""
    function = getattr(callback, "func", callback)  # of a functools.partial
    bound = [*getattr(callback, "args", ()), *(getattr(function, "__defaults__", None) or ())]
    if getattr(function, "__qualname__", "").split(".")[-3:-2] != ["define"]:
        # What a factory of callbacks was given. The variables of define() itself may differ from call to call.
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned
            bound += [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    code = getattr(function, "__code__", None)
    parts = list(_code_parts(code)) if code else [getattr(function, "__qualname__", type(function).__qualname__)]
    parts += [getattr(value, "__qualname__", value) for value in bound if isinstance(value, (*_SIMPLE, type))]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def _code_parts(code: CodeType) -> Iterator[Any]:
    yield code.co_code, code.co_names, code.co_freevars
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_parts(constant)
        else:
            yield sorted(map(ascii, constant)) if isinstance(constant, frozenset) else constant
