"""`lib-worker:flow`: a flow as a station's step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from lib_worker.context import Context
from lib_worker.definitions import Definition
from lib_worker.errors import DefinitionError, FobError
from lib_worker.flow import engine, rollback
from lib_worker.flow.loading import load, step_finder
from lib_worker.outcomes import Fail
from lib_worker.project import Project
from lib_worker.steps import Kind, Step, mark
from lib_worker.workpiece import Workpiece


class Config(Definition):
    file: str = Field(min_length=1)
    input: dict[str, Any] = Field(default_factory=dict)
    per: Literal["run", "workpiece"] | None = None


class FlowFailed(FobError):
    """A stage failed and nothing handled it."""


def run_flow(config: Config, ctx: Context, workpiece: Workpiece | None) -> Any:
    outcome = engine.run(load(Path(config.file), ctx.host.find_step), config.input, ctx, workpiece)
    if outcome.status == "done":
        return outcome.output
    error = Fail(outcome.error, **(outcome.details or {})) if outcome.final else FlowFailed(outcome.error)
    if outcome.stack:
        error.add_note(f"\nIn the job:\n{outcome.stack}")
    raise error


def _roll_back(config: Config, ctx: Context, workpiece: Workpiece | None) -> dict[str, Any]:
    return rollback.roll_back(config.input, ctx, workpiece)


def _kind(config: Mapping[str, Any], has_conveyor: bool) -> Kind:
    per = config.get("per") or ("workpiece" if has_conveyor else "run")
    return "workpiece" if per == "workpiece" else "run"


def _check(config: Config) -> None:
    if mistake := load(Path(config.file), step_finder(Project.search())).input_mistake(config.input):
        raise DefinitionError(mistake)


mark(
    run_flow,
    Step(
        "lib-worker:flow",
        run_flow,
        name="Flow",
        description="Runs the stages of a flow file, in dependency order and in parallel.",
        backend=True,
        choose_kind=_kind,
        check=_check,
        rollback=_roll_back,
    ),
)
