"""`fob-worker lines`."""

import sys
from typing import Annotated, Any

import typer

from fob_worker import status
from fob_worker.cli import options, tending
from fob_worker.cli.options import Json
from lib_worker import terminal
from lib_worker.errors import DefinitionError
from lib_worker.layout import natural

app = typer.Typer(no_args_is_help=True, help="Run, inspect and check whole lines.")
LineCode = Annotated[str, typer.Argument(metavar="LINE", help="A line's code.")]


@app.command("list")
def list_lines(as_json: Json = False) -> None:
    """List the lines and their stations."""
    definitions = options.definitions()
    lines = [
        definitions.lines[code].model_dump(exclude={"id"})
        | {"stations": [station.short_code for station in definitions.on_line(code)]}
        for code in sorted(definitions.lines, key=natural)
    ]
    if as_json:
        return terminal.print_json(lines)
    rows = [(line["code"], line["name"], line["location"], " ".join(line["stations"])) for line in lines]
    terminal.say(terminal.table(("LINE", "NAME", "LOCATION", "STATIONS"), rows))


@app.command()
def show(line: LineCode, as_json: Json = False) -> None:
    """Draw a line with its branches."""
    from fob_worker.cli.drawing import draw

    definitions = options.definitions()
    stations = definitions.on_line(line)
    if as_json:
        return terminal.print_json(definitions.lines[line].model_dump() | {"stations": stations})
    terminal.say(draw(definitions, line))


@app.command("status")
def show_status(
    line: Annotated[str | None, typer.Argument(metavar="[LINE]", help="By default all.", show_default=False)] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Redraw until Ctrl-C.")] = False,
    as_json: Json = False,
) -> None:
    """Count the workpieces in each bin of a line; with no line, say how each line is doing."""

    def text() -> str:
        return _overview() if line is None else _one_line(line)

    if watch and as_json:
        raise DefinitionError("--watch draws a table. For a stream of JSON, use `workpieces watch --json`.")
    if watch:
        from fob_worker.cli.running import keep_showing

        keep_showing(text)
    elif not as_json:
        terminal.say(text())
    elif line is None:
        terminal.print_json(_health(None))
    else:
        counts = _counts(line)
        health = next(iter(_health(line)), {"line": line})
        terminal.print_json(health | {"stations": counts, "live": status.live(counts)})


def _counts(line: str) -> status.Counts:
    project = options.project()
    return status.count(project, status.stations_of(project, options.chosen.profile, line))


def _health(line: str | None) -> list[dict[str, Any]]:
    from fob_worker.inspection.health import line_health, stoppages

    project, profile = options.project(), options.chosen.profile
    outlines, gathering = status.outlines(project, profile), status.gathering(project, profile)
    codes = sorted({outline.line for outline in outlines if line in (None, outline.line)}, key=natural)
    stops = stoppages(project, profile)
    return [line_health(project, outlines, code, gathering, stops) for code in codes]


def _one_line(line: str) -> str:
    table = status.table(_counts(line))
    return (
        status.with_notes(table, [note for each in _health(line) for note in each["notes"]])
        if sys.stdout.isatty()
        else table
    )


def _overview() -> str:
    rows = [[each[key] for key in ("line", "in_flight", "stuck", "finished", "health")] for each in _health(None)]
    return terminal.table(("LINE", "IN FLIGHT", "STUCK", "FINISHED", "HEALTH"), rows)


@app.command(context_settings=options.TAKES_OVERRIDES)
def run(
    ctx: typer.Context,
    line: LineCode,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if a workpiece fails.")] = False,
    as_json: Json = False,
) -> None:
    """Run a line until nothing more can move. Any --key=value overrides that config key for this run."""
    from fob_worker.cli.running import run_and_report
    from lib_worker.overrides import split_flags

    line, given = split_flags([line, *ctx.args])

    def stations() -> list[str]:
        return status.stations_of(options.project(), options.chosen.profile, line)

    run_and_report(stations, strict, as_json, "run_line", line=line, given=given)


@app.command()
def audit(line: LineCode, as_json: Json = False) -> None:
    """Check that no workpiece taken in is missing, doubled or torn."""
    from lib_worker.bins import audit, recovery

    project, profile = options.project(), options.chosen.profile
    status.stations_of(project, profile, line)
    if recovery.commit_unfinished(project):
        options.ask("finish_commits")
    result = audit.audit(project, status.outlines(project, profile), line)
    if as_json:
        findings = [finding._asdict() for finding in result.findings]
        terminal.print_json(result._asdict() | {"ok": not findings, "findings": findings})
    else:
        for problem, id, detail in result.findings:
            terminal.say(terminal.inert(f"{problem}: {id}: {detail}"))
        accounted = "".join(f", {count} {how}" for how, count in result.accounted.items())
        verdict = f"{len(result.findings)} to look into" if result.findings else "All accounted for"
        terminal.say(f"{result.taken_in} taken in{accounted}. {verdict}.")
    if result.findings:
        raise typer.Exit(1)


tending.add_to(app, "line")
