"""Which orchestrator a command means."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from fob_orc import limits, profiles
from fob_orc.profiles import Remote
from fob_orc.shapes import Item, Page
from lib_worker.errors import DefinitionError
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


def every(listing: Callable[..., Page[Item]], **filters: Any) -> list[Item]:
    """All the pages of a listing."""
    found: list[Item] = []
    while True:
        page = listing(page=len(found) // limits.PAGE + 1, limit=limits.PAGE, **filters)
        found += page["data"]
        if not page["page_context"]["has_more"]:
            return found
