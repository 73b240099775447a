"""`fob-worker prune`."""

import contextlib
from typing import Annotated

import typer

from fob_worker.cli import tending
from fob_worker.cli.options import Json, Yes
from lib_worker.errors import DefinitionError

app = typer.Typer()


@app.command()
def prune(
    line: Annotated[str | None, typer.Option(metavar="CODE", help="Only on this line.")] = None,
    station: Annotated[str | None, typer.Option(metavar="CODE", help="Only at this station.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="DAYS", help="By default each station's keep_done_days.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Delete the old receipts of workpieces that have finished."""
    days = None if older_than is None else _days(older_than)
    if line is not None and station is not None:
        raise DefinitionError("Give --line or --station, not both.")
    tending.delete("prune", yes, as_json, dry_run, line=line, station=station, days=days)


def _days(text: str) -> float:
    """`30d` is taken too, as `fob-orc work-records prune` writes it."""
    with contextlib.suppress(ValueError):
        if 0 <= (days := float(text.removesuffix("d"))) <= 1e5:
            return days
    raise DefinitionError("--older-than takes a number of days, from 0 to 100000.")
