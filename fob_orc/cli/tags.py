"""`fob-orc tags`, and the tag flags of the `edit` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from fob_orc.cli import target
from fob_orc.cli.output import AsJson, Columns, Yes, group, print_rows, report
from fob_orc.shapes import Tag, every
from lib_worker import terminal
from lib_worker.errors import DefinitionError, FobError, did_you_mean

if TYPE_CHECKING:
    from fob_orc.client import Client
    from fob_orc.rules import Orchestrator

app = group("Tags for stations and work records.")
Names = Annotated[list[str] | None, typer.Option(metavar="NAME", help="May be repeated.")]
_COLUMNS: Columns[Tag] = {
    "ID": lambda tag: tag["id"],
    "NAME": lambda tag: tag["name"],
    "COLOR": lambda tag: tag["color"],
    "USED": lambda tag: tag["usage"]["total"],
    "DESCRIPTION": lambda tag: tag["description"],
}


def edited(names: list[str], add: list[str] | None, remove: list[str] | None) -> list[str]:
    return sorted(set(names).union(add or ()).difference(remove or ()))


def ids_for(orc: "Orchestrator | Client", names: list[str]) -> list[str]:
    """A new name becomes a tag."""
    ids = {tag["name"]: tag["id"] for tag in every(orc.tags.list)}
    return [ids.get(name) or orc.tags.create({"name": name})["id"] for name in names]


def _find(orc: "Orchestrator | Client", name: str) -> Tag:
    known = {key: tag for tag in every(orc.tags.list) for key in (tag["name"], tag["id"])}
    if name not in known:
        raise FobError(f"No tag {name!r}.{did_you_mean(name, known)}")
    return known[name]


@app.command("list")
def list_tags(as_json: AsJson = False) -> None:
    """List the tags."""
    with target.connect() as orc:
        print_rows(every(orc.tags.list), _COLUMNS, as_json, "No tags.")


@app.command()
def create(name: str, color: str | None = None, description: str | None = None, as_json: AsJson = False) -> None:
    """Make a tag."""
    with target.connect() as orc:
        tag = orc.tags.create({"name": name, "color": color, "description": description})
    report(tag, as_json, f"Created tag {name} ({tag['id']}).")


@app.command()
def edit(
    tag: str, name: str | None = None, color: str | None = None, description: str | None = None, as_json: AsJson = False
) -> None:
    """Change a tag, given by name or id."""
    given = {"name": name, "color": color, "description": description}
    if not (fields := {key: value for key, value in given.items() if value is not None}):
        raise DefinitionError("Give --name, --color or --description.")
    with target.connect() as orc:
        found = orc.tags.update(_find(orc, tag)["id"], fields)
    report(found, as_json, f"Updated tag {found['name']}.")


@app.command()
def delete(tag: str, yes: Yes = False, as_json: AsJson = False) -> None:
    """Delete a tag, and take it off everything that has it."""
    with target.connect() as orc:
        found = _find(orc, tag)
        terminal.confirm(f"Delete the tag {found['name']}, which is used {found['usage']['total']} time(s)?", yes)
        report(orc.tags.delete(found["id"]), as_json, f"Deleted tag {found['name']}.")
