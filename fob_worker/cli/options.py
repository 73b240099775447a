"""What every command shares: the project and orchestrator that were chosen, and common flags."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from lib_worker import jsonio, terminal
from lib_worker.errors import DefinitionError
from lib_worker.project import Project

if TYPE_CHECKING:
    from lib_worker.definitions import Definitions

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Scenario = Annotated[str | None, typer.Option(metavar="NAME", help="Take overrides from this scenario file.")]
TAKES_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}
_REFUSALS_SHOWN = 10


class Chosen(NamedTuple):
    directory: Path | None = None
    profile: str | None = None


chosen = Chosen()


def project() -> Project:
    return Project.find(chosen.directory)


def definitions() -> "Definitions":
    from fob_worker.link import known_definitions

    return known_definitions(project(), chosen.profile)


def ask(operation: str, **arguments: Any) -> Any:
    """Have the running worker do it, or else do it here."""
    from fob_worker import control, logs

    logs.for_command()
    return control.ask(project(), chosen.profile, operation, **arguments)


def json_value(flag: str, text: str) -> Any:
    try:
        return jsonio.plain(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise DefinitionError(f"""{flag} is not valid JSON: {error}. Write it as '{{"name": "value"}}'.""") from None


def show_prints() -> None:
    """For a trial: what steps print, but no word of copies that fail, which would read as if real ones had."""
    import logging

    from fob_worker import logs

    logs.for_command()
    logging.getLogger("fob.worker").setLevel(logging.ERROR)


def end_with(refusals: Sequence[str]) -> None:
    """Exit 1 if the worker left any workpiece as it was, saying why for the first few."""
    for refusal in refusals[:_REFUSALS_SHOWN]:
        terminal.warn(terminal.inert(f"error: {refusal}"))
    if more := len(refusals[_REFUSALS_SHOWN:]):
        terminal.warn(f"error: {more} more were refused. --json lists all.")
    if refusals:
        raise typer.Exit(1)
