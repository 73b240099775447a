"""`push` and `pull`, for everything or for one kind of definition."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fob_orc.cli import target
from fob_orc.cli.output import AsJson, DryRun
from fob_orc.errors import Refused
from fob_orc.shapes import every
from lib_worker import terminal
from lib_worker.errors import DefinitionError
from lib_worker.project import Project

if TYPE_CHECKING:
    from fob_orc.files import Files

All = Annotated[bool, typer.Option("--all", help="Every one.")]
Name = Annotated[str | None, typer.Argument(metavar="[CODE]", help="Leave it out with --all.")]


def one_or_all(name: str | None, everything: bool) -> str | None:
    if bool(name) == everything:
        raise DefinitionError("Give either a code or --all.")
    return name


def push(dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Check every line and station file, then send them all or none."""
    push_files(("line", "station"), None, dry_run, as_json)


def pull(as_json: AsJson = False) -> None:
    """Write every line and station to its file."""
    pull_files(("line", "station"), None, as_json)


def push_files(kinds: Sequence[str], name: str | None, dry_run: bool, as_json: bool) -> None:
    from fob_orc.files import Files

    files, where = Files(Project.find(target.chosen.directory)), target.find()
    lines, stations = (_picked(files, kind, name) if kind in kinds else [] for kind in ("line", "station"))
    with target.connect(where) as orc:
        try:
            changes = orc.definitions.push(lines, stations, dry_run=dry_run)
        except Refused as error:
            raise Refused(error.status, error.code, files.blame(str(error))) from None
    _print(f"{'Would push' if dry_run else 'Pushed'} to {target.describe(where)}", changes, as_json)


def _picked(files: "Files", kind: str, name: str | None) -> list[dict[str, Any]]:
    return [files.pick(kind, name)] if name else list((files.lines if kind == "line" else files.stations).values())


def pull_files(kinds: Sequence[str], name: str | None, as_json: bool) -> None:
    from fob_orc import files

    where, directory = target.find(), target.chosen.directory
    project = Project.search(directory) or Project(directory or Path.cwd())
    changes = []
    with target.connect(where) as orc:
        for kind in kinds:
            source = orc.lines if kind == "line" else orc.stations
            changes += files.pull(project, kind, [source.get(name)] if name else every(source.list))
    _print(f"Pulled from {target.describe(where)}", changes, as_json)


def _print(title: str, changes: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        terminal.warn(title)
        terminal.print_json(changes)
        return
    terminal.say(title)
    for change in changes:
        if change["action"] != "unchanged":
            fields = f" ({', '.join(change['fields'])})" if change["fields"] else ""
            file = f" in {change['file']}" if "file" in change else ""
            terminal.say(f"  {change['action']} {change['kind']} {change['code']}{fields}{file}")
            if "backup" in change:
                terminal.say(f"    what it held is in {change['backup']}")
    counts = Counter(change["action"] for change in changes)
    summary = ", ".join(f"{count} {action}" for action, count in sorted(counts.items()))
    terminal.say(f"{summary}." if counts.keys() - {"unchanged"} else f"No changes ({len(changes)} unchanged).")
