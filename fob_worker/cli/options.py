"""What every command shares: the project and orchestrator that were chosen, and common flags."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from lib_worker.project import Project

if TYPE_CHECKING:
    from lib_worker.definitions import Definitions

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
TAKES_OVERRIDES = {"allow_extra_args": True, "ignore_unknown_options": True}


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
