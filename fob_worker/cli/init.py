"""`fob-worker init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fob_worker.cli import options
from lib_worker import terminal

app = typer.Typer()


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="[DIR]", help="By default the current folder.")] = Path(),
) -> None:
    """Start a project, with a line that checks invoices, three of them in its inbox, and tests."""
    from fob_worker.starter import write_project

    root = (options.chosen.directory or Path()) / directory
    written = "".join(f"  {name}\n" for name in write_project(root))
    there = "" if root == Path() else f" -C {shlex.quote(str(root))}"
    terminal.say(f"Wrote in {root.resolve()}:\n{written}Next: fob-worker{there} lines run IN")
