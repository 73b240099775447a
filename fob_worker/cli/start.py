"""`fob-worker start`."""

from typing import Annotated

import typer

from fob_worker.cli import options

app = typer.Typer()


@app.command()
def start(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The dashboard's port; 0 picks a free one.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address that the dashboard listens on.")] = "127.0.0.1",
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
) -> None:
    """Run the worker until it is stopped: watched stations, schedules and the dashboard."""
    from fob_worker import daemon, logs

    logs.for_daemon(log_json)
    daemon.start(options.project(), options.chosen.profile, host, port)
