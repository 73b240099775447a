"""The `fob-orc` command. `fob-worker` imports this file too, so the commands are loaded only by `main`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lib_worker import terminal


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("fob-lines"))
        raise typer.Exit


Directory = Annotated[Path | None, typer.Option("-C", metavar="DIR", help="Work in this project.")]
Profile = Annotated[str | None, typer.Option(help="Use this profile's orchestrator.")]
Version = Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version, is_eager=True)]


def _root_options_first(arguments: list[str]) -> list[str]:
    """`--profile` and `-C` may stand anywhere, as they may for the JavaScript client."""
    first: list[str] = []
    rest: list[str] = []
    words = iter(arguments)
    for word in words:
        if word in ("--profile", "-C"):
            value = next(words, None)
            if value is None:
                return [word]  # for typer to complain about
            first += [word, value]
        else:
            (first if word.startswith("--profile=") else rest).append(word)
    return first + rest


def main() -> None:
    from fob_orc.cli.root import app

    terminal.run_command(lambda: app(_root_options_first(sys.argv[1:])))
