"""Which failures another try of a flow runs again: those that no finished work was built on. Pure functions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lib_worker.flow import rules
from lib_worker.flow.expressions import reads_of, stage_reads
from lib_worker.flow.model import Flow, Stage
from lib_worker.flow.rules import State, States


class Failed(NamedTuple):
    """A stage or an item, with the `redo` and `used` of its outcome."""

    redo: Sequence[str]
    used: Sequence[str] | None
    entry: dict[str, Any] | None = None
    """An item's entry in its stage's list."""


def plan(
    flow: Flow, states: States, failures: Mapping[str, list[Failed]], item_counts: Mapping[str, int]
) -> tuple[list[str], list[str] | None]:
    """The `redo` and `used` of a flow that has failed."""
    again: dict[str, list[Failed]] = {}
    bases: dict[str, list[Any]] = {}
    for name, stage in reversed(list(flow.stages.items())):
        failed = failures.get(name, [])
        if failed and not rules.fails_flow(flow, states, name):
            for reader, basis in bases.items():
                failed = _left_open(flow, states, name, failed, flow.stages[reader], basis, again[reader])
        again[name] = failed
        if basis := _basis(stage, states[name], failed, item_counts.get(name, 0)):
            bases[name] = basis
    inputs = [read[1:2] or flow.inputs for read in reads_of(list(bases.values())) if read[0] == "input"]
    keys = [key for failed in again.values() for each in failed for key in each.redo]
    return keys, sorted({name for names in inputs for name in names}) if bases else None


def _basis(stage: Stage, state: State, again: list[Failed], item_count: int) -> list[Any]:
    """The templates behind the stage's lasting work; none if another try keeps nothing of it."""
    if state in (State.PENDING, State.SKIPPED):
        return []
    if state is State.RUNNING or not again:
        return [stage.when, stage.input, *([stage.each.items, stage.each.blob] if stage.each else [])]
    used = [each.used for each in again if each.used is not None]
    if item_count > sum(each.entry is not None for each in again):
        return [stage.when, stage.input]
    if not used:
        return []
    names = {name for names in used for name in names}
    by_name = isinstance(stage.input, dict)
    return [stage.when, [stage.input.get(name) for name in names] if by_name else stage.input if names else None]


def _left_open(
    flow: Flow, states: States, name: str, failed: list[Failed], reader: Stage, basis: list[Any], again: list[Failed]
) -> list[Failed]:
    """Those of a stage's failures that the reader has built nothing on. `again` are the reader's own."""

    def is_read_by(template: Any) -> bool:
        parts = {part for other, part in stage_reads(template) if other == name}
        return bool(parts - {"emitted"}) if states[name] is State.FAILED else "output" in parts

    if is_read_by(basis) or name in rules.failed_feeds(flow, states, reader):
        return []
    if reader.each and is_read_by([reader.each.items, reader.each.blob]):
        # An entry that became one of the reader's items is open as long as that item is.
        open_items = {id(each.entry["item"]) for each in again if each.entry}
        return [each for each in failed if each.entry and id(each.entry) in open_items]
    return failed
