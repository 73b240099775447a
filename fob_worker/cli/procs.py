"""`fob-worker procs`."""

from collections import deque
from typing import TYPE_CHECKING, Annotated

import typer

from fob_worker.cli import options
from fob_worker.cli.options import Json
from lib_worker import terminal
from lib_worker.errors import FobError

if TYPE_CHECKING:
    from fob_worker.supervision import Supervision

app = typer.Typer(no_args_is_help=True, help="Run the worker in the background, and restart it if it crashes.")


def _supervision() -> "Supervision":
    from fob_worker.supervision import Supervision

    return Supervision(options.project())


def _start(arguments: list[str]) -> None:
    terminal.say((_supervision().start(arguments) or "The worker is running already.").rstrip())


def _arguments(flags: list[str]) -> list[str]:
    return [*(["--profile", options.chosen.profile] if options.chosen.profile else []), "start", *flags]


@app.command(context_settings=options.TAKES_OVERRIDES)
def start(ctx: typer.Context) -> None:
    """Start the worker, and return when it is ready. Takes the options of `fob-worker start`."""
    _start(_arguments(ctx.args))


@app.command()
def stop() -> None:
    """Stop the worker, once the steps in progress have finished."""
    terminal.say("The worker has stopped." if _supervision().stop() else "No worker is running under procs.")


@app.command(context_settings=options.TAKES_OVERRIDES)
def restart(ctx: typer.Context) -> None:
    """Stop the worker and start it again, by default with the same options."""
    supervision = _supervision()
    supervision.stop()
    _start(_arguments(ctx.args) if ctx.args or options.chosen.profile else supervision.last_arguments())


@app.command("list")
def list_processes(as_json: Json = False) -> None:
    """Say whether the worker is running, since when, and how often it was restarted."""
    found = _supervision().processes()
    if as_json:
        return terminal.print_json(found)
    rows = [(p["name"], p["state"], p["pid"], terminal.local_time(p["since"]), p["restarts"]) for p in found]
    terminal.say(terminal.table(("NAME", "STATE", "PID", "SINCE", "RESTARTS"), rows))


@app.command()
def logs(
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many of the last lines.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing, until Ctrl-C.")] = False,
) -> None:
    """Print the end of the worker's log."""
    supervision = _supervision()
    if not supervision.log.exists():
        raise FobError("There is no log yet. Start the worker with `fob-worker procs start`.")
    with supervision.log.open(encoding="utf-8", errors="replace") as log:
        print(terminal.inert("".join(deque(log, lines)), lines=True), end="", flush=True)
    for text in supervision.follow() if follow else ():
        print(terminal.inert(text, lines=True), end="", flush=True)
