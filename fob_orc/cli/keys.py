"""`fob-orc keys`."""

from pathlib import Path
from typing import Annotated

import typer

from fob_orc.cli import target
from fob_orc.cli.output import AsJson, Columns, Yes, group, print_fields, print_rows, report
from fob_orc.shapes import Key, Role, every
from lib_worker import terminal
from lib_worker.errors import FobError

app = group("API keys. The first one is made on the server's machine, straight in its database.")
_COLUMNS: Columns[Key] = {
    "NAME": lambda key: key["name"],
    "ROLE": lambda key: key["role"],
    "LOCATION": lambda key: key["location"],
    "API KEY": lambda key: key["api_key"],
    "CREATED": lambda key: terminal.local_time(key["created_at"]),
    "REVOKED": lambda key: terminal.local_time(key["revoked_at"]),
}


def _where(database: str | None) -> target.Target:
    return database or target.search() or target.default_database()


def _existing(database: str | None) -> target.Target:
    """Opening a mistyped path would make an empty database, which has no keys."""
    if database and "://" not in database and not Path(database).expanduser().exists():
        raise FobError(f"There is no database {database}. Give the --database that the server has.")
    return _where(database)


@app.command()
def create(
    name: str,
    role: Annotated[Role, typer.Option()],
    location: Annotated[str | None, typer.Option(help="For a worker's key; by default, local.")] = None,
    database: target.DatabaseOption = None,
    as_json: AsJson = False,
) -> None:
    """Make a key, and print its secret this once."""
    with target.connect(_where(database)) as orc:
        key = orc.keys.create(name, role, location)
    if as_json:
        terminal.print_json(key)
    else:
        print_fields(key)
        terminal.say("\nKeep the secret now: only its hash is stored.")


@app.command("list")
def list_keys(database: target.DatabaseOption = None, as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    with target.connect(_existing(database)) as orc:
        print_rows(every(orc.keys.list), _COLUMNS, as_json, "No keys.")


@app.command()
def revoke(name: str, database: target.DatabaseOption = None, yes: Yes = False, as_json: AsJson = False) -> None:
    """End a key, given by name or API key, for good."""
    terminal.confirm(f"Revoke the key {name}? Whatever uses it stops working at once.", yes)
    with target.connect(_existing(database)) as orc:
        key = orc.keys.revoke(name)
    report(key, as_json, f"Revoked the key {key['name']}.")
