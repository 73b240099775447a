"""`fob-worker workpieces`."""

import getpass
import json
import os
import sys
import time
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from fob_worker import status
from fob_worker.cli import options, views
from fob_worker.cli.options import Json, Yes
from fob_worker.inspection import listing, story
from lib_worker import terminal
from lib_worker.errors import DefinitionError

app = typer.Typer(no_args_is_help=True, help="Find workpieces, follow them, and decide what becomes of them.")
_NAMING = "An id, a uid, or STATION/bin/name."
Id = Annotated[str, typer.Argument(metavar="ID", help=_NAMING)]
Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=_NAMING, show_default=False)]
OnLine = Annotated[str | None, typer.Option("--line", metavar="LINE", help="Only on this line.")]
InBin = Annotated[str | None, typer.Option("--bin", metavar="STATION/bin", help="Only in this bin.")]
Match = Annotated[str | None, typer.Option(metavar="TEXT", help="Only ids that hold this text, or fit this glob.")]
Grep = Annotated[str | None, typer.Option(metavar="TEXT", help="Only with this text in pointer, outputs or error.")]
Error = Annotated[str | None, typer.Option(metavar="TEXT", help="Only those that failed with this text or cause.")]
Note = Annotated[str, typer.Option(metavar="TEXT", help="Why; it goes in the workpiece's log.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. By default your login name.")]
_SCREENFUL = 100


@app.command("list")
def list_workpieces(
    line: OnLine = None,
    bin: InBin = None,
    match: Match = None,
    grep: Grep = None,
    error: Error = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help=f"At most so many rows. By default {_SCREENFUL} on a terminal, else all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the live workpieces, or those of one bin. Failures are grouped by cause."""
    project = options.project()
    outlines = status.outlines(project, options.chosen.profile)
    places, strays = listing.select(project, outlines, line=line, bin=bin, match=match, grep=grep, error=error)
    if limit is None and sys.stdout.isatty() and not as_json:
        limit = _SCREENFUL
    rows = listing.page(places, limit=limit)
    if as_json:
        terminal.print_json(rows)
    else:
        only_failed = all(place.bin.name == "failed" for place in places)
        terminal.say(views.workpieces(rows, len(places), listing.causes(places) if only_failed else []))
    if strays:
        terminal.warn(terminal.inert(f"warning: not a workpiece, and left alone: {terminal.some(strays)}."))


@app.command()
def show(
    id: Id,
    log: Annotated[bool, typer.Option("--log", help="Also print every event of its log.")] = False,
    as_json: Json = False,
) -> None:
    """Show where a workpiece is, its journey, files, outputs, error and relatives."""
    told = story.story(options.project(), id, relatives=None if as_json else views.RELATIVES)
    if as_json:
        return terminal.print_json(told)
    terminal.say(views.story(told, options.project().root, log))
    for problem in told["problems"]:
        terminal.warn(f"warning: {problem}")


@app.command()
def watch(ids: Ids = None, line: OnLine = None, bin: InBin = None, match: Match = None, as_json: Json = False) -> None:
    """Print a line whenever a workpiece moves. Given ids, end when all of them have come to rest."""
    from fob_worker.inspection.following import follow

    project = options.project()
    outlines = status.outlines(project, options.chosen.profile)
    for move in follow(project, outlines, ids or [], line=line, bin=bin, match=match):
        print(json.dumps(move) if as_json else views.move(move), flush=True)


@app.command()
def retry(
    ids: Ids = None,
    line: OnLine = None,
    bin: InBin = None,
    match: Match = None,
    grep: Grep = None,
    error: Error = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Drop its checkpoint, and start the station anew.")] = False,
    station: Annotated[
        str | None, typer.Option("--from", metavar="STATION", help="Start again from this station's receipt.")
    ] = None,
    repeat_effects: Annotated[
        bool, typer.Option("--repeat-effects", help="Let --fresh or --from repeat steps with side effects.")
    ] = False,
    resolve: Annotated[
        str | None, typer.Option(metavar="done|redo", help="Whether a workflow's action in doubt took effect.")
    ] = None,
    returned: Annotated[
        str | None, typer.Option("--result", metavar="JSON", help="With --resolve done: what that action returned.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which would be retried.")] = False,
    as_json: Json = False,
) -> None:
    """Send failed workpieces back to `input`: those named, or all that the filters choose."""
    filters = {"line": line, "bin": bin, "match": match, "grep": grep, "error": error}
    given = {"ids": ids or [], "filters": filters, "by": _login(), "repeat_effects": repeat_effects, "dry_run": dry_run}
    if station is None:
        value = None if returned is None else options.json_value("--result", returned)
        result = options.ask("retry", fresh=fresh, resolve=resolve, result=value, **given)
    elif resolve or returned:
        raise DefinitionError("--resolve goes on where a workpiece failed, and --from starts it again. Give one.")
    else:
        result = options.ask("retry_from", station=station, **given)
    _report("Would retry" if dry_run else "Retried", result, as_json)


@app.command()
def dismiss(
    ids: Ids = None,
    line: OnLine = None,
    bin: InBin = None,
    match: Match = None,
    grep: Grep = None,
    error: Error = None,
    note: Note = "",
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Close workpieces for good: those named, or the failed ones that the filters choose."""
    filters = {"line": line, "bin": bin, "match": match, "grep": grep, "error": error}
    given: dict[str, Any] = {"ids": ids or [], "filters": filters, "by": _login(), "note": note}
    if not (ids or yes):
        given["now"] = time.time()
        if not (chosen := (plan := options.ask("dismiss", dry_run=True, **given))["changed"]):
            return _report("Dismissed", plan, as_json)
        terminal.confirm(f"Dismiss {len(chosen)} for good: {terminal.inert(terminal.some(chosen))}?", yes)
        given |= {"ids": chosen, "filters": {}}
    _report("Dismissed", options.ask("dismiss", **given), as_json)


@app.command()
def signal(
    id: Id,
    data: Annotated[str, typer.Option(metavar="JSON", help="What the step reads as ctx.signal.")] = "true",
    as_json: Json = False,
) -> None:
    """Wake a waiting workpiece."""
    _report("Signalled", options.ask("signal", id=id, data=options.json_value("--data", data), by=_login()), as_json)


@app.command()
def approve(
    id: Id,
    note: Note = "",
    corrections: Annotated[
        list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="Correct one of the approval's fields.")
    ] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Let a workpiece that waits for approval go on."""
    fields = {}
    for correction in corrections or ():
        name, equals, fields[name] = correction.partition("=")
        if not equals:
            raise DefinitionError(f"--set {correction}: write it as --set FIELD=VALUE.")
    _report("Approved", options.ask("approve", id=id, note=note, fields=fields, **_decider(by)), as_json)


@app.command()
def reject(id: Id, note: Note = "", by: By = None, as_json: Json = False) -> None:
    """Dismiss a workpiece that waits for approval."""
    _report("Rejected", options.ask("reject", id=id, note=note, **_decider(by)), as_json)


@app.command()
def rollback(
    id: Id,
    station: Annotated[str | None, typer.Option(metavar="CODE", help="Undo only what this station did.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Undo what a workpiece's workflows did, at the latest station first."""
    plan = None
    if not yes:
        plan = options.ask("rollback", id=id, station=station, by=_login(), dry_run=True)
        terminal.confirm(f"Undo what was done for {terminal.inert(plan['id'])} at {', '.join(plan['stations'])}?", yes)
    result = options.ask("rollback", id=id, station=station, by=_login(), shown=plan)
    if as_json:
        return terminal.print_json(result)
    said = f"Rolled back {result['id']} at {', '.join(result['stations'])}."
    terminal.say(terminal.inert(" ".join([said, *result["notes"]])))


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        return f"uid {os.getuid()}"


def _decider(by: str | None) -> dict[str, str]:
    return {"by": _login()} if by is None else {"by": by, "login": _login()}


def _report(verb: str, result: Mapping[str, Any], as_json: bool) -> None:
    changed, refused = result["changed"], result["refused"]
    if as_json:
        terminal.print_json(result)
    elif changed:
        terminal.say(terminal.inert(f"{verb} {len(changed)}: {terminal.some(changed)}."))
    elif not refused:
        terminal.say("No workpiece fits. Nothing was changed.")
    for note in result["notes"]:
        terminal.warn(note)
    options.end_with(refused)
