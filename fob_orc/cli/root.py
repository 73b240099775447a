"""The commands of `fob-orc`. Each imports the database or the HTTP client only when it runs."""

from typing import Annotated

import typer

from fob_orc.cli import (
    Directory,
    Profile,
    Version,
    config,
    documents,
    keys,
    lines,
    records,
    sessions,
    stations,
    tags,
    target,
    transfer,
)
from fob_orc.cli.output import AsJson, print_fields
from fob_orc.errors import Refused, Unavailable
from lib_worker import terminal

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def root(directory: Directory = None, profile: Profile = None, version: Version = False) -> None:
    """Push definitions, start runs and read work records, on an embedded or a remote orchestrator."""
    target.chosen = target.Chosen(directory, profile)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8750,
    database: target.DatabaseOption = None,
) -> None:
    """Run the orchestrator as a server, with its scheduler."""
    from fob_orc import server
    from fob_orc.rules import Orchestrator

    with Orchestrator(database or target.default_database()) as orchestrator:
        server.serve(orchestrator, host, port)


@app.command()
def status(as_json: AsJson = False) -> None:
    """Say which orchestrator answers, and which workers it has."""
    where = target.find()
    found: dict[str, object] = {"connected": False, "target": target.describe(where)}
    try:
        with target.connect(where) as orc:
            role = "admin"
            if whoami := getattr(orc, "whoami", None):
                found["key"] = identity = whoami()
                role = identity["role"]
            if role != "worker":
                found["stations"] = orc.stations.list(limit=1)["page_context"]["total"]
                found["workers"] = [one["worker_name"] for one in orc.sessions.list(status="active", limit=500)["data"]]
                for state in "pending", "running":
                    found[state] = orc.records.list(status=state, limit=1)["page_context"]["total"]
            found["connected"] = True
    except (Refused, Unavailable) as error:
        if as_json:
            terminal.print_json(found | {"error": str(error)})
        raise
    (terminal.print_json if as_json else print_fields)(found)


app.command()(transfer.push)
app.command()(transfer.pull)
app.add_typer(lines.app, name="lines")
app.add_typer(stations.app, name="stations")
app.add_typer(records.app, name="work-records")
app.add_typer(tags.app, name="tags")
app.add_typer(documents.app, name="supporting-docs")
app.add_typer(sessions.app, name="worker-sessions")
app.add_typer(keys.app, name="keys")
app.add_typer(config.app, name="config")
