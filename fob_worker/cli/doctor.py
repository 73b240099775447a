"""`fob-worker doctor`."""

import typer

from fob_worker.cli import options
from fob_worker.cli.options import Json
from lib_worker import terminal

app = typer.Typer()


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check definitions, code, triggers, inboxes, disk, orchestrator and bins. Changes nothing."""
    from fob_worker.inspection.checkup import DEFINITIONS, check_up

    findings = check_up(options.project(), options.chosen.profile)
    if as_json:
        terminal.print_json([finding._asdict() for finding in findings])
    else:
        for level, check, text in findings:
            terminal.say(terminal.inert(f"{level:<8} {check:<13} {text}"))
    if failed := {finding.check for finding in findings if finding.level == "error"}:
        raise typer.Exit(2 if DEFINITIONS in failed else 1)
