"""`fob-orc worker-sessions`."""

from typing import Annotated

import typer

from fob_orc.cli import target
from fob_orc.cli.output import AsJson, Columns, Limit, PageNumber, group, heading, print_fields, print_page, print_rows
from fob_orc.shapes import Json, Session
from lib_worker import terminal

app = group("Worker sessions: one for each start of a worker.")
_COLUMNS: Columns[Session] = {
    "ID": lambda session: session["id"],
    "WORKER": lambda session: session["worker_name"],
    "STATUS": lambda session: session["status"],
    "PID": lambda session: session["pid"],
    "VERSION": lambda session: session["worker_version"],
    "COMPLETED": lambda session: session["tasks_completed"],
    "FAILED": lambda session: session["tasks_failed"],
    "LAST SEEN": lambda session: terminal.local_time(session["last_seen_at"]),
}
_STEPS: Columns[Json] = {
    "STEP": lambda step: step["step_slug"],
    "COMPLETED": lambda step: step["completed"],
    "FAILED": lambda step: step["failed"],
    "OTHER": lambda step: step["other"],
}
_RUNS: Columns[Json] = {
    "WORK RECORD": lambda run: run["work_record"],
    "STATION": lambda run: run["station"],
    "STATUS": lambda run: run["status"],
    "STARTED": lambda run: terminal.local_time(run["claimed_at"]),
}


@app.command("list")
def list_sessions(
    status: Annotated[str | None, typer.Option(help="active, expired or disconnected.")] = None,
    location: str | None = None,
    page: PageNumber = 1,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List worker sessions, newest first."""
    with target.connect() as orc:
        found = orc.sessions.list(status=status, location=location, page=page, limit=limit)
    print_page(found, _COLUMNS, as_json, "No worker sessions.")


@app.command()
def show(
    id: str,
    tasks: Annotated[bool, typer.Option("--tasks", help="With its latest runs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a session, and how each step fared in it."""
    with target.connect() as orc:
        session = orc.sessions.get(id)
    if as_json:
        terminal.print_json(session)
        return
    print_fields({**session, "slug_breakdown": None, "recent_tasks": None})
    heading("Runs by step")
    print_rows(session["slug_breakdown"], _STEPS, False, "None.")
    if tasks:
        heading("Latest runs")
        print_rows(session["recent_tasks"], _RUNS, False, "None.")
