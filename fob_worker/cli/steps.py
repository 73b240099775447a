"""`fob-worker steps`."""

import contextlib
import os
import sys

import typer

from fob_worker.cli import options
from fob_worker.cli.options import Json
from lib_worker import terminal

app = typer.Typer(no_args_is_help=True)


@app.callback()
def steps() -> None:
    """List and try the project's steps."""


@app.command("list")
def list_steps(as_json: Json = False) -> None:
    """List the steps that were found. Exits 2 if a step file is broken."""
    from lib_worker.builtin import MODULES
    from lib_worker.definitions import WorkerSettings
    from lib_worker.discovery import discover

    project = options.project()
    os.environ.update(project.environment())
    sys.dont_write_bytecode = True
    with contextlib.chdir(project.root), contextlib.redirect_stdout(sys.stderr):
        catalog = discover(project.root, WorkerSettings.load(project).steps)
    found = [
        {
            "slug": step.slug,
            "name": step.name,
            "description": step.description,
            "per": step.kind({}, True),
            "file": catalog.files.get(step.slug),
        }
        for step in [*(catalog.steps[slug] for slug in sorted(catalog.steps)), *map(catalog.find, MODULES)]
    ]
    if as_json:
        terminal.print_json(found)
    else:
        rows = [(each["slug"], each["per"], each["file"] or "built in", each["name"]) for each in found]
        terminal.say(terminal.table(("SLUG", "PER", "FILE", "NAME"), rows))
    for problem in (problems := [*catalog.broken.values(), *catalog.clashes.values()]):
        terminal.warn(f"error: {problem}")
    if problems:
        raise typer.Exit(2)
