"""What `lines run` and `stations run` share: live progress, the closing table and the exit code."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import typer

from fob_worker import status
from fob_worker.cli import options
from lib_worker import terminal


def run_and_report(
    stations: Callable[[], list[str]], strict: bool, as_json: bool, operation: str, **given: Any
) -> None:
    project = options.project()

    def table() -> str:
        return status.table(status.count(project, stations()))

    with redrawing(table) if sys.stdout.isatty() and not as_json else contextlib.nullcontext():
        result = options.ask(operation, **given)
    if as_json:
        terminal.print_json(result | {"stations": status.count(project, stations())})
    else:
        terminal.say(table())
        for note in result["notes"]:
            terminal.warn(note)
    unfinished = [run for run in result["runs"] if run["status"] != "completed"]
    for station, error in dict.fromkeys((run["station"], run["error"]) for run in unfinished):
        terminal.warn(f"error: {station}: {error}")
    if unfinished or (strict and any(run["failed_count"] for run in result["runs"])):
        raise typer.Exit(1)


def keep_showing(text: Callable[[], str]) -> None:
    """Until Ctrl-C: redrawn on a terminal, and in a pipe printed again whenever it changes."""
    with contextlib.suppress(KeyboardInterrupt):
        if sys.stdout.isatty():
            from rich.live import Live
            from rich.text import Text

            with Live(Text(""), auto_refresh=False) as live:
                for shown in _changes(text):
                    live.update(Text(shown), refresh=True)
        else:
            for shown in _changes(text):
                print(shown, end="\n\n", flush=True)


def _changes(text: Callable[[], str]) -> Iterator[str]:
    before = None
    while True:
        began = time.thread_time()
        if (now := text()) != before:
            yield (before := now)
        time.sleep(max(0.5, 5 * (time.thread_time() - began)))


@contextlib.contextmanager
def redrawing(text: Callable[[], str]) -> Iterator[None]:
    """Keep a text up to date on the terminal while the block lasts, at a small share of the time."""
    from rich.live import Live
    from rich.text import Text

    over = threading.Event()

    def redraw(live: Live) -> None:
        rest = 0.2
        while not over.wait(rest):
            began = time.thread_time()
            with contextlib.suppress(Exception):  # the command itself reports what is wrong
                live.update(Text(text()), refresh=True)
            rest = max(0.2, 30 * (time.thread_time() - began))

    with Live(Text(""), auto_refresh=False, transient=True) as live:
        thread = threading.Thread(target=redraw, args=(live,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
