"""`fob-worker lines`."""

from typing import Annotated

import typer

from fob_worker import status
from fob_worker.cli import options
from fob_worker.cli.options import Json
from lib_worker import terminal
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
    """Show a line's stations in order."""
    definitions = options.definitions()
    stations = definitions.on_line(line)
    if as_json:
        return terminal.print_json(definitions.lines[line].model_dump() | {"stations": stations})
    rows = [(each.short_code, each.name, ", ".join(step.slug for step in each.steps)) for each in stations]
    terminal.say(terminal.table(("STATION", "NAME", "STEPS"), rows))


@app.command("status")
def show_status(line: LineCode, as_json: Json = False) -> None:
    """Count the workpieces in each bin."""
    project = options.project()
    counts = status.count(project, status.stations_of(project, options.chosen.profile, line))
    if as_json:
        return terminal.print_json({"line": line, "stations": counts, "live": status.live(counts)})
    terminal.say(status.table(counts))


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
