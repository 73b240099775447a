"""The commands that a line and a station have alike: pause, resume and empty-bins."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from fob_worker.cli import options
from fob_worker.cli.options import Json, Yes
from lib_worker import terminal
from lib_worker.errors import DefinitionError
from lib_worker.layout import DISMISSED

Code = Annotated[str, typer.Argument(metavar="CODE")]


def add_to(app: typer.Typer, kind: str) -> None:
    """`kind` is `line` or `station`."""

    @app.command(help=f"Start nothing more at a {kind} until it is resumed, also after a restart.")
    def pause(code: Code) -> None:
        terminal.say(f"Paused {', '.join(options.ask('set_paused', paused=True, **{kind: code}))}.")

    @app.command(help=f"Let a paused {kind} run again.")
    def resume(code: Code) -> None:
        terminal.say(f"Resumed {', '.join(options.ask('set_paused', paused=False, **{kind: code}))}.")

    @app.command("empty-bins", help=f"Delete the workpieces in some of a {kind}'s bins.")
    def empty_bins(
        code: Code,
        input: Annotated[bool, typer.Option("--input")] = False,
        output: Annotated[bool, typer.Option("--output")] = False,
        failed: Annotated[bool, typer.Option("--failed")] = False,
        done: Annotated[bool, typer.Option("--done", help="The receipts.")] = False,
        all_bins: Annotated[bool, typer.Option("--all-bins", help="Those four, and what was dismissed.")] = False,
        registry: Annotated[
            bool, typer.Option("--intake-registry", help="Forget what was taken in or claimed, so it can come again.")
        ] = False,
        everything: Annotated[bool, typer.Option("--all", help="All bins, and the registry.")] = False,
        yes: Yes = False,
        as_json: Json = False,
    ) -> None:
        flags = {"input": input, "output": output, "failed": failed, "done": done, DISMISSED: False}
        bins = [name for name, chosen in flags.items() if chosen or all_bins or everything]
        if not (bins or registry):
            raise DefinitionError("Say what to empty: --input, --output, --failed, --done, --intake-registry or --all.")
        delete("empty_bins", yes, as_json, False, bins=bins, registry=registry or everything, **{kind: code})


def delete(operation: str, yes: bool, as_json: bool, dry_run: bool, **arguments: Any) -> None:
    """Show what would go, ask, and delete no more than was shown."""
    arguments["now"] = time.time()
    result = options.ask(operation, dry_run=dry_run or not yes, **arguments)
    if not (yes or dry_run) and (doomed := _what(result)):
        terminal.confirm(f"This deletes for good:\n{doomed}Go on?", yes)
        result = options.ask(operation, **arguments)
    if as_json:
        terminal.print_json(result)
    else:
        what = _what(result).rstrip()
        terminal.say(f"{'Would delete' if dry_run else 'Deleted'}:\n{what}" if what else "Nothing to delete.")
        if spared := result.get("spared"):
            terminal.say(f"Spared {spared} whose workpieces have not finished.")
    options.end_with(result["refused"])


def _what(result: Mapping[str, Any]) -> str:
    parts = [f"{count} in {bin}" for bin, count in result["deleted"].items()]
    parts += [f"the intake registry and claims of {code}" for code in result.get("registries", ())]
    return "".join(f"  {part}\n" for part in parts)
