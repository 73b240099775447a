"""`fob-worker flows`: check and try flow files, with or without a project."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fob_worker.cli import options
from lib_worker import terminal
from lib_worker.errors import FobError
from lib_worker.project import Project

if TYPE_CHECKING:
    from lib_worker.flow.jobs import Event
    from lib_worker.flow.loading import FindStep

app = typer.Typer(help="Check and try flow files.", no_args_is_help=True)
File = Annotated[Path, typer.Argument(help="The flow's YAML file.")]


def _enter(file: Path) -> tuple[Path, "FindStep"]:
    """Take up the project, if there is one. Gives the file's path from there, and the project's steps."""
    from lib_worker.flow.loading import step_finder

    if directory := options.chosen.directory:
        file = file.absolute() if file.exists() else file
        os.chdir(directory)
    project = Project.search() or (Project.search(file.parent) if file.is_file() else None)
    if project:
        os.environ.update(project.environment())
    return file, step_finder(project)


@app.command()
def check(file: File) -> None:
    """Find the mistakes in a flow file and those that it names, without running a job."""
    from lib_worker.flow.loading import load

    flow = load(*_enter(file))
    terminal.say(f"{flow.shown}: ok. Stages, in order: {', '.join(flow.stages)}")


@app.command()
def test(
    file: File,
    input: Annotated[str, typer.Option(metavar="JSON", help="The flow's input, as one JSON object.")] = "{}",
    workpiece: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use a copy of this folder as the workpiece.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Print each start, emit and end as it happens.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result and each stage's status as JSON.")] = False,
) -> None:
    """Run a flow once, for real, and print its output."""
    from lib_worker.flow.trial import try_out

    given = options.json_value("--input", input)
    logging.getLogger("fob.step").addHandler(_Warn())
    logging.getLogger("fob.step").setLevel(logging.INFO)
    with _output_aside() if as_json else contextlib.nullcontext():
        sample = workpiece and workpiece.absolute()
        file, find_step = _enter(file)
        result = try_out(file, given, find_step, sample=sample, watch=_show if watch else None)
    if as_json:
        terminal.print_json(result)
    if result["status"] == "failed":
        raise FobError(result["error"])
    if not as_json:
        print(f"output: {_one_line(result['output'])}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a flow file, for editors."""
    from lib_worker.flow.schema import json_schema

    terminal.print_json(json_schema())


class _Warn(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.warn(record.getMessage())


@contextlib.contextmanager
def _output_aside() -> Iterator[None]:
    """Send what jobs and their programs print to standard error."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _one_line(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text if text.isprintable() else json.dumps(value, separators=(",", ":"))


def _show(event: "Event") -> None:
    if event.kind == "start":
        line = f"-> job {event.job}"
    elif event.kind == "skipped":
        line = f"-- skipped {event.job}"
    else:
        line = f"<- {event.label or event.kind} from {event.job} {_one_line(event.value)}"
    print(terminal.inert(line), flush=True)
