"""`fob-worker stations`."""

from typing import Annotated

import typer

from fob_worker.cli import options
from fob_worker.cli.options import Json

app = typer.Typer(no_args_is_help=True)
StationCode = Annotated[str, typer.Argument(metavar="STATION", help="A station's code.")]


@app.callback()
def stations() -> None:
    """Run and inspect single stations."""


@app.command(context_settings=options.TAKES_OVERRIDES)
def run(
    ctx: typer.Context,
    station: StationCode,
    scenario: Annotated[str | None, typer.Option(help="Take overrides from this scenario file.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if a workpiece fails.")] = False,
    as_json: Json = False,
) -> None:
    """Run one station. Any --key=value overrides that config key for this run."""
    from fob_worker.cli.running import run_and_report
    from lib_worker.overrides import split_flags

    station, given = split_flags([station, *ctx.args])
    given = (options.project().scenario(station, scenario) if scenario else {}) | given
    run_and_report(lambda: [station], strict, as_json, "run_station", code=station, given=given)
