"""Options and layouts that the commands share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import typer

from fob_orc import limits
from fob_orc.shapes import Item, Page
from lib_worker import jsonio, terminal

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
Limit = Annotated[int, typer.Option(min=1, max=limits.PAGE, help="Rows on a page.")]
PageNumber = Annotated[int, typer.Option(min=1, max=10**9)]
Columns = Mapping[str, Callable[[Item], object]]


def group(help: str) -> typer.Typer:
    return typer.Typer(help=help, no_args_is_help=True)


def print_rows(items: Sequence[Item], columns: Columns[Item], as_json: bool, none: str) -> None:
    if as_json:
        terminal.print_json(items)
    elif items:
        print(terminal.table(list(columns), ([cell(item) for cell in columns.values()] for item in items)))
    else:
        terminal.say(none)


def print_page(page: Page[Item], columns: Columns[Item], as_json: bool, none: str) -> None:
    print_rows(page["data"], columns, as_json, none)
    if (context := page["page_context"])["has_more"]:
        terminal.warn(f"{context['count']} of {context['total']}. For more, give --page {context['page'] + 1}.")


def print_fields(fields: Mapping[str, Any]) -> None:
    """One field a line, leaving out the empty ones. Keys that end in `_at` are times."""
    shown = {key: value for key, value in fields.items() if value not in (None, "", [], {})}
    for key, value in shown.items():
        if key.endswith("_at"):
            value = terminal.local_time(value)
        elif isinstance(value, list) and all(isinstance(part, str) for part in value):
            value = ", ".join(value)
        text = value if isinstance(value, str) else jsonio.encode(value).decode()
        width = max(map(len, shown))
        terminal.say(f"{key:{width}}  " + text.replace("\n", "\n" + " " * (width + 2)))


def heading(title: str) -> None:
    terminal.say(f"\n{title}")


def report(value: Any, as_json: bool, message: str) -> None:
    """What a command has done: as JSON, or in a sentence."""
    if as_json:
        terminal.print_json(value)
    else:
        terminal.say(message)
