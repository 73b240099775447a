"""Which stage runs, which is skipped, and what fails a flow. Pure functions of a flow and its stages' states."""

from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from typing import Any

from lib_worker.flow.expressions import Expression, ExpressionError, Names, Text, fill
from lib_worker.flow.model import Flow, Reads, Stage


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


ENDED = frozenset({State.DONE, State.FAILED, State.SKIPPED})
States = Mapping[str, State]


def moves(flow: Flow, states: States, holds: Callable[[Stage], bool]) -> dict[str, State]:
    """The pending stages that now become RUNNING or SKIPPED. `holds` gives the value of a stage's `when`.

    One move can allow another, so ask again until there are none.
    """
    found = {}
    held = []
    for name, stage in flow.stages.items():
        if states[name] is not State.PENDING or any(states[other] not in ENDED for other in stage.after):
            continue
        if stage.source and states[stage.source] is State.PENDING:
            continue
        if _is_cut_off(stage, states):
            found[name] = State.SKIPPED
        elif any(
            not _reads_failure(stage.when_reads, source) and not is_handled(flow, states, source)
            for source in failed_feeds(flow, states, stage)
        ):
            held.append(name)
        else:
            found[name] = State.RUNNING if holds(stage) else State.SKIPPED
    if held and not found and State.RUNNING not in states.values():
        return {held[0]: State.SKIPPED}  # no handler is coming
    return found


def _reads_failure(reads: Reads, name: str) -> bool:
    return (name, "failed") in reads or (name, "error") in reads


def _is_cut_off(stage: Stage, states: States) -> bool:
    """Whether a failed or skipped stage takes this one with it."""
    for other, part in (*stage.reads, *((other, "output") for other in stage.follows)):
        if states[other] is State.SKIPPED and (other, "skipped") not in stage.when_reads:
            return True
        if states[other] is State.FAILED and part == "output" and not _reads_failure(stage.when_reads, other):
            return True
    return False


def failed_feeds(flow: Flow, states: States, stage: Stage) -> Iterator[str]:
    """The failed stages that cut short a list which this stage takes as whole."""
    for other, part in (*stage.reads, *((other, "output") for other in stage.follows)):
        if part == "output":
            feed = flow.stages[other].source
        else:
            feed = other if part == "emitted" and other != stage.source else None
        while feed:
            if states[feed] is State.FAILED:
                yield feed
            feed = flow.stages[feed].source


def is_handled(flow: Flow, states: States, name: str) -> bool:
    return _reads_failure(flow.output_reads, name) or any(
        states[stage.name] not in (State.PENDING, State.SKIPPED) and _reads_failure(stage.when_reads, name)
        for stage in flow.stages.values()
    )


def fails_flow(flow: Flow, states: States, name: str) -> bool:
    """Whether a failure in this stage, its own or an item's, fails the flow."""
    if states[name] is State.FAILED:
        return not is_handled(flow, states, name)
    # A stage that was skipped has not seen the list, unless its `when` looked.
    return (name, "output") not in flow.output_reads and not any(
        (name, "output") in (stage.when_reads if states[stage.name] is State.SKIPPED else stage.reads)
        for stage in flow.stages.values()
    )


class _NoOutput(Exception):
    pass


def output(flow: Flow, states: States, names: Names) -> Any:
    """The flow's output. A string in it that needs the output of a failed or skipped stage is null."""

    def evaluate(expression: Expression) -> Any:
        lacking = any(
            read[0] == "stages" and read[2] == "output" and states[read[1]] is not State.DONE
            for read in expression.reads
        )
        try:
            value = expression.evaluate(names)
        except ExpressionError:
            if not lacking:
                raise
            value = None
        if lacking and value is None:
            raise _NoOutput
        return value

    def render(text: Text) -> Any:
        try:
            return text.render(evaluate)
        except _NoOutput:
            return None

    return fill(flow.output, render)
