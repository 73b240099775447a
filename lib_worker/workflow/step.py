"""A workflow as a step of a station."""

import contextlib
import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from lib_worker.bins import disk, names
from lib_worker.errors import DefinitionError
from lib_worker.keeper import Keeper
from lib_worker.outcomes import Fail, InDoubt, Wait
from lib_worker.workflow.course import Course
from lib_worker.workflow.errors import Paused, WorkflowFailed, WorkflowInDoubt
from lib_worker.workflow.history import JOURNAL, History
from lib_worker.workflow.stage import Setting
from lib_worker.workflow.workflows import Workflow

if TYPE_CHECKING:
    from lib_worker.context import Context
    from lib_worker.workpiece import Workpiece

Class = TypeVar("Class", bound=type[Workflow])
_HOW_TO_RESOLVE = (
    "Find out what happened, then give `fob-worker workpieces retry --resolve done` or `--resolve redo`, "
    "or `workpieces rollback`."
)


def _log(ctx: "Context", workpiece: "Workpiece | None") -> bytes:
    """The input's own log, which changes only in the commit that moves it. The working copy's runs ahead of that."""
    with contextlib.suppress(FileNotFoundError):
        if workpiece:
            return disk.read(f"{ctx.host.station_folder}/input/{workpiece.path.name}/{names.LOG}")
    return b""


def _is_retry(history: History, failures: int, in_flow: bool) -> bool:
    if history.root.state == "done":
        return history.rollback_asked  # its receipt was put back
    # A flow calls a job that has failed only to retry it.
    return failures != history.failures or (in_flow and history.root.state == "failed")


def _take_signal(course: Course, signal: Any) -> None:
    if signal is not None:
        course.stage.waits.hurry()
    if isinstance(signal, dict) and signal.get("resolve") in ("done", "redo") and "id" in signal:
        course.resolve(str(signal["id"]), signal["resolve"], signal.get("result"))


def _run(workflow: Workflow, ctx: "Context", workpiece: "Workpiece | None") -> Any:
    keeper = Keeper(ctx, workpiece, own=JOURNAL)
    files = workpiece.path if workpiece else None
    course = Course(workflow, Setting(ctx.state_dir, time.time, keeper.ctx, workpiece, keeper.keep, files))
    log = _log(ctx, workpiece)
    failures = log.count(b'"station_failed"')  # tells a retry from a crash just after the workflow failed
    try:
        if not course.has_begun:
            # `retry --fresh` drops the journal's count of passes, yet must not use the keys of one that was undone.
            rollbacks = log.count(b'rolled_back"')
            course.begin(f"{ctx.idempotency_key} {rollbacks}", failures=failures)
        elif _is_retry(course.history, failures, in_flow=bool(ctx._scope)):
            course.retry(failures)
        _take_signal(course, ctx.signal)
        return course.advance()
    except Paused as pause:
        raise Wait(until=pause.until, scope=pause.scope, reason=str(pause)) from None
    except WorkflowInDoubt as doubt:
        raise InDoubt(f"{doubt} {_HOW_TO_RESOLVE}") from None
    except WorkflowFailed as failure:
        if workpiece and course.history.root.rolling_back:
            workpiece.log("workflow_rolled_back")
        details = {"error": failure.error} | ({"failed_undos": failure.failed_undos} if failure.failed_undos else {})
        raise Fail(str(failure), **details) from failure.__cause__


def _roll_back(workflow: Workflow, ctx: "Context", workpiece: "Workpiece | None") -> dict[str, Any]:
    # The workpiece may be a receipt, which nothing may change, so files are saved beside the journal.
    course = Course(workflow, Setting(ctx.state_dir, time.time, ctx, workpiece))
    if course.has_begun:
        _take_signal(course, ctx.signal)
    return course.roll_back(time.sleep)


def define_workflow(
    slug: str,
    *,
    rollback_on_error: bool | None = None,
    name: str = "",
    description: str = "",
    side_effects: bool = True,
) -> Callable[[Class], Class]:
    """Make a Workflow class a step that runs once per workpiece, with the step's config as its argument."""
    from lib_worker.steps import Step, mark

    if not isinstance(slug, str) or not slug:
        raise DefinitionError('define_workflow needs a slug, as in @define_workflow(slug="PY1_01_pay").')

    def decorate(cls: Class) -> Class:
        if not (isinstance(cls, type) and issubclass(cls, Workflow)) or cls.define is Workflow.define:
            raise DefinitionError(f"workflow {slug} must be a subclass of Workflow with a define() method.")
        if rollback_on_error is not None:
            cls.rollback_on_error = rollback_on_error

        def run(config: dict[str, Any], ctx: "Context", workpiece: "Workpiece | None") -> Any:
            return _run(cls(config), ctx, workpiece)

        def roll_back(config: dict[str, Any], ctx: "Context", workpiece: "Workpiece | None") -> dict[str, Any]:
            return _roll_back(cls(config), ctx, workpiece)

        about = description or inspect.cleandoc(cls.__doc__ or "")
        return mark(cls, Step(slug, run, name, about, side_effects, backend=True, rollback=roll_back))

    return decorate
