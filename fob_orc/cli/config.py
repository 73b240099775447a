"""`fob-orc config profiles`."""

import sys
from typing import Annotated

import typer

from fob_orc.cli import target
from fob_orc.cli.output import AsJson, Columns, Yes, group, print_rows, report
from fob_orc.profiles import Profiles, Remote
from fob_orc.shapes import Json
from lib_worker import terminal
from lib_worker.errors import DefinitionError

app = group("Settings of this command.")
profiles = group("Addresses and keys of remote orchestrators.")
app.add_typer(profiles, name="profiles")
_COLUMNS: Columns[Json] = {
    "PROFILE": lambda profile: profile["name"],
    "CURRENT": lambda profile: "*" if profile["current"] else "",
    "URL": lambda profile: profile["api_url"],
}


@profiles.command("list")
def list_profiles(as_json: AsJson = False) -> None:
    """List the profiles, without their keys."""
    known = Profiles()
    rows = [
        {"name": name, "current": name == known.current, "api_url": entry.get("api_url")}
        for name, entry in known.entries.items()
    ]
    print_rows(rows, _COLUMNS, as_json, f"No profiles in {known.path}.")


@profiles.command()
def current(as_json: AsJson = False) -> None:
    """Say which orchestrator a command would use here."""
    where = target.find()
    name, url = (where.profile, where.url) if isinstance(where, Remote) else (None, None)
    report({"name": name, "api_url": url, "target": target.describe(where)}, as_json, target.describe(where))


@profiles.command()
def add(
    name: str,
    api_url: Annotated[str, typer.Option()],
    api_key: Annotated[str, typer.Option()],
    api_secret: Annotated[str | None, typer.Option(help="If left out, asked for or read from a pipe.")] = None,
) -> None:
    """Add a profile, or replace it."""
    if api_secret is None:
        api_secret = typer.prompt("Secret", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline().strip()
    if not api_secret:
        raise DefinitionError("No secret was given. Pipe it in, or give --api-secret.")
    known = Profiles()
    known.add(name, api_url, api_key, api_secret)
    terminal.say(f"Saved the profile {name} in {known.path}.")


@profiles.command()
def use(name: str) -> None:
    """Make a profile the current one, which commands use outside a project."""
    Profiles().use(name)
    terminal.say(f"The current profile is {name}. Inside a project, give --profile {name}.")


@profiles.command()
def remove(name: str, yes: Yes = False) -> None:
    """Remove a profile."""
    known = Profiles()
    if name in known.entries:
        terminal.confirm(f"Remove the profile {name}, with its secret, from {known.path}?", yes)
    known.remove(name)
    terminal.say(f"Removed the profile {name}.")
