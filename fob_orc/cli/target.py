"""Which orchestrator a command means."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from fob_orc import profiles
from fob_orc.profiles import Remote
from lib_worker import jsonio
from lib_worker.errors import DefinitionError, FobError
from lib_worker.layout import CODE
from lib_worker.project import Project

if TYPE_CHECKING:
    from fob_orc.client import Client
    from fob_orc.rules import Orchestrator

Target = Remote | Project | Path | str
"""A server, a project's embedded orchestrator, or a server's database."""
DatabaseOption = Annotated[
    str | None, typer.Option(metavar="URL", envvar="FOB_ORC_DATABASE", help="A SQLite file, or postgresql://…")
]


class Chosen(NamedTuple):
    directory: Path | None = None
    profile: str | None = None


chosen = Chosen()


def search() -> Remote | Project | None:
    """`--profile`, then the environment, then the project we are in, and only outside one the current profile."""
    project = Project.search(chosen.directory)
    if found := profiles.chosen(project.environment() if project else os.environ, chosen.profile) or project:
        return found
    known = profiles.Profiles()
    return known.remote(known.current) if known.current else None


def find() -> Remote | Project:
    if found := search():
        return found
    raise DefinitionError(
        "No orchestrator to talk to. Work inside a project, give -C DIR, or run `fob-orc config profiles add`."
    )


def default_database() -> Path:
    project = Project.search(chosen.directory)
    return project.database if project else profiles.config_dir() / "orchestrator.db"


def describe(where: Remote | Project) -> str:
    return repr(where) if isinstance(where, Remote) else f"the embedded orchestrator ({where.database})"


def connect(where: Target | None = None) -> "Orchestrator | Client":
    where = where or find()
    if isinstance(where, Remote):
        from fob_orc.client import Client

        return Client(where)
    from fob_orc.rules import Orchestrator

    return Orchestrator(where.database if isinstance(where, Project) else where)


def _station_codes(incomplete: str) -> list[str]:
    """From the project's files, since a press of Tab must not wait for a network."""
    with contextlib.suppress(FobError, OSError):
        files = Project.find(None).definition_files("stations")
        codes = (str(jsonio.read_object(path, shown).get("short_code")) for shown, path in files.items())
        return [code for code in codes if CODE.fullmatch(code) and code.startswith(incomplete)]
    return []


StationName = Annotated[str, typer.Argument(help="Its code or id.", autocompletion=_station_codes)]
