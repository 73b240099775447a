"""`fob-worker stations`."""

from typing import Annotated, Any

import typer

from fob_worker import status
from fob_worker.cli import options, tending
from fob_worker.cli.options import Json, Yes
from lib_worker import terminal
from lib_worker.layout import line_order

app = typer.Typer(no_args_is_help=True, help="Run, inspect and replay single stations.")
StationCode = Annotated[str, typer.Argument(metavar="STATION", help="A station's code.")]
OneOrAll = Annotated[str | None, typer.Argument(metavar="[STATION]", help="By default all.", show_default=False)]


@app.command("status")
def show_status(station: OneOrAll = None, as_json: Json = False) -> None:
    """Count a station's bins, and say what waits there and why."""
    from fob_worker.inspection import health

    project, profile = options.project(), options.chosen.profile
    outlines, gathering = status.outlines(project, profile), status.gathering(project, profile)
    codes = line_order(outlines)
    if station is not None and station not in codes:
        options.definitions().station(station)  # raises, with a hint
    counts = status.count(project, codes if station is None else [station])
    stops = health.stoppages(project, profile)
    found = [health.station_health(project, outlines, code, code in gathering, stops) for code in counts]
    if as_json:
        terminal.print_json([each | {"bins": counts[each["station"]], "notes": health.notes(each)} for each in found])
    else:
        terminal.say(status.with_notes(status.table(counts), [note for each in found for note in health.notes(each)]))


@app.command(context_settings=options.TAKES_OVERRIDES)
def run(
    ctx: typer.Context,
    station: StationCode,
    scenario: options.Scenario = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if a workpiece fails.")] = False,
    as_json: Json = False,
) -> None:
    """Run one station. Any --key=value overrides that config key for this run."""
    from fob_worker.cli.running import run_and_report

    station, given = _with_overrides([station, *ctx.args], scenario)
    run_and_report(lambda: [station], strict, as_json, "run_station", code=station, given=given)


@app.command(context_settings=options.TAKES_OVERRIDES)
def replay(
    ctx: typer.Context,
    station: StationCode,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N.")] = None,
    scenario: options.Scenario = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Run today's code on copies of what a station was given, and show what would come out differently.

    Any --key=value overrides that config key.
    """
    from fob_worker.cli import views
    from fob_worker.trials import replay

    def agree(slugs: list[str]) -> None:
        question = f"{', '.join(slugs)} may have side effects, unless the code heeds ctx.dry_run. Run it again?"
        terminal.confirm(question, yes)

    station, given = _with_overrides([station, *ctx.args], scenario)
    options.show_prints()
    report = replay.replay(options.project(), options.definitions().station(station), last, given, agree)
    if as_json:
        return terminal.print_json(report)
    terminal.say(views.replay(report))


def _with_overrides(words: list[str], scenario: str | None) -> tuple[str, dict[str, Any]]:
    from lib_worker.overrides import split_flags

    station, given = split_flags(words)
    return station, (options.project().scenario(station, scenario) if scenario else {}) | given


tending.add_to(app, "station")


@app.command("update-step-metadata")
def update_step_metadata(
    station: OneOrAll = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
) -> None:
    """Copy each step's name and description from the code into the station files."""
    from fob_worker.actions import describing

    changed = describing.update_step_metadata(options.project(), station, dry_run)
    for name, slugs in changed.items():
        terminal.say(terminal.inert(f"{'Would update' if dry_run else 'Updated'} {name}: {', '.join(slugs)}"))
    if not changed:
        terminal.say("The station files agree with the code.")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a station file, for editors."""
    from lib_worker.station_schema import json_schema

    terminal.print_json(json_schema())
