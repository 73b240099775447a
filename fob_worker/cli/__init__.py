"""The `fob-worker` command. Each group is imported only when it is called."""

import importlib
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from fob_orc.cli import Directory, Profile, Version
from fob_worker.cli import options
from lib_worker import terminal
from lib_worker.errors import DefinitionError, did_you_mean

# A module of this package for each. One whose `app` has a single command and no callback is that command.
COMMANDS = ("init", "start", "doctor", "prune", "config", "lines", "stations", "steps", "workpieces", "flows", "procs")


class _Lazy(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            if hint := not ctx.resilient_parsing and (
                self._in_groups(ctx, cmd_name) or did_you_mean(cmd_name, COMMANDS)
            ):
                raise DefinitionError(f"No command {cmd_name!r}.{hint}")
            return None
        group = importlib.import_module(f"{__name__}.{cmd_name}").app
        group._add_completion = False
        command = typer.main.get_command(group)
        command.name = cmd_name
        return command

    def _in_groups(self, ctx: Any, word: str) -> str:
        """A hint for one who left out the group, as in `fob-worker status`."""
        groups = [name for name in COMMANDS if word in getattr(self.get_command(ctx, name), "commands", ())]
        return f" Did you mean {' or '.join(repr(f'{name} {word}') for name in groups)}?" if groups else ""


app = typer.Typer(cls=_Lazy, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def root(directory: Directory = None, profile: Profile = None, version: Version = False) -> None:
    """Run, watch and mend the lines of a worker project."""
    options.chosen = options.Chosen(directory, profile)


def main() -> None:
    terminal.run_command(_dispatch)


def _dispatch() -> None:
    # Scripts poll this one, and typer loads pydantic to parse any argument, which takes longer than the rest.
    match sys.argv[1:]:
        case ["lines", "status", line] if not line.startswith("-"):
            importlib.import_module(f"{__name__}.lines").show_status(line)
        case _:
            app()
