"""`fob-orc lines`."""

from fob_orc.cli import stations, target, transfer
from fob_orc.cli.output import AsJson, Columns, DryRun, group, heading, print_fields, print_rows
from fob_orc.shapes import Json, every
from lib_worker import layout, terminal

app = group("Lines, and the location where each runs.")
_COLUMNS: Columns[Json] = {
    "LINE": lambda line: line["code"],
    "NAME": lambda line: line["name"] or None,
    "LOCATION": lambda line: line["location"],
}


@app.command("list")
def list_lines(as_json: AsJson = False) -> None:
    """List the lines."""
    with target.connect() as orc:
        print_rows(every(orc.lines.list), _COLUMNS, as_json, "No lines. `fob-orc push` sends the project's.")


@app.command()
def show(line: str, as_json: AsJson = False) -> None:
    """Show a line, with its stations in line order."""
    with target.connect() as orc:
        found = orc.lines.get(line)
        by_code = {one["short_code"]: one for one in every(orc.stations.list, line=found["code"])}
    ordered = [by_code[code] for code in layout.line_order(map(layout.Outline.of, by_code.values()))]
    if as_json:
        terminal.print_json(found | {"stations": ordered})
        return
    print_fields(found)
    heading("Stations")
    print_rows(ordered, stations.COLUMNS, False, "None.")


@app.command()
def push(
    line: transfer.Name = None, all: transfer.All = False, dry_run: DryRun = False, as_json: AsJson = False
) -> None:
    """Send line files."""
    transfer.push_files(["line"], transfer.one_or_all(line, all), dry_run, as_json)


@app.command()
def pull(line: transfer.Name = None, all: transfer.All = False, as_json: AsJson = False) -> None:
    """Write lines to their files."""
    transfer.pull_files(["line"], transfer.one_or_all(line, all), as_json)
